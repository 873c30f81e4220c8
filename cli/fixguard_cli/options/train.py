"""Options of `train` and `reproduce`."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path

from fixguard_cli.options import Commands, Parser, natural, positive
from fixguard_cli.options.judging import add_workers, count

BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power
    for power, prefix in enumerate("kmg", 1)
    for suffix in ("", "b", "ib")
}
INJECTIONS = 24


def quantity(example: str, units: dict[str, float] | dict[str, int]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        # Folding turns the micro sign into mu.
        spelling = text.casefold().replace("\u03bc", "u")
        match = re.fullmatch(r"\s*(\d*\.?\d+(?:e-?\d{1,2})?)\s*(\S*)\s*", spelling)
        if not match or match[2] not in units or float(match[1]) == 0:
            raise ArgumentTypeError(f"{text!r} is not an amount such as {example}")
        return float(match[1]) * units[match[2]]

    return parse


def false_alarms(text: str) -> tuple[float, bool]:
    """The rate, and whether it is per hour."""
    rate = quantity("0.01/h or 0.5%", {"/h": 1, "%": 0.01})(text)
    if "%" in text and rate >= 1:
        raise ArgumentTypeError(f"{text!r} would allow every row to be a false alarm")
    return rate, "%" not in text


def seed(text: str) -> int:
    if natural(text) >= 2**32:
        raise ValueError(text)
    return int(text)


def _add_shared(sub: Parser, card: str) -> None:
    sub.add_argument("--card", "--report", type=Path, metavar="F.html", help=card)
    sub.add_argument("--seed", type=seed, default=0, metavar="N")
    sub.add_argument("--label", metavar="COLUMN", help="a table's label; default: Output, label...")
    sub.add_argument(
        "--ignore", action="append", default=[], metavar="COLUMN", help="do not read it; repeatable"
    )
    add_workers(sub)


def _add_train(sub: Parser) -> None:
    sub.add_argument(
        "data",
        type=Path,
        nargs="+",
        metavar="DATA",
        help="manifests, or CSV, Excel or Parquet tables",
    )
    sub.add_argument("--out", type=Path, required=True, metavar="MODEL.json")
    budget = sub.add_argument_group("budget, for one decision")
    budget.add_argument(
        "--target",
        choices=["cortex-m0plus", "cortex-m4", "cortex-m7", "host"],
        default="cortex-m4",
        type=lambda text: {"companion": "host", "cortex-m0+": "cortex-m0plus"}.get(
            text.lower(), text.lower()
        ),
        help="host is this computer, as a companion (default: %(default)s)",
    )
    for name, example, units in (
        ("flash", "16K", BYTES),
        ("ram", "2K", BYTES),
        ("latency", "50us", {"ns": 1e-3, "us": 1, "ms": 1e3, "s": 1e6}),
        ("energy", "2uJ", {"nj": 1e-3, "uj": 1, "mj": 1e3, "j": 1e6}),
    ):
        budget.add_argument(f"--{name}", type=quantity(example, units), help=f"such as {example}")
    budget.add_argument(
        "--power",
        type=quantity("150mW", {"mw": 1e-3, "w": 1}),
        help="what the target draws, for the estimate of energy",
    )
    budget.add_argument(
        "--false-alarms",
        type=false_alarms,
        metavar="RATE",
        help="default: 0.01/h for recordings, 0.4%% of a table's rows",
    )
    sub.add_argument(
        "--level",
        action="append",
        default=[],
        choices=["taps", "correlator", "signal", "cn0"],
        help="repeatable, within one budget; default: the richest that the data has",
    )
    sub.add_argument(
        "--family", action="append", default=[], help="search only this one; repeatable"
    )
    sub.add_argument(
        "--inject",
        type=count,
        nargs="?",
        const=INJECTIONS,
        metavar="N",
        help="fit to your vehicle: add N attacks to each clean recording (default: %(const)s)",
    )
    sub.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="use it though it gives the label away; repeatable",
    )
    _add_shared(sub, "write the model card")


def add(commands: Commands) -> None:
    _add_train(commands.add("train", "find the best classifier within a budget"))

    sub = commands.add("reproduce", "run a paper's experiment, beside a test that does not leak")
    sub.add_argument("paper", choices=["classifiers", "ensembles"])
    sub.add_argument(
        "data", type=Path, nargs="+", metavar="DATA", help="tables, manifests or folders of dumps"
    )
    sub.add_argument("--onset", type=positive, metavar="S", help="of the attack in a folder")
    sub.add_argument("--only", metavar="NAME", help="fit on this recording, test on the others")
    sub.add_argument("--channel", type=natural, metavar="N", help="default: as the paper")
    sub.add_argument("--rows", type=count, metavar="N", help="how many to draw at most")
    _add_shared(sub, "draw the ROC curves")
