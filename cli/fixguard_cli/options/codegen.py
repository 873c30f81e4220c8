"""Options of `codegen`."""

from pathlib import Path

from fixguard_cli.options import Commands


def add(commands: Commands) -> None:
    sub = commands.add("codegen", "write a model as fixed-point C or as TFLite")
    sub.add_argument("model", type=Path, metavar="MODEL.json")
    sub.add_argument("--out", type=Path, required=True, metavar="DIR")
    sub.add_argument("--name", default="model", help="of the files, and prefix of the functions")
    sub.add_argument("--optimize", choices=["speed", "size"], default="speed")
    sub.add_argument(
        "--backend",
        choices=["c", "m2cgen", "tflite"],
        default="c",
        help="integer C, a floating-point C reference, or an int8 .tflite file",
    )
    sub.add_argument(
        "--target",
        action="append",
        choices=["cortex-m0plus", "cortex-m4", "cortex-m7"],
        help="measure the cost there, and note it in the header; repeatable",
    )
