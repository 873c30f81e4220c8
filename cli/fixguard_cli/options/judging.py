"""Options of `scan` and `evaluate`."""

from pathlib import Path

from fixguard_cli.options import Commands, Parser


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_workers(sub: Parser) -> None:
    """For `fixguard.parallel.workers(args.cluster, args.jobs)`."""
    where = sub.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=count, metavar="N", help="default: one for each core")
    where.add_argument(
        "--cluster",
        metavar="ADDRESS",
        help="run on this Dask scheduler, whose workers see the same files",
    )


def add(commands: Commands) -> None:
    sub = commands.add("scan", "judge recordings", judges=True)
    sub.add_argument(
        "paths", type=Path, nargs="+", metavar="PATH", help="a file, or a folder of dumps"
    )
    sub.add_argument(
        "--report", type=Path, metavar="F.html", help="write a report, or for many a summary"
    )
    add_workers(sub)

    sub = commands.add("evaluate", "score the detector on labelled recordings", judges=True)
    sub.add_argument("manifest", type=Path, metavar="MANIFEST.tsv")
    sub.add_argument("--format", action="append", help="only rows of this format; repeatable")
    sub.add_argument(
        "--windows", action="store_true", help="also score the model alone, on each window"
    )
    add_workers(sub)
