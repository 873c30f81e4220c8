"""An estimator in real numbers, as a few kinds of node joined by affine views.

Scaling, column selection and linear models only change a view, so they cost nothing of their own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fixguard.blocks.base import Floats, Ints

# One output of a node, or, with no node, one of the model's inputs.
Signal = tuple["Node | None", int]


@dataclass(frozen=True, eq=False)
class View:
    """Columns, each `matrix[column] . signals + offset[column]`."""

    signals: tuple[Signal, ...]
    matrix: Floats
    offset: Floats

    @staticmethod
    def of(node: "Node | None", count: int = 1) -> "View":
        return View(tuple((node, i) for i in range(count)), np.eye(count), np.zeros(count))

    @staticmethod
    def constant(value: float) -> "View":
        return View((), np.zeros((1, 0)), np.array([value], np.float64))

    @staticmethod
    def joined(views: Sequence["View"]) -> "View":
        signals = tuple(dict.fromkeys(signal for view in views for signal in view.signals))
        places = {signal: place for place, signal in enumerate(signals)}
        parts = [np.zeros((len(view), len(signals))) for view in views]
        for part, view in zip(parts, views, strict=True):
            part[:, [places[signal] for signal in view.signals]] = view.matrix
        return View(signals, np.vstack(parts), np.concatenate([view.offset for view in views]))

    def __len__(self) -> int:
        return len(self.offset)

    def pick(self, columns: Any) -> "View":
        return View(self.signals, self.matrix[columns], self.offset[columns])

    def scaled(self, factor: ArrayLike = 1.0, plus: ArrayLike = 0.0) -> "View":
        times = np.asarray(factor, np.float64)
        offset = self.offset * times + np.asarray(plus, np.float64)
        return View(self.signals, self.matrix * times.reshape(-1, 1), offset)

    def mixed(self, weights: ArrayLike, plus: ArrayLike = 0.0) -> "View":
        """`weights` has a row for each new column."""
        rows = np.atleast_2d(np.asarray(weights, np.float64))
        return View(self.signals, rows @ self.matrix, rows @ self.offset).scaled(plus=plus)

    def through(self, function: "Function") -> "View":
        return View.of(Activation(self, function), len(self))

    def sole(self, column: int) -> tuple[Signal, float] | None:
        """The signal and its factor, if the column depends on just one and rises with it."""
        used = np.flatnonzero(self.matrix[column])
        if len(used) != 1 or self.matrix[column, used[0]] < 0:
            return None
        return self.signals[used[0]], float(self.matrix[column, used[0]])

    def used(self) -> list[Signal]:
        return [self.signals[place] for place in np.flatnonzero(self.matrix.any(axis=0))]

    def nodes(self) -> Iterator["Node"]:
        """All that it depends on, each once."""
        seen, waiting = set(), [self]
        while waiting:
            for node, _ in waiting.pop().used():
                if node and node not in seen:
                    seen.add(node)
                    waiting.append(node.view)
                    yield node


@dataclass(frozen=True, eq=False)
class Node:
    view: View

    @property
    def size(self) -> int:
        """Roughly how many numbers it will store."""
        return int(np.count_nonzero(self.view.matrix))


# `libsvm` is its approximation of the logistic. `clip` holds a value within 0..1, and `step` is 1
# for a positive value and otherwise 0.
Function = Literal["relu", "logistic", "libsvm", "clip", "step"]


@dataclass(frozen=True, eq=False)
class Activation(Node):
    function: Function


@dataclass(frozen=True, eq=False)
class Lookup(Node):
    """`table[column]`, of one column that is a sum of whole numbers."""

    table: Ints


class RealTree(NamedTuple):
    """One entry for each node. Children follow their parent; a leaf's `below` is negative."""

    column: Ints
    threshold: Floats
    below: Ints
    above: Ints
    value: Floats


@dataclass(frozen=True, eq=False)
class Forest(Node):
    """The sum of the trees' leaves."""

    trees: list[RealTree]
    probabilities: bool  # Leaves are within 0..1, and their side of one half matters.
    seen: Floats  # The sample rows as the trees receive them, rounding and all.

    @property
    def size(self) -> int:
        return sum(len(tree.below) for tree in self.trees)

    def splits(self) -> Iterator[tuple[int, Ints, Floats]]:
        """Each column that is tested, its nodes counted through all trees, and their thresholds."""
        columns = np.concatenate([np.where(t.below < 0, -1, t.column) for t in self.trees])
        thresholds = np.concatenate([tree.threshold for tree in self.trees])
        for column in np.unique(columns[columns >= 0]).tolist():
            nodes = np.flatnonzero(columns == column)
            yield column, nodes, thresholds[nodes]


@dataclass(frozen=True, eq=False)
class Quadratic(Node):
    """The squares of the first half of the columns, less those of the second."""


@dataclass(frozen=True, eq=False)
class Cloud(Node):
    points: Floats
    weights: Floats

    @property
    def size(self) -> int:
        return self.points.size


@dataclass(frozen=True, eq=False)
class Radial(Cloud):
    """The sum of weight * exp(-squared distance)."""


@dataclass(frozen=True, eq=False)
class Nearest(Cloud):
    """The mean weight, 0 or 1, of the nearest points."""

    count: int
    power: int
    weighted: bool
