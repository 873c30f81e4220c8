"""Parses the command line. Each command's module is imported only when it runs."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from fixguard.errors import FixguardError, describe, missing_extra
from fixguard_cli import options
from fixguard_cli.output import ERROR, complain
from fixguard_cli.startup import collect_seldom, import_numba_lightly

# In the order of the help: for operators, then integrators, then test engineers.
OPTIONS = ("demo", "judging", "daemon", "train", "codegen", "firmware", "simulate", "replay", "hil")
COMPILED = {"simulate", "replay", "hil"}
EXTRAS = {
    **dict.fromkeys(["numba", "scipy"], "hil"),
    **dict.fromkeys(["sklearn", "joblib", "polars", "fastexcel"], "train"),
    **dict.fromkeys(["m2cgen", "unicorn", "elftools"], "train"),
    **dict.fromkeys(["ai_edge_litert", "flatbuffers"], "tflite"),
    **dict.fromkeys(["dask", "distributed"], "cluster"),
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("fixguard", version("fixguard"))
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fixguard",
        description="Tells a drone's autopilot and operator when to stop trusting GNSS.",
        epilog="Exit status: 0 no alarm, 1 an alarm or a failed test, 2 an error.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in OPTIONS:
        declared = importlib.import_module(f"{options.__name__}.{name}")
        declared.add(options.Commands(subparsers.add_parser))
    return parser


def _crashed(error: Exception) -> int:
    """Python's own status for a crash is 1, which here would say that there was an alarm."""
    sys.excepthook(type(error), error, error.__traceback__)
    return ERROR


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    # Starting OpenBLAS's threads takes longer than any of our small matrices would on one.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if args.module != "watch":  # The daemon wants short pauses and little memory.
        collect_seldom()
    try:
        if args.module in COMPILED:
            import_numba_lightly()
        status: int = importlib.import_module(f"fixguard_cli.{args.module}").run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ERROR
    except (FixguardError, OSError) as error:
        complain(describe(error))
        return ERROR
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            return _crashed(error)
        extra = "train,hil" if args.command == "demo" else EXTRAS[error.name]
        complain(str(missing_extra(f"'{args.command}'", error.name, extra)))
        return ERROR
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        return _crashed(error)
    return status
