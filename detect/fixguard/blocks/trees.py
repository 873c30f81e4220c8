"""A sum of decision trees: single trees, forests, bagging and boosting."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fixguard.blocks.base import INT16_MAX, Block, Floats, Ints, Ranges, need

# A leaf, or (feature, threshold, the tree up to the threshold, the tree above it).
Tree: TypeAlias = "int | tuple[int, int, Tree, Tree]"
LEAF = -1
MAX_DEPTH = 256
FEW_SAMPLES = 8  # Up to here, numpy's cost per call outweighs its speed.


@dataclass(frozen=True, eq=False)
class Trees(Block):
    """Nodes in preorder, tree after tree. `values` holds a split's threshold, or a leaf's value."""

    features: Ints  # An index into `reads`, or LEAF.
    values: Ints

    @staticmethod
    def of(reads: Ints, trees: Iterable[Tree]) -> "Trees":
        nodes, waiting = [], [*trees][::-1]
        while waiting:
            node = waiting.pop()
            if isinstance(node, int):
                nodes.append((LEAF, node))
            else:
                nodes.append(node[:2])
                waiting += node[3], node[2]
        return Trees(reads, *np.array(nodes).T)

    @cached_property
    def _parsed(self) -> list[tuple[Tree, int]]:
        stack: list[tuple[Tree, int]] = []
        nodes = zip(self.features[::-1].tolist(), self.values[::-1].tolist(), strict=True)
        for feature, value in nodes:
            if feature == LEAF:
                stack.append((value, 0))
                continue
            need(len(stack) > 1, "a tree is cut short")
            (below, a), (above, b) = stack.pop(), stack.pop()
            need(max(a, b) < MAX_DEPTH, f"a tree is more than {MAX_DEPTH} levels deep")
            stack.append(((feature, value, below, above), max(a, b) + 1))
        return stack[::-1]

    @cached_property
    def trees(self) -> list[Tree]:
        return [tree for tree, _ in self._parsed]

    @cached_property
    def depths(self) -> list[int]:
        return [depth for _, depth in self._parsed]

    @cached_property
    def _owed(self) -> Ints:
        """Splits less leaves before each node. Every finished subtree lowers it by one."""
        return np.append(0, np.cumsum(np.where(self.features == LEAF, -1, 1)))

    @cached_property
    def _roots(self) -> Ints:
        return np.unique(-np.minimum.accumulate(self._owed[:-1]), return_index=True)[1]

    @cached_property
    def leaf_ranges(self) -> Ranges:
        """One for each tree."""
        leaves = self.features == LEAF
        starts = (np.cumsum(leaves) - leaves)[self._roots]
        values = self.values[leaves]
        return Ranges(np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts))

    def ranges(self, read: Ranges) -> Ranges:
        need(
            self.features.ndim == 1
            and self.features.shape == self.values.shape
            and LEAF <= self.features.min() <= self.features.max() < len(self.reads)
            and self.trees,
            "the trees' nodes do not fit together",
        )
        need(self.leaf_ranges.reach.sum() <= 2**30, "a sum of trees could overflow")
        return Ranges.of(self.leaf_ranges.low.sum(), self.leaf_ranges.high.sum())

    def run(self, x: Floats) -> Floats:
        samples = x.shape[1]
        if samples <= FEW_SAMPLES:
            return np.array([[self._walk(sample) for sample in x.T.tolist()]], np.float64)
        small = max(-x.min(), x.max()) <= INT16_MAX
        whole = x.astype(np.int16 if small else np.int32, order="C")
        total = np.zeros(samples, np.int32)
        # Nanoseconds, roughly: testing a split on every sample is SIMD, and a descent all gathers.
        splits_per_level = (6000 + 6 * samples) / (2500 + samples / 10)
        sizes = np.diff(self._roots, append=len(self.values)) // 2
        for root, splits, depth in zip(self._roots.tolist(), sizes, self.depths, strict=True):
            whole_tree = splits <= min(255, depth * splits_per_level)
            levels = depth if whole_tree else int(splits_per_level).bit_length()
            reached: list[int] = []
            which = self._sift(root, levels, whole, reached)
            if levels >= depth:
                total += self._links[1].take(reached).take(which)
            else:
                total += self._descend(np.take(reached, which), whole)
        return total[None] * 1.0

    def _sift(self, node: int, levels: int, x: NDArray[Any], reached: list[int]) -> Any:
        """Tests the top levels' every split on every sample. Returns places in `reached`."""
        feature = self.features.item(node)
        if feature == LEAF or not levels:
            reached.append(node)
            return len(reached) - 1
        below = self._sift(node + 1, levels - 1, x, reached)
        above = self._sift(self._links[2].item(2 * node + 1), levels - 1, x, reached)
        out = (x[feature] > self.values.item(node)).view(np.uint8)
        if type(above) is type(below) is int:
            out += below
            return out
        out *= above  # Places rise from below to above, so the greater is the one to keep.
        return np.maximum(out, below, out=out)

    def _walk(self, sample: list[float]) -> int:
        total = 0
        node: Any
        for node in self.trees:
            while type(node) is tuple:
                node = node[3] if sample[node[0]] > node[1] else node[2]
            total += node
        return total

    @cached_property
    def _links(self) -> tuple[Ints, NDArray[np.int32], Ints]:
        """Feature, threshold, and both children side by side. A leaf leads to itself."""
        own, leaves = np.arange(len(self.values)), self.features == LEAF
        # The second child is the next node that is owed as much as its parent.
        order = np.argsort(self._owed[:-1], kind="stable")
        second = own.copy()
        second[order[:-1]] = order[1:]
        children = np.where(leaves, own, [own + 1, second]).T.ravel()
        return self.features.clip(min=0), self.values.astype(np.int32), children

    def _descend(self, node: Ints, x: NDArray[Any]) -> NDArray[np.int32]:
        features, values, children = self._links
        samples = x.shape[1]
        out = np.empty(samples, np.int32)
        sample = np.arange(samples)
        while len(sample):
            for _ in range(4):
                at = features.take(node) * samples
                at += sample
                above = x.take(at) > values.take(node)
                node += node
                node += above
                node = children.take(node)
            out[sample] = values.take(node)
            going = np.flatnonzero(self.features.take(node) != LEAF)
            sample, node = sample.take(going), node.take(going)
        return out
