"""Options of `replay`."""

from pathlib import Path

from fixguard_cli.options import Commands, positive
from fixguard_cli.options.judging import count


def add(commands: Commands) -> None:
    sub = commands.add("replay", "run I/Q samples through a receiver and the detector", judges=True)
    sub.add_argument("file", type=Path, metavar="FILE", help="SigMF or raw; - for standard input")
    sub.add_argument(
        "--format",
        help="ci16_le (the default), ci8, cu8, ri8, cf32_le or another SigMF datatype;"
        " or texbat, oakbat, hackrf or rtl-sdr",
    )
    sub.add_argument("--rate", type=positive, metavar="HZ", help="samples a second")
    sub.add_argument(
        "--if", dest="if_hz", type=float, metavar="HZ", help="where L1 lies among the samples"
    )
    sub.add_argument(
        "--spectrum",
        choices=["auto", "normal", "inverted"],
        default="auto",
        help="inverted: the samples are I - jQ, or come from a high-side mixer",
    )
    sub.add_argument("--channels", type=count, default=12, metavar="N", help="default: 12")
    sub.add_argument(
        "--doppler",
        type=positive,
        default=14_000.0,
        metavar="HZ",
        help="how far to search each way (default: 14000)",
    )
    sub.add_argument("--receiver", choices=["fixguard", "gnss-sdr"], default="fixguard")
    sub.add_argument(
        "--out", type=Path, metavar="F.fgo", help="write the observations; - for standard output"
    )
    sub.add_argument("--real-time", action="store_true", help="go no faster than the signals did")
    sub.add_argument("--jobs", type=count, metavar="N", help="default: one for each core")
