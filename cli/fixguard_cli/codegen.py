"""`fixguard codegen`."""

from argparse import Namespace

from fixguard.model_file import load_model
from fixguard_cli.output import OK, say
from fixguard_codegen import emit_c


def run(args: Namespace) -> int:
    emit_c(load_model(args.model), args.out, args.name, args.optimize)
    say(f"Wrote {args.out / args.name}.c and .h")
    return OK
