"""Options of `scan` and `evaluate`."""

from pathlib import Path

from fixguard_cli.options import Commands


def add(commands: Commands) -> None:
    sub = commands.add("scan", "judge recordings", judges=True)
    sub.add_argument(
        "paths", type=Path, nargs="+", metavar="PATH", help="a file, or a folder of dumps"
    )

    sub = commands.add("evaluate", "score the detector on labelled recordings", judges=True)
    sub.add_argument("manifest", type=Path, metavar="MANIFEST.tsv")
    sub.add_argument("--format", action="append", help="only rows of this format; repeatable")
