"""Writes a linear model or an MLP as an int8 `.tflite` file, without TensorFlow."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fixguard import tflite
from fixguard.blocks import Curve, Dense
from fixguard.blocks.base import Floats
from fixguard.errors import FixguardError, require
from fixguard.files import write_atomically
from fixguard.model import Model, read_rows
from fixguard.model_file import need_integer
from fixguard_codegen.inputs import made_up_rows

MAX_ROWS = 10_000
ODDS_REACH = 8.0  # In log-odds: beyond it, a probability is within one int8 step of certain.


class Layer(NamedTuple):
    """An int8 tensor. The model's values there are its real ones times `gain`, plus `shift`."""

    tensor: int
    scale: float
    gain: Floats
    shift: Floats


class Network:
    """A flatbuffer's tensors and operators, in the making."""

    def __init__(self) -> None:
        self._types = types = tflite.schema()
        self._graph = types.SubGraphT()
        self._graph.tensors, self._graph.operators = [], []
        self._file = types.ModelT()
        self._file.version, self._file.subgraphs = 3, [self._graph]
        self._file.buffers, self._file.operatorCodes = [types.BufferT()], []  # The first is empty.

    def _buffer(self, content: bytes) -> int:
        self._file.buffers.append(self._types.BufferT())
        self._file.buffers[-1].data = np.frombuffer(content, np.uint8)
        return len(self._file.buffers) - 1

    def tensor(self, kind: str, shape: Any, scale: float = 0.0, zero: int = 0) -> int:
        tensor = self._types.TensorT()
        tensor.name = f"t{len(self._graph.tensors)}"
        tensor.type, tensor.shape = getattr(self._types.TensorType, kind.upper()), [*shape]
        if scale:
            tensor.quantization = self._types.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = [scale], [zero]
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def constant(self, kind: str, values: Floats, scale: float = 0.0) -> int:
        index = self.tensor(kind, values.shape, scale)
        stored = np.rint(values / scale).clip(-(2**30), 2**30) if scale else values
        self._graph.tensors[index].buffer = self._buffer(stored.astype(kind).tobytes())
        return index

    def apply(self, name: str, inputs: list[int], output: int, activation: str = "NONE") -> int:
        types = self._types
        number = getattr(types.BuiltinOperator, name)
        codes = self._file.operatorCodes
        if number not in (code.builtinCode for code in codes):
            codes.append(types.OperatorCodeT())
            codes[-1].builtinCode = codes[-1].deprecatedBuiltinCode = number
            codes[-1].version = {"FULLY_CONNECTED": 4, "LOGISTIC": 2}.get(name, 1)  # For int8.
        operator = types.OperatorT()
        operator.opcodeIndex = [code.builtinCode for code in codes].index(number)
        operator.inputs, operator.outputs = inputs, [output]
        if name in ("SUB", "MUL", "FULLY_CONNECTED"):
            options = f"{name.title().replace('_', '')}Options"
            operator.builtinOptionsType = getattr(types.BuiltinOptions, options)
            operator.builtinOptions = getattr(types, f"{options}T")()
            fused = getattr(types.ActivationFunctionType, activation)
            operator.builtinOptions.fusedActivationFunction = fused
        self._graph.operators.append(operator)
        return output

    def packed(self, output: int, description: dict[str, Any]) -> bytes:
        self._graph.inputs, self._graph.outputs = [0], [output]
        entry = self._types.MetadataT()
        entry.name, entry.buffer = (
            tflite.METADATA_NAME,
            self._buffer(json.dumps(description).encode()),
        )
        self._file.metadata = [entry]
        builder = require("flatbuffers", "tflite", "Writing a TFLite model").Builder()
        builder.Finish(self._file.Pack(builder), file_identifier=tflite.MAGIC)
        return bytes(builder.Output())


def _check(model: Model) -> None:
    """Each block must be a layer that reads only the one before it."""
    need_integer(model)
    start, end = 0, len(model.inputs)
    layered = not model.fallback and not any(item.knots for item in model.inputs)
    for block, made in zip(model.blocks, model.ranges[1:], strict=True):
        step = isinstance(block, Dense) and block.high == 1
        layered &= isinstance(block, Dense | Curve) and start <= block.reads.min() and not step
        start, end = end, end + len(made.low)
    if not layered:
        raise FixguardError(
            "only one linear model or MLP exports to TFLite, and only if its inputs need no knots"
        )


