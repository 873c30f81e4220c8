"""Options of `simulate`."""

from pathlib import Path

from fixguard_cli.options import Commands, natural, positive
from fixguard_cli.options.judging import add_workers


def add(commands: Commands) -> None:
    sub = commands.add("simulate", "write a labelled, simulated recording", json=False)
    sub.add_argument(
        "scenario",
        metavar="SCENARIO",
        help="a TOML file, 'random', or built in: clean-static, texbat-ds3, drag-off, ...",
    )
    sub.add_argument(
        "--level",
        choices=["iq", "correlator", "ubx"],
        default="correlator",
        help="what to write (default: correlator)",
    )
    sub.add_argument("--out", type=Path, required=True, metavar="PATH", help="- is standard output")
    sub.add_argument("--rate", type=positive, metavar="HZ", help="of the samples (default: 4e6)")
    sub.add_argument("--duration", type=positive, metavar="S", help="default: the scenario's")
    sub.add_argument("--seed", type=natural, metavar="N", help="default: the scenario's, or 0")
    sub.add_argument("--ephemeris", type=Path, metavar="F", help="a RINEX navigation file")
    sub.add_argument(
        "--receiver",
        choices=["fixguard", "gnss-sdr"],
        help="whose correlators (default: fixguard's; for 'random', both in turn)",
    )
    sub.add_argument("--count", type=natural, metavar="N", help="recordings, for 'random'")
    add_workers(sub)
