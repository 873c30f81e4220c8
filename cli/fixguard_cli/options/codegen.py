"""Options of `codegen`."""

from pathlib import Path

from fixguard_cli.options import Commands


def add(commands: Commands) -> None:
    sub = commands.add("codegen", "write a model as fixed-point C", json=False)
    sub.add_argument("model", type=Path, metavar="MODEL.json")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument("--name", default="model", help="of the files, and prefix of the functions")
    sub.add_argument("--optimize", choices=["speed", "size"], default="speed")
