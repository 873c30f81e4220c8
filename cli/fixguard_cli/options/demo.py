"""Options of `demo`."""

from pathlib import Path

from fixguard_cli.options import Commands


def add(commands: Commands) -> None:
    sub = commands.add("demo", "run the whole chain on a simulated attack", json=False)
    sub.add_argument("--out", type=Path, default=Path("fixguard-demo"), metavar="DIR")
