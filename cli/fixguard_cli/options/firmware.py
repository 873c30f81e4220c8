"""Options of `firmware build`, `flash` and `export`."""

from pathlib import Path

from fixguard_cli.options import Commands, Parser, natural

BOARDS = ["stm32f405", "stm32f722"]
TUNINGS = ["size", "speed"]


def _add_source(sub: Parser) -> None:
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument("--model", type=Path, metavar="M", help="instead of the shipped one")


def add(commands: Commands) -> None:
    parent = commands.add("firmware", "put the detector on a microcontroller", json=False)
    steps = Commands(parent.add_subparsers(dest="step", required=True, metavar="STEP").add_parser)

    build = steps.add("build", "build the guard, which sits between a u-blox and an autopilot")
    build.add_argument("--board", choices=BOARDS, default=BOARDS[0])
    _add_source(build)
    build.add_argument("--optimize", choices=TUNINGS, default="size", help="the model's C")
    build.add_argument(
        "--action",
        choices=["warn", "deny-gnss"],
        default="warn",
        help="deny-gnss also takes the fix away on an alarm (default: warn)",
    )
    build.add_argument(
        "--crystal",
        type=natural,
        default=8,
        metavar="MHZ",
        help="the board's; 0 if it has none (default: 8)",
    )
    build.add_argument(
        "--mavlink-baud", type=natural, default=921_600, metavar="N", help="(default: 921600)"
    )

    flash = steps.add("flash", "flash a built guard and verify it", json=False)
    flash.add_argument("built", type=Path, metavar="DIR", help="what `build` wrote")
    flash.add_argument(
        "--tool", choices=["openocd", "pyocd", "dfu-util"], help="(default: the first installed)"
    )
    flash.add_argument("--probe", default="stlink", help="OpenOCD's interface (default: stlink)")
    flash.add_argument("--dry-run", action="store_true", help="only print the commands")

    export = steps.add("export", "write the detector as a C library", json=False)
    _add_source(export)
    export.add_argument(
        "--optimize",
        choices=TUNINGS,
        help="the model's C (default: size; with --model, speed, as `train` measured it)",
    )
    for sub in (build, flash, export):
        sub.set_defaults(module="firmware")
