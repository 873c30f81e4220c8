"""Writes a model's C files."""

import re
from collections.abc import Sequence
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard.files import write_atomically
from fixguard.model import Model
from fixguard_codegen.c import headers, program


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise FixguardError(f"{name!r} is not a C identifier that starts with a letter")


def emit_c(
    model: Model,
    folder: Path | str,
    name: str = "model",
    optimize: str = "speed",
    *,
    costs: Sequence[object] = (),
) -> list[Path]:
    """Writes `name`.c and `name`.h, and for raw inputs the optional `name`_float.h.

    `optimize` is "speed" or "size". The header quotes `costs`, which `cost.measure` gives.
    """
    check_name(name)
    if optimize not in ("speed", "size"):
        raise FixguardError(f"optimize is 'speed' or 'size', not {optimize!r}")
    texts = {
        f"{name}.h": headers.header(model, name, optimize, [*map(str, costs)]),
        f"{name}.c": program.source(model, name, optimize == "speed"),
    }
    if not model.features:
        texts[f"{name}_float.h"] = headers.quantiser(model, name)
    for file, text in texts.items():
        write_atomically(Path(folder, file), text.encode(), durable=False)
    return [Path(folder, file) for file in texts]
