"""What all blocks share: checked integer parameters, ranges, and exact arithmetic."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
# Whole numbers travel as float64, which holds them exactly and lets BLAS multiply them.
Floats = NDArray[np.floating[Any]]

INT16_MAX = 2**15 - 1
INT32_MAX = 2**31 - 1
EXACT_MAX = 2**52  # Sums below this are exact in float64, in any order.
WIDE_MAX = 2**62  # Half of int64's range, so that a bound worked out in floats is safe.


class Ranges(NamedTuple):
    """The least and the most that each of some values can be, whatever the model's input."""

    low: Ints
    high: Ints

    @staticmethod
    def of(low: Any, high: Any) -> "Ranges":
        need(max(np.abs(low).max(), np.abs(high).max()) <= INT32_MAX, "a value could overflow")
        return Ranges(np.array(low, np.int64, ndmin=1), np.array(high, np.int64, ndmin=1))

    @property
    def reach(self) -> Floats:
        return np.maximum(-self.low, self.high).astype(np.float64)

    def at(self, ids: Ints | slice) -> "Ranges":
        return Ranges(self.low[ids], self.high[ids])

    def joined(self, more: "Ranges") -> "Ranges":
        return Ranges(np.append(self.low, more.low), np.append(self.high, more.high))


def need(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


@dataclass(frozen=True, eq=False)
class Block(ABC):
    """Every parameter is a 32-bit integer or an array of them."""

    reads: Ints

    def __post_init__(self) -> None:
        for field in fields(self):
            value = np.asarray(getattr(self, field.name))
            need(
                value.dtype.kind == "i"
                and value.size
                and -INT32_MAX <= value.min() <= value.max() <= INT32_MAX
                and (value.ndim == 0) == (field.type is int),
                f"{field.name} must hold 32-bit integers",
            )
            whole = value.astype(np.int64) if value.ndim else int(value)
            object.__setattr__(self, field.name, whole)
        need(self.reads.ndim == 1, "reads must be a list")
        need(0 <= getattr(self, "shift", 0) < 62, "a shift is out of range")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(getattr(self, field.name), getattr(other, field.name))
            for field in fields(self)
        )

    @abstractmethod
    def ranges(self, read: Ranges) -> Ranges:
        """Of the outputs. Raises ValueError if shapes disagree or any step could overflow."""

    @abstractmethod
    def run(self, x: Floats) -> Floats:
        """From one row for each value read to one for each output; a column is a sample."""


def shifted_product(weights: Floats, x: Floats, shift: int, exact: bool) -> Floats:
    """(weights @ x) >> shift. `exact` says that no sum can pass EXACT_MAX."""
    if not exact:
        return ((weights.astype(np.int64) @ x.astype(np.int64)) >> shift).astype(np.float64)
    sums = weights @ x
    if shift:
        sums *= 2.0**-shift
        np.floor(sums, out=sums)
    return sums


def interpolate(table: Ints, shift: int, at: Ints) -> Ints:
    """The table's entries lie 2**shift apart, and `at` is short of the last. Overwrites `at`."""
    index = at >> shift
    at &= (1 << shift) - 1
    at *= np.diff(table).take(index)
    at >>= shift
    at += table.take(index)
    return at
