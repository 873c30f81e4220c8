"""`fixguard train`."""

from argparse import Namespace
from dataclasses import asdict, fields
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard.manifest import load_manifest
from fixguard.model_file import save_model
from fixguard_cli.output import OK, counting, print_json, say
from fixguard_codegen.cost import Cost, measure
from fixguard_codegen.toolchain import COMPILER, have_compiler
from fixguard_train.dataset import collect
from fixguard_train.fit import NAME, Fit, fit


def train(
    manifests: list[Path], out: Path, level: str | None, target: str
) -> tuple[Fit, Cost | None]:
    if any(out.resolve() == manifest.resolve() for manifest in manifests):
        raise FixguardError(f"{out}: the model would overwrite a manifest")
    rows = [row for manifest in manifests for row in load_manifest(manifest)]
    with counting("Reading recordings", len(rows)) as done:
        windows = collect(rows, done)
    result = fit(windows, level)
    cost = measure(result.model, target) if have_compiler() else None
    save_model(result.model, out)
    return result, cost


def show(result: Fit, cost: Cost | None, out: Path, target: str) -> None:
    recordings = result.model.provenance["recordings"]
    say(f"Fitted a logistic regression on {result.level} features of {recordings} recordings.")
    say(
        f"On recordings left out of the fit it flags {result.p_detect:.1%} of attacked seconds"
        f" and {result.p_false_alarm:.3%} of harmless ones."
    )
    if cost:
        say(
            f"On an emulated {target}: {cost.flash_bytes} B of flash, {cost.ram_bytes} B of RAM,"
            f" {cost.max_instructions} instructions."
        )
    else:
        say(f"Its cost on {target} was not measured: {COMPILER} is not installed.")
    say(f"Wrote {out}")


def run(args: Namespace) -> int:
    result, cost = train(args.data, args.out, args.level, args.target)
    if args.json:
        candidate = {
            "name": NAME,
            "fits_budget": True,  # None was set.
            **(asdict(cost) if cost else {field.name: None for field in fields(Cost)}),
            "p_detect": result.p_detect,
            "p_false_alarm": result.p_false_alarm,
        }
        print_json({"selected": NAME, "level": result.level, "candidates": [candidate]})
    else:
        show(result, cost, args.out, args.target)
    return OK
