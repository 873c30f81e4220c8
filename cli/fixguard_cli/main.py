"""Parses the command line. Each command's module is imported only when it runs."""

import argparse
import importlib
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from fixguard.errors import FixguardError, describe, missing_extra
from fixguard_cli.output import ERROR, complain

Parser = argparse.ArgumentParser
EXTRAS = {"numba": "hil", "scipy": "hil", "sklearn": "train"}


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def natural(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("fixguard", version("fixguard"))
        parser.exit()


def _add_wiring(sub: Parser) -> None:
    sub.add_argument("--mavlink", metavar="CONN", help="the autopilot, as pymavlink spells it")
    sub.add_argument(
        "--receiver",
        metavar="SOURCE",
        help="DEVICE[,BAUD], tcp:HOST:PORT, gpsd, gnss-sdr:FOLDER, gnss-sdr-udp:PORT or a file",
    )
    sub.add_argument("--system", type=int, metavar="ID", help="default: the first autopilot heard")
    sub.add_argument("--action", choices=["warn", "deny-gnss"], help="default: warn")
    sub.add_argument("--fallback-mode", metavar="MODE", help="a mode that needs no GNSS")
    for flag, summary in [
        ("--arming-veto", "keep PX4 from arming during an alarm"),
        ("--set-up-ublox", "turn on the receiver's messages, in its RAM"),
    ]:
        sub.add_argument(flag, action="store_const", const=True, help=summary)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fixguard",
        description="Tells a drone's autopilot and operator when to stop trusting GNSS.",
        epilog="Exit status: 0 no alarm, 1 an alarm or a failed test, 2 an error.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, judges: bool = False, json: bool = True) -> Parser:
        sub = commands.add_parser(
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

    sub = command("demo", "run the whole chain on a simulated attack", json=False)
    sub.add_argument("--out", type=Path, default=Path("fixguard-demo"), metavar="DIR")

    sub = command("scan", "judge recordings", judges=True)
    sub.add_argument(
        "paths", type=Path, nargs="+", metavar="PATH", help="a file, or a folder of dumps"
    )

    sub = command("evaluate", "score the detector on labelled recordings", judges=True)
    sub.add_argument("manifest", type=Path, metavar="MANIFEST.tsv")
    sub.add_argument("--format", action="append", help="only rows of this format; repeatable")

    sub = command("train", "fit a classifier to labelled recordings")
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

    sub = command("codegen", "write a model as fixed-point C", json=False)
    sub.add_argument("model", type=Path, metavar="MODEL.json")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument("--name", default="model", help="of the files, and prefix of the functions")
    sub.add_argument("--optimize", choices=["speed", "size"], default="speed")

    sub = command("simulate", "write a labelled, simulated recording", json=False)
    sub.add_argument("scenario", metavar="SCENARIO", help="a built-in name, or 'random'")
    sub.add_argument("--level", choices=["correlator"], default="correlator")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument("--duration", type=positive, metavar="S")
    sub.add_argument("--seed", type=natural, default=0, metavar="N")
    sub.add_argument("--count", type=natural, metavar="N", help="recordings, for 'random'")

    watch = command(
        "watch", "judge a vehicle's GNSS live, and raise flags over MAVLink", judges=True
    )
    watch.add_argument("--speed", type=positive, default=1.0, help="of a replayed recording")
    doctor = command(
        "doctor", "say what is wired, what is active, and what is missing", judges=True
    )
    doctor.add_argument("--duration", type=positive, default=8.0, metavar="S", help="to listen for")
    for sub in (watch, doctor):
        _add_wiring(sub)
    orders = {
        "status": "show the daemon's verdict",
        "clear": "clear the alarm",
        "restore": "give GNSS back to the autopilot",
    }
    for sub in (watch, doctor, *(command(name, summary) for name, summary in orders.items())):
        sub.add_argument("--config", type=Path, metavar="F.toml")
        sub.add_argument("--state-dir", metavar="DIR", help="default: $XDG_STATE_HOME/fixguard")
        if sub not in (watch, doctor):
            sub.set_defaults(module="order")

    sub = command(
        "template", "print the configuration, systemd unit or ArduPilot script", json=False
    )
    sub.add_argument("kind", choices=["toml", "service", "lua"])
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    # Starting OpenBLAS's threads takes longer than any of our small matrices would on one.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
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
            raise
        complain(str(missing_extra(f"'{args.command}'", error.name, EXTRAS[error.name])))
        return ERROR
    except KeyboardInterrupt:
        return 130
    return status
