"""`fixguard codegen`."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fixguard.errors import FixguardError
from fixguard.model import Model
from fixguard.model_file import load_model
from fixguard_cli.output import OK, print_json, say
from fixguard_codegen import emit_c, emit_float_reference, export_tflite
from fixguard_codegen.c_source import check_name
from fixguard_codegen.cost import measure
from fixguard_codegen.inputs import made_up_rows

# What was written, what was found as JSON, and the same in words.
Outcome = tuple[list[Path], dict[str, Any], list[str]]


def _c(model: Model, args: Namespace) -> Outcome:
    rows = made_up_rows(model.members[0])
    costs = [measure(model, target, args.optimize, rows) for target in args.target or ()]
    lines = [*map(str, costs), *(["Averages are over made-up rows."] if costs else [])]
    files = emit_c(model, args.out, args.name, args.optimize, costs=lines)
    return files, {"costs": [*map(asdict, costs)]}, lines


def _m2cgen(model: Model, args: Namespace) -> Outcome:
    return [emit_float_reference(model, args.out, args.name)], {}, []


def _tflite(model: Model, args: Namespace) -> Outcome:
    path = args.out / f"{args.name}.tflite"
    agreement = export_tflite(model, path)
    line = f"In int8 it agrees with the model on {agreement:.2%} of made-up rows."
    return [path], {"agreement": agreement}, [line]


def run(args: Namespace) -> int:
    check_name(args.name)
    if args.target and args.backend != "c":
        raise FixguardError("--target measures only the C of --backend c")
    backend = {"c": _c, "m2cgen": _m2cgen, "tflite": _tflite}[args.backend]
    files, found, lines = backend(load_model(args.model), args)
    if args.json:
        print_json({"files": [*map(str, files)], **found})
    else:
        for line in [*lines, f"Wrote {', '.join(map(str, files))}"]:
            say(line)
    return OK
