"""What a model's generated C costs on a target, from the cross-compiler and an emulator."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fixguard.errors import FixguardError
from fixguard.features import FEATURE_COUNT
from fixguard.model import INT16_MAX, Model
from fixguard_codegen.c_source import emit_c
from fixguard_codegen.emulator import Emulator
from fixguard_codegen.toolchain import link


@dataclass(frozen=True)
class Cost:
    flash_bytes: int
    ram_bytes: int
    max_instructions: int


def measure(model: Model, target: str) -> Cost:
    """From the core's features to the label, which is checked against Python's on the way."""
    ids = model.features
    if ids is None:
        raise FixguardError("this model was not trained on the detector's features")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        emit_c(model, scratch)
        image = link([scratch / "model.c"], ["model_inputs", "model_predict"], target, scratch)
    emulator = Emulator(image)
    features = emulator.allocate(2 * FEATURE_COUNT)
    x = emulator.allocate(2 * len(ids))
    window = np.zeros(FEATURE_COUNT, np.int16)
    instructions = stack_bytes = 0
    # The only branches on data are the clamps: below, within and above every range.
    for values in (-INT16_MAX, [item.centre for item in model.inputs], INT16_MAX):
        window[ids] = values
        emulator.write(features, window.tobytes())
        gather = emulator.call("model_inputs", features, x)
        predict = emulator.call("model_predict", x)
        if predict.result != model.predict(window[None, ids])[0]:
            raise FixguardError(f"the C compiled for {target} disagrees with the model")
        instructions = max(instructions, gather.instructions + predict.instructions)
        stack_bytes = max(stack_bytes, gather.stack_bytes, predict.stack_bytes)
    return Cost(
        image.flash_bytes, image.static_ram_bytes + stack_bytes + 2 * len(ids), instructions
    )
