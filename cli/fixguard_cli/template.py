"""`fixguard template`."""

from argparse import Namespace
from importlib.resources import files

from fixguard_cli.output import OK


def run(args: Namespace) -> int:
    print(files("fixguard_companion").joinpath(f"fixguard.{args.kind}").read_text(), end="")
    return OK
