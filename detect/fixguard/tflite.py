"""Runs a `.tflite` classifier through LiteRT, as a model of one block."""

import json
import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from fixguard.blocks import Block
from fixguard.blocks.base import INT16_MAX, Floats, Ranges, need
from fixguard.errors import require
from fixguard.features import FEATURE_IDS
from fixguard.model import Input, Model

MAGIC = b"TFL3"
METADATA_NAME = b"fixguard"
SCORE_STEPS = 2**16  # For each unit of the network's output.
SCORE_MAX = 2**30
PASSIVE_OPERATORS = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE")


def schema() -> ModuleType:
    return require("ai_edge_litert.schema_py_generated", "tflite", "A TFLite model")


@dataclass(frozen=True, eq=False)
class LiteRt(Block):
    """Positive where the one output, or the second less the first, is above `threshold`."""

    content: bytes
    threshold: float

    def __post_init__(self) -> None:
        need(np.isfinite(self.threshold), "its threshold must be a number")

    def __reduce__(self) -> tuple[Any, ...]:
        return LiteRt, (self.reads, self.content, self.threshold)  # Without the interpreter.

    @cached_property
    def _opened(self) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        litert = require("ai_edge_litert.interpreter", "tflite", "A TFLite model")
        try:
            # The reference kernels come within a step of TFLite Micro; the faster ones do not.
            interpreter = litert.Interpreter(
                model_content=self.content,
                experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
            )
            interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"LiteRT cannot run it: {str(error).strip()}") from error
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        need(len(inputs) == len(outputs) == 1, "it must have one input tensor and one output")
        return interpreter, inputs[0], outputs[0]

    @property
    def output_count(self) -> int:
        return int(self._opened[2]["shape"].prod())

    def ranges(self, read: Ranges) -> Ranges:
        count = self._opened[1]["shape"].prod()
        need(count == len(self.reads), f"it takes {count} inputs, but {len(self.reads)} are named")
        need(self.output_count in (1, 2), f"it has {self.output_count} classes, not two")
        try:
            self.run(np.zeros((count, 1)))
        except RuntimeError as error:
            raise ValueError(f"LiteRT cannot run it: {error}") from error
        return Ranges.of(-SCORE_MAX, SCORE_MAX)

    def run(self, x: Floats) -> Floats:
        interpreter, entry, exit_ = self._opened
        if np.issubdtype(entry["dtype"], np.integer):
            (scale, zero), limits = entry["quantization"], np.iinfo(entry["dtype"])
            x = np.rint(x / (scale or 1) + zero).clip(limits.min, limits.max)
        results = []
        for sample in x.T.astype(entry["dtype"], order="C"):
            interpreter.set_tensor(entry["index"], sample.reshape(entry["shape"]))
            interpreter.invoke()
            results.append(interpreter.get_tensor(exit_["index"]).ravel())
        scale, zero = exit_["quantization"]
        real = (np.array(results, np.float64).T - zero) * (scale or 1)
        margin = real[-1:] - (real[:1] if len(real) == 2 else 0) - self.threshold
        scores: Floats = np.ceil(margin * SCORE_STEPS).clip(-SCORE_MAX, SCORE_MAX)
        return scores


def _description(file: Any, path: Path) -> dict[str, Any]:
    """From a file beside the model, or else from the model's own metadata."""
    beside = path.with_name(f"{path.name}.json")
    own = [file.buffers[m.buffer].data for m in file.metadata or () if m.name == METADATA_NAME]
    need(beside.exists() or own, f'name its inputs in {beside}, as {{"features": ["cn0_top_db"]}}')
    try:
        found = dict(json.loads(beside.read_bytes() if beside.exists() else bytes(own[0])))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{beside.name} is no JSON object: {error}") from error
    stray = sorted(found.keys() - {"features", "names", "optional", "threshold"})
    need(not stray, f"{beside.name} has the unknown key {''.join(stray[:1])!r}")
    return found


def _middle(file: Any) -> float | None:
    """Where one output divides the classes, if the network's last operator tells."""
    types = schema()
    names = {number: name for name, number in vars(types.BuiltinOperator).items() if name.isupper()}
    for operator in reversed(file.subgraphs[0].operators):
        code = file.operatorCodes[operator.opcodeIndex]
        name = names.get(max(code.builtinCode, code.deprecatedBuiltinCode))
        if name == "FULLY_CONNECTED":
            return None if getattr(operator.builtinOptions, "fusedActivationFunction", 0) else 0.0
        if name not in PASSIVE_OPERATORS:
            return {"LOGISTIC": 0.5, "TANH": 0.0}.get(name or "")
    return None


def read(content: bytes, path: Path) -> Model:
    """Raises ValueError with the cause. The network gets the core's features in their own units."""
    outputs = LiteRt(np.arange(1), content, 0.0).output_count  # LiteRT verifies the file first.
    try:
        file = schema().ModelT.InitFromPackedBuf(content)
        described, middle = _description(file, path), _middle(file)
    except (struct.error, IndexError) as error:
        raise ValueError("it is damaged") from error
    features = described.get("features")
    need(features, "it was not trained on the detector's features")
    optional = described.get("optional", [])
    for name in [*(features or ()), *optional]:
        need(name in FEATURE_IDS, f"{name!r} is not one of the detector's features")
    threshold: Any = described.get("threshold", 0.0 if outputs == 2 else middle)
    need(threshold is not None, f'give the "threshold" of its output in {path.name}.json')
    inputs = tuple(
        Input(name, -INT16_MAX, INT16_MAX, 0, 0, FEATURE_IDS[name], name in optional)
        for name in features or ()
    )
    block = LiteRt(np.arange(len(inputs)), content, float(threshold))
    return Model(inputs, (block,), unit=1 / SCORE_STEPS)
