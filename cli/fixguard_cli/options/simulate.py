"""Options of `simulate`."""

from pathlib import Path

from fixguard_cli.options import Commands, natural, positive


def add(commands: Commands) -> None:
    sub = commands.add("simulate", "write a labelled, simulated recording", json=False)
    sub.add_argument("scenario", metavar="SCENARIO", help="a built-in name, or 'random'")
    sub.add_argument("--level", choices=["correlator"], default="correlator")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument("--duration", type=positive, metavar="S")
    sub.add_argument("--seed", type=natural, default=0, metavar="N")
    sub.add_argument("--count", type=natural, metavar="N", help="recordings, for 'random'")
