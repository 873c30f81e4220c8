"""Each module here declares some commands, in `add(commands)`, and imports nothing heavy."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

Parser = argparse.ArgumentParser


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def natural(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


class Commands:
    def __init__(self, add_parser: Callable[..., Parser]) -> None:
        self._add_parser = add_parser

    def add(self, name: str, summary: str, *, judges: bool = False, json: bool = True) -> Parser:
        """The command runs as `fixguard_cli.<name>.run(args)`."""
        sub = self._add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        sub.set_defaults(module=name)
        if judges:
            models = sub.add_mutually_exclusive_group()
            models.add_argument(
                "--model", type=Path, metavar="M", help="instead of the shipped one"
            )
            models.add_argument("--no-model", action="store_true", help="judge by the rules alone")
        if json:
            sub.add_argument("--json", action="store_true", help="print one JSON object per line")
        return sub