def _entry(network: Network, model: Model, x: Floats) -> Layer:
    """int8 has one scale for a whole tensor, so floats first bring each input to -1..1."""
    low, high = x.min(axis=1), x.max(axis=1)
    middle, half = (low + high) / 2, ((high - low) / 2).clip(min=0.5)
    steps = np.array([2.0**-item.shift for item in model.inputs])
    centres = middle * steps + [item.centre for item in model.inputs]
    shape = (1, len(x))
    raw, centred, scaled = (network.tensor("float32", shape) for _ in range(3))
    network.apply("SUB", [raw, network.constant("float32", centres)], centred)
    factors = network.constant("float32", 1 / (half * steps))
    network.apply("MUL", [centred, factors], scaled, "RELU_N1_TO_1")
    whole = network.apply("QUANTIZE", [scaled], network.tensor("int8", shape, 1 / 127))
    return Layer(whole, 1 / 127, half, middle)


def _connected(
    network: Network, layer: Layer, block: Dense, reads: Any, gain: Floats, plus: float, top: float
) -> int:
    """Its tensor holds `(block + plus) / gain`: from 0 to `top` behind a ReLU, else +-`top`."""
    weights = np.zeros((len(block.bias), len(layer.gain)))
    own = block.weights if block.weights.ndim == 2 else np.diag(block.weights)
    np.add.at(weights.T, reads, own.T / 2**block.shift)
    bias = (weights @ layer.shift + block.bias + plus) / gain
    weights = weights * layer.gain / gain[:, None]
    step = float(np.abs(weights).max()) / 127 or 1.0
    rectified = block.low == 0
    scale, zero = (top / 255, -128) if rectified else (top / 128, 0)
    inputs = [
        layer.tensor,
        network.constant("int8", weights, step),
        network.constant("int32", bias, step * layer.scale),
    ]
    output = network.tensor("int8", (1, len(bias)), scale, zero)
    return network.apply("FULLY_CONNECTED", inputs, output, "RELU" if rectified else "NONE")


def _network(model: Model, values: list[Floats]) -> bytes:
    network = Network()
    layer = _entry(network, model, values[0])
    start = 0
    for number, block in enumerate(model.blocks):
        ones = np.ones(len(values[number + 1]))
        after = model.blocks[number + 1] if number + 1 < len(model.blocks) else None
        if not isinstance(block, Dense):
            assert isinstance(block, Curve)
            output = network.tensor("int8", (1, len(ones)), 1 / 256, -128)
            network.apply("LOGISTIC", [layer.tensor], output)
            layer = Layer(output, 1 / 256, ones * block.table[-1], 0 * ones)
        else:
            plus, top = 0.0, ODDS_REACH
            if isinstance(after, Curve):
                gain = ones * _steps_per_log_odds(after)
            elif after:
                # Each neuron fills the range, but for one that the rows hardly wake.
                reach = np.abs(values[number + 1]).max(axis=1)
                gain, top = reach.clip(min=max(reach.max() / 4, 1)), 1.0
            else:
                typical = np.median(np.abs(values[-1] + model.offset))
                gain = ones * (1 / model.unit if model.unit else typical + 1)
                top = min(ODDS_REACH, 4 * (typical + 1) / gain[0])
                plus = model.offset + gain[0] * top / 256  # Any positive score rounds up to a step.
            output = _connected(network, layer, block, block.reads - start, gain, plus, top)
            layer = Layer(output, top / (255 if block.low == 0 else 128), gain, 0 * ones)
        start += len(values[number])
    names = [item.name for item in model.inputs]
    optional = [item.name for item in model.inputs if item.optional]
    description = {"features": names, "optional": optional} if model.features else {"names": names}
    return network.packed(layer.tensor, description)


def _steps_per_log_odds(logistic: Curve) -> float:
    middle = len(logistic.table) // 2
    odds = np.log(logistic.table[middle + 16] / logistic.table[middle - 16])
    return float((16 << logistic.shift) / odds)


def export_tflite(model: Model, path: Path | str, rows: Any = None) -> float:
    """The file takes raw float32 values, works in int8, and gives one int8, positive for label 1.

    `rows` set the int8 scales; made-up ones do if there are none. Returns the share of them on
    which LiteRT's label is the model's.
    """
    _check(model)
    names = [item.name for item in model.inputs]
    raw = made_up_rows(model) if rows is None else read_rows(rows, names)
    if not len(raw):
        raise FixguardError("there are no calibration rows")
    extremes = [*raw.argmin(axis=0), *raw.argmax(axis=0)]
    raw = raw[np.union1d(np.arange(0, len(raw), len(raw) // MAX_ROWS + 1), extremes)]
    content = _network(model, model.outputs(model.quantize(raw).T.astype(np.float64)))
    scores = tflite.LiteRt(np.arange(len(names)), content, 0.0).run(raw.T.astype(np.float64))
    write_atomically(Path(path), content)
    return float(np.mean((scores[0] > 0) == model.predict(raw)))
