"""Blocks that measure the distance to stored points: RBF kernels and nearest neighbours."""

from abc import abstractmethod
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

SHARE_BITS = 14  # A distance-weighted vote is a share of 2**14.
MAX_NEIGHBOURS = 1024


@dataclass(frozen=True, eq=False)
class Points(Block):
    """`points` has one row for each point, and `weights` one number."""

    points: Ints
    weights: Ints

    def gaps(self, read: Ranges) -> Floats:
        """The furthest that each value can lie from a point."""
        gaps = np.maximum(read.high - self.points.min(axis=0), self.points.max(axis=0) - read.low)
        return np.asarray(gaps, np.float64)

    def _check(self, read: Ranges) -> None:
        need(
            self.weights.ndim == 1 and self.points.shape == (len(self.weights), len(self.reads)),
            "points, their weights and the values read do not fit together",
        )
        sums = read.reach + np.abs(self.points).max(axis=0)
        need((sums**2).sum() <= EXACT_MAX and sums.sum() < INT32_MAX, "a distance could overflow")

    @cached_property
    def _expanded(self) -> Floats:
        """|x - p|^2 = (x, |x|^2, 1) . (-2p, 1, |p|^2), which is one matrix product."""
        points = self.points.T * 1.0
        return np.vstack([-2 * points, np.ones(len(self.points)), (points**2).sum(axis=0)])

    def _distances(self, x: Floats) -> Floats:
        """Squared. A row for each sample, and a column for each point."""
        return np.vstack([x, (x * x).sum(axis=0), np.ones(x.shape[1])]).T @ self._expanded

    @abstractmethod
    def _judge(self, distances: Floats) -> Floats: ...

    def run(self, x: Floats) -> Floats:
        step = max(16, 2**15 // len(self.points))  # Keeps the distances in the cache.
        parts = (self._distances(x[:, at : at + step]) for at in range(0, x.shape[1], step))
        return np.concatenate([self._judge(part) for part in parts])[None]


@dataclass(frozen=True, eq=False)
class Kernel(Points):
    """The sum of weight * curve(squared distance), >> shift.

    The curve's entries lie 2**spacing apart, and it is zero from the last one on.
    """

    table: Ints
    spacing: int
    shift: int

    @cached_property
    def sum_bound(self) -> int:
        return int(np.abs(self.weights).sum()) * int(self.table.max())

    @property
    def end(self) -> int:
        return (len(self.table) - 1) << self.spacing

    def ranges(self, read: Ranges) -> Ranges:
        self._check(read)
        need(
            self.table.ndim == 1
            and len(self.table) > 1
            and self.table.min() >= 0
            and 0 <= self.spacing < 52
            and max(self.end, int(self.table.max()) << self.spacing, self.sum_bound) <= WIDE_MAX,
            "a kernel could overflow",
        )
        top = int(self.table.max())
        down, up = int(self.weights.clip(max=0).sum()), int(self.weights.clip(min=0).sum())
        return Ranges.of(down * top >> self.shift, up * top >> self.shift)

    def _judge(self, distances: Floats) -> Floats:
        whole = distances.astype(np.int64)
        beyond = whole >= self.end
        whole[beyond] = 0
        curve = interpolate(self.table, self.spacing, whole)
        curve[beyond] = 0
        exact = self.sum_bound <= EXACT_MAX
        return shifted_product(self.weights * 1.0, curve.T * 1.0, self.shift, exact)


@dataclass(frozen=True, eq=False)
class Neighbours(Points):
    """The votes, 0 or 1 in `weights`, of the `count` nearest points. The earlier wins a tie.

    `power` is 2 for Euclidean distance and 1 for Manhattan. If `weighted`, a vote counts in inverse
    proportion to its distance, and the result is a share of 2**SHARE_BITS.
    """

    count: int
    power: int
    weighted: int

    def ranges(self, read: Ranges) -> Ranges:
        self._check(read)
        need(
            0 < self.count <= min(len(self.points), MAX_NEIGHBOURS)
            and self.power in (1, 2)
            and np.isin(np.append(self.weights, self.weighted), (0, 1)).all(),
            f"neighbours need votes of 0 or 1, and a count of 1 to {MAX_NEIGHBOURS}",
        )
        return Ranges.of(0, 1 << SHARE_BITS if self.weighted else self.count)

    def _distances(self, x: Floats) -> Floats:
        if self.power == 2:
            return super()._distances(x)
        total = np.zeros((x.shape[1], len(self.points)))
        for values, doubled in zip(x, self._expanded, strict=False):
            total += np.abs(values[:, None] + doubled / 2)
        return total

    def _nearest(self, distances: Floats) -> Ints:
        """Sorts only the few points that the minima of `count` or more groups leave in doubt."""
        samples, size = distances.shape
        groups = min(size, max(4 * self.count, 256))
        minima = distances[:, : size // groups * groups].reshape(samples, -1, groups).min(axis=1)
        enough = np.partition(minima, self.count - 1)[:, self.count - 1, None]
        close = np.flatnonzero(distances <= enough)
        sample = close // size
        order = close[np.lexsort((distances.take(close), sample))]
        first = np.searchsorted(sample, np.arange(samples))
        return np.asarray(order[first[:, None] + np.arange(self.count)])

    def _judge(self, distances: Floats) -> Floats:
        nearest = self._nearest(distances)
        votes = self.weights[nearest % len(self.points)]
        if not self.weighted:
            return np.asarray(votes.sum(axis=1), np.float64)
        found = distances.take(nearest)
        lengths = (np.sqrt(found) if self.power == 2 else found).astype(np.int64)
        shares = (lengths[:, :1] << SHARE_BITS) // lengths.clip(min=1)
        shares[lengths == 0] = 1 << SHARE_BITS
        out: Floats = (((shares * votes).sum(axis=1) << SHARE_BITS) // shares.sum(axis=1)) * 1.0
        return out
