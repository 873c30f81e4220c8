"""Options of `hil`."""

import shlex
from pathlib import Path

from fixguard_cli.options import Commands


def command(text: str) -> list[str]:
    """argparse names this function if the quotes do not pair."""
    return shlex.split(text)


def add(commands: Commands) -> None:
    sub = commands.add("hil", "run a suite of attacks through the daemon or a board", judges=True)
    sub.add_argument("suite", metavar="SUITE", help="a TOML file, or built in: smoke, texbat, ...")
    sub.add_argument("--junit", type=Path, metavar="F.xml", help="also write JUnit XML")
    sub.add_argument("--only", metavar="TEXT", help="only the cases whose names hold this")
    sub.add_argument("--out", type=Path, metavar="DIR", help="keep each case's logs here")
    devices = sub.add_mutually_exclusive_group()
    devices.add_argument("--image", type=Path, metavar="F.elf", help="test the guard, in QEMU")
    devices.add_argument(
        "--port",
        action="append",
        default=[],
        metavar="NAME=DEVICE[,BAUD]",
        help="test a device on serial ports: mavlink, receiver, correlators, autopilot",
    )
    sub.add_argument(
        "--reset",
        type=command,
        default=[],
        metavar="COMMAND",
        help="restarts that device before each case",
    )
    sub.add_argument(
        "--host-network",
        action="store_true",
        help="let an autopilot simulator use this machine's network",
    )
