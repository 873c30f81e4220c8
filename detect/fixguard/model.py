"""A classifier as data: integer parameters that Python and the generated C evaluate alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fixguard.errors import FixguardError
from fixguard.features import ABSENT, FEATURE_COUNT

INT16_MAX = 2**15 - 1
INT32_MAX = 2**31 - 1
MAX_INPUTS = 1024
MAX_SHIFT = 200


@dataclass(frozen=True)
class Input:
    """How one raw value becomes an int16: held within low..high, less `centre`, times 2**shift."""

    name: str
    low: float
    high: float
    centre: float
    shift: int
    feature: int | None = None  # The core's id, if it is one of the core's features.

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or type(self.shift) is not int:
            raise ValueError("an input needs a name and a whole shift")
        if not (self.low <= self.centre <= self.high and abs(self.shift) <= MAX_SHIFT):
            raise ValueError(f"input {self.name} has an impossible range")
        if not max(self.high - self.centre, self.centre - self.low) * 2.0**self.shift <= INT16_MAX:
            raise ValueError(f"input {self.name} does not fit 16 bits")
        if self.feature is None:
            return
        if type(self.feature) is not int or not 0 <= self.feature < FEATURE_COUNT:
            raise ValueError(f"feature {self.name} is unknown to this release of fixguard")
        bounds = (self.low, self.centre, self.high)
        if not 0 <= self.shift < 16 or any(
            type(v) is not int or abs(v) > INT16_MAX for v in bounds
        ):
            raise ValueError(f"feature {self.name} needs whole 16-bit limits")


@dataclass(frozen=True)
class Linear:
    """score = bias + weights . x, which no int16 input can overflow."""

    weights: tuple[int, ...]
    bias: int

    def __post_init__(self) -> None:
        numbers = (*self.weights, self.bias)
        if any(type(n) is not int for n in numbers) or any(
            abs(w) > INT16_MAX for w in self.weights
        ):
            raise ValueError("weights must be 16-bit integers, and the bias an integer")
        if sum(map(abs, self.weights)) * 2**15 + abs(self.bias) > INT32_MAX:
            raise ValueError("the score could overflow 32 bits")

    @property
    def input_count(self) -> int:
        return len(self.weights)

    def scores(self, x: NDArray[np.int16]) -> NDArray[np.int32]:
        return x.astype(np.int32) @ np.array(self.weights, np.int32) + np.int32(self.bias)


@dataclass(frozen=True)
class Model:
    """A positive score is the positive class: for the detector, an attack."""

    inputs: tuple[Input, ...]
    classifier: Linear
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 < len(self.inputs) == self.classifier.input_count <= MAX_INPUTS:
            raise ValueError(f"a model needs 1 to {MAX_INPUTS} inputs, and parameters for each")

    def quantize(self, rows: ArrayLike) -> NDArray[np.int16]:
        values = np.asarray(rows, np.float64)
        if values.ndim != 2 or values.shape[1] != len(self.inputs):
            raise FixguardError(f"expected rows of {len(self.inputs)} values, not {values.shape}")
        if np.isnan(values).any():
            raise FixguardError("the rows hold NaN")
        low, high, centre, shift = np.array(
            [(i.low, i.high, i.centre, i.shift) for i in self.inputs]
        ).T
        quantized: NDArray[np.int16] = np.rint(
            (values.clip(low, high) - centre) * 2.0**shift
        ).astype(np.int16)
        return quantized

    def scores(self, rows: ArrayLike) -> NDArray[np.int32]:
        return self.classifier.scores(self.quantize(rows))

    def predict(self, rows: ArrayLike) -> NDArray[np.int64]:
        return (self.scores(rows) > 0).astype(np.int64)

    @property
    def features(self) -> list[int] | None:
        """The core's ids of the inputs, if all of them are its features."""
        ids = [i.feature for i in self.inputs if i.feature is not None]
        return ids if len(ids) == len(self.inputs) else None

    def window_scorer(self) -> Callable[[Sequence[int]], int | None]:
        """Scores one window of the core's features; None if any that it needs is absent."""
        ids = self.features
        if ids is None:
            raise FixguardError("this model was not trained on the detector's features")
        pick = itemgetter(*ids, ids[0])  # The repeat makes it a tuple even for one input.
        steps = [(int(i.low), int(i.high), int(i.centre), i.shift) for i in self.inputs]

        def score(window: Sequence[int]) -> int | None:
            values = pick(window)
            if ABSENT in values:
                return None
            x = [
                (min(max(value, low), high) - centre) << shift
                for value, (low, high, centre, shift) in zip(values, steps, strict=False)
            ]
            return int(self.classifier.scores(np.array(x, np.int16)))

        return score
