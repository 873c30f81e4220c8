"""Rounds the thresholds and leaves of trees."""

import numpy as np

from fixguard.blocks.base import Floats, Ints
from fixguard.blocks.trees import Tree
from fixguard_codegen.graph import Forest

# What a probability of one becomes. Both divide by small counts, so that tied votes stay tied.
LEAN_CERTAINTY = 120
CERTAINTY = 27720
LEAF_MAX = 2**14 - 1  # Leaves of either sign then fit in the negative half of a 16-bit link.


def whole_leaves(forest: Forest, lean: bool, wide: bool) -> tuple[Ints, float]:
    """A value for every node of every tree in turn, and what one step is worth."""
    parts = [np.where(tree.below < 0, tree.value, 0.0) for tree in forest.trees]
    real = np.concatenate(parts)
    if forest.probabilities:
        one = LEAN_CERTAINTY if lean else CERTAINTY
        steps = (real - 0.5) * one
        # No leaf is rounded onto the fence.
        sided = np.sign(steps) * np.maximum(np.rint(np.abs(steps)), 1)
        return sided.astype(np.int64) + one // 2, 1 / one
    step = sum(float(np.abs(part).max()) for part in parts) / 2**29
    if not wide:
        step = max(step, float(np.abs(real).max()) / LEAF_MAX)
    return np.rint(real / (step or 1.0)).astype(np.int64), step or 1.0


def whole_thresholds(positions: Floats, ranks: Ints, sample: Ints, bits: int) -> Ints:
    """The nearest thresholds whose lowest `bits` are all ones.

    The estimator sends `ranks` of the sample rows below each, and so should we: where many rows
    share a value at a threshold, only that tells which way its own rounding takes them.
    """
    cells = np.sort(sample) >> bits
    nearest = np.floor((positions + 0.5) / 2**bits - 0.5).astype(np.int64)
    padded = np.concatenate([[-(2**40)], cells, [2**40]])
    last_below, first_above = padded[ranks], padded[ranks + 1]
    parted = np.minimum(np.maximum(nearest, last_below), first_above - 1)
    start, end = (np.searchsorted(cells, last_below, side) for side in ("left", "right"))
    majority = last_below - (ranks - start < end - ranks)
    chosen: Ints = np.where(last_below < first_above, parted, majority)
    return ((chosen + 1) << bits) - 1


def nested(forest: Forest, features: Ints, values: Ints) -> list[Tree]:
    """Leaves out each split whose two sides have become the same leaf."""
    trees, start = [], 0
    for real in forest.trees:
        end = start + len(real.below)
        nodes: list[Tree] = values[start:end].tolist()
        splits = np.flatnonzero(real.below >= 0)[::-1]
        columns = splits, features[start + splits], values[start + splits]
        for index, feature, threshold, first, second in zip(
            *(part.tolist() for part in (*columns, real.below[splits], real.above[splits])),
            strict=True,
        ):
            below, above = nodes[first], nodes[second]
            same = isinstance(below, int) and below == above
            nodes[index] = below if same else (feature, threshold, below, above)
        trees.append(nodes[0])
        start = end
    return trees
