"""Options of `train`."""

from pathlib import Path

from fixguard_cli.options import Commands


def add(commands: Commands) -> None:
    sub = commands.add("train", "fit a classifier to labelled recordings")
    sub.add_argument("data", type=Path, nargs="+", metavar="MANIFEST.tsv")
    sub.add_argument("--out", type=Path, required=True, metavar="MODEL.json")
    sub.add_argument(
        "--level", choices=["correlator", "signal"], help="default: the richest that the data has"
    )
    sub.add_argument(
        "--target",
        choices=["cortex-m0plus", "cortex-m4", "cortex-m7"],
        default="cortex-m4",
        help="where to measure the model's cost (default: %(default)s)",
    )
