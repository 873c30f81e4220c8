"""Weighted sums, curves and sums of squares: linear models, MLPs and naive Bayes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fixguard.blocks.base import (
    EXACT_MAX,
    INT32_MAX,
    WIDE_MAX,
    Block,
    Floats,
    Ints,
    Ranges,
    interpolate,
    need,
    shifted_product,
)


@dataclass(frozen=True, eq=False)
class Dense(Block):
    """((weights . x) >> shift) + bias, held within low..high.

    `weights` has a row for each output, or is a list that scales each value on its own.
    """

    weights: Ints
    bias: Ints
    shift: int = 0
    low: int = -INT32_MAX
    high: int = INT32_MAX

    def _times(self, weights: Ints | Floats, x: Ints | Floats) -> Ints | Floats:
        return weights @ x if weights.ndim == 2 else weights * x

    def sum_bound(self, read: Ranges) -> float:
        """No partial sum passes this, even one that starts from the bias."""
        products = self._times(np.abs(self.weights), read.reach)
        return float((products + np.abs(self.bias) * 2.0**self.shift).max())

    def unclamped(self, read: Ranges) -> Ranges:
        up, down = self.weights.clip(min=0), self.weights.clip(max=0)
        low, high = (
            ((self._times(up, a) + self._times(down, b)).astype(np.int64) >> self.shift) + self.bias
            for a, b in (read, read[::-1])
        )
        return Ranges(low, high)

    def ranges(self, read: Ranges) -> Ranges:
        need(
            self.weights.ndim <= 2
            and self.weights.shape[-1] == len(self.reads)
            and self.bias.shape == self.weights.shape[:1]
            and self.low <= self.high,
            "a dense block's parameters do not fit together",
        )
        need(self.sum_bound(read) <= WIDE_MAX, "a weighted sum could overflow")
        return Ranges.of(*np.clip(self.unclamped(read), self.low, self.high))

    @cached_property
    def _floats(self) -> tuple[Floats, Floats, float]:
        """With the largest input for which sums in float64 are exact."""
        largest = np.abs(self.weights).reshape(len(self.bias), -1).sum(axis=1).max()
        return self.weights * 1.0, self.bias[:, None] * 1.0, EXACT_MAX / max(largest, 1)

    def run(self, x: Floats) -> Floats:
        weights, bias, limit = self._floats
        if weights.ndim == 1:
            out = ((self.weights[:, None] * x.astype(np.int64)) >> self.shift) * 1.0
        else:
            exact = limit > INT32_MAX or np.abs(x).max() <= limit
            out = shifted_product(weights, x, self.shift, exact)
        out += bias
        return np.minimum(np.maximum(out, self.low, out=out), self.high, out=out)


@dataclass(frozen=True, eq=False)
class Curve(Block):
    """Each value through straight lines between the entries of a table.

    The entries stand for `start`, `start + 2**shift` and so on; no value may reach the last.
    """

    table: Ints
    start: int
    shift: int

    def ranges(self, read: Ranges) -> Ranges:
        span = (len(self.table) - 1) << self.shift
        need(
            self.table.ndim == 1
            and self.start <= read.low.min()
            and int(read.high.max()) - self.start < span <= 2**30,
            "a curve does not cover the values that it reads",
        )
        count = len(self.reads)
        return Ranges.of([self.table.min()] * count, [self.table.max()] * count)

    def run(self, x: Floats) -> Floats:
        return interpolate(self.table, self.shift, x.astype(np.int64) - self.start) * 1.0


@dataclass(frozen=True, eq=False)
class Squares(Block):
    """The squares of the first `added` values less those of the rest, >> shift, within +-limit."""

    added: int
    shift: int
    limit: int

    def ranges(self, read: Ranges) -> Ranges:
        need(0 <= self.added <= len(self.reads) and self.limit >= 0, "impossible sum of squares")
        need((read.reach**2).sum() <= WIDE_MAX, "a sum of squares could overflow")
        return Ranges.of(-self.limit, self.limit)

    def run(self, x: Floats) -> Floats:
        squares = np.square(x.astype(np.int64))
        total = squares[: self.added].sum(axis=0) - squares[self.added :].sum(axis=0)
        out: Floats = (total >> self.shift).clip(-self.limit, self.limit)[None] * 1.0
        return out
