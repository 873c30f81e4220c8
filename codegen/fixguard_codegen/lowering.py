"""Turns a graph of real numbers into integer blocks, at a given precision."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from fixguard.blocks import Block, Curve, Dense, Kernel, Neighbours, Squares, Trees
from fixguard.blocks.base import EXACT_MAX, INT16_MAX, INT32_MAX, WIDE_MAX, Floats, Ints, Ranges
from fixguard.blocks.distances import SHARE_BITS
from fixguard.model import KNOT_SHIFT, Input, Model
from fixguard_codegen import graph
from fixguard_codegen.graph import Signal, View
from fixguard_codegen.quirks import libsvm_probability
from fixguard_codegen.tree_lowering import nested, whole_leaves, whole_thresholds

SCORE_MAX = 2**30 - 2**20  # Half of int32's range, so that any threshold can be taken off.
HEADROOM = 16  # Over the sample rows: enough for a hidden layer whose inputs all saturate.
PACKED_FEATURE_BITS = 5  # A threshold gives up no more than this to share a word with its feature.


class Precision(NamedTuple):
    name: str
    lean: bool = False  # Short thresholds and leaves, and distances within 32 bits.
    wide: bool = False  # 32-bit values and weights, with 64-bit sums.
    knots: bool = False


PRECISIONS = (
    Precision("lean", lean=True),
    Precision("16-bit"),
    Precision("32-bit", wide=True),
    Precision("32-bit with knots", wide=True, knots=True),
)


class Value(NamedTuple):
    """The model's value of this number stands for `value * step + zero`."""

    number: int
    step: float
    zero: float = 0.0

    def position(self, real: Floats) -> Floats:
        return (real - self.zero) / self.step


class Affine(NamedTuple):
    """A view's columns as real weights on the model's values."""

    reads: Ints
    weights: Floats
    offset: Floats


def _whole(values: Floats) -> Ints:
    return np.rint(values).astype(np.int64)


def _over(top: float, bottom: Floats) -> Floats:
    ratio: Floats = top / bottom.clip(min=1e-150)
    return ratio


class Lowering:
    """Adds blocks on demand, and runs each on the sample rows to learn the next one's scale."""

    def __init__(self, inputs: Sequence[Input], sample: Floats, precision: Precision) -> None:
        self._inputs, self._precision = tuple(inputs), precision
        self._top = 2**29 - 1 if precision.wide else INT16_MAX
        self._blocks: list[Block] = []
        self._starts = [0, len(inputs)]
        self._ranges = Ranges.of([-INT16_MAX - 1] * len(inputs), [INT16_MAX] * len(inputs))
        self._samples = [np.rint(i.position(raw)) for i, raw in zip(inputs, sample.T, strict=True)]
        self._values: dict[Signal, Value] = {}

    def model(self, margin: View) -> Model:
        _, step, threshold = self._sign(margin)
        return Model(self._inputs, tuple(self._blocks), -threshold, step)

    def _add(self, block: Block) -> range:
        self._ranges = self._ranges.joined(block.ranges(self._ranges.at(block.reads)))
        self._blocks.append(block)
        self._starts.append(len(self._ranges.low))
        return range(*self._starts[-2:])

    def _sample(self, numbers: Ints) -> Floats:
        while len(self._samples) <= numbers.max():
            block = self._blocks[self._starts.index(len(self._samples)) - 1]
            self._samples += [*block.run(self._sample(block.reads))]
        return np.array([self._samples[number] for number in numbers])

    def _value(self, signal: Signal) -> Value:
        if signal not in self._values:
            node, index = signal
            if node is None:
                self._values[signal] = self._input(index)
            else:
                self._values |= {(node, i): value for i, value in enumerate(self._node(node))}
        return self._values[signal]

    def _input(self, index: int) -> Value:
        item = self._inputs[index]
        if not item.knots:
            return Value(index, 2.0**-item.shift * (item.low < item.high), item.centre)
        knots = np.array(item.knots)
        middle = knots[len(knots) // 2]
        step = np.abs(knots - middle).max() / SCORE_MAX
        curve = Curve(np.array([index]), _whole((knots - middle) / step), -(2**15), KNOT_SHIFT)
        return Value(self._add(curve)[0], step, middle)

    def _run_of(self, numbers: Ints) -> Ints:
        """Reading a whole array in place beats gathering most of it."""
        entry = int(np.searchsorted(self._starts, numbers.min(), "right"))
        start, end = self._starts[entry - 1 : entry + 1]
        most = numbers.max() < end and 2 * len(numbers) > end - start
        return np.arange(start, end) if most else numbers

    def _evened(self, values: list[Value]) -> list[Value]:
        """Beside a value of 30 bits, a vote would take all the bits of the weights. So it grows."""
        reach = self._ranges.reach
        short = [value for value in values if value.step and reach[value.number] <= 2**15]
        if not short or all(reach[value.number] < 2**22 for value in values):
            return values
        reads = np.array([value.number for value in short])
        factors = 2 ** (24 - np.log2(reach[reads] + 1).astype(np.int64))
        numbers = self._add(Dense(reads, factors, np.zeros_like(reads)))
        grown = {
            value: Value(number, value.step / factor, value.zero)
            for value, number, factor in zip(short, numbers, factors.tolist(), strict=True)
        }
        return [grown.get(value, value) for value in values]

    def _affine(self, view: View) -> Affine:
        used = np.flatnonzero(view.matrix.any(axis=0))
        values = self._evened([self._value(view.signals[place]) for place in used])
        live = [value.number for value in values if value.step]
        reads = self._run_of(np.unique(live or [0]))
        weights = np.zeros((len(view), len(reads)))
        for place, value in zip(used, values, strict=True):
            if value.step:
                weights[:, np.searchsorted(reads, value.number)] += (
                    view.matrix[:, place] * value.step
                )
        zeros = np.array([value.zero for value in values])
        return Affine(reads, weights, view.offset + view.matrix[:, used] @ zeros)

    def _worst(self, line: Affine) -> Floats:
        return np.abs(line.weights) @ self._ranges.at(line.reads).reach + np.abs(line.offset)

    def _observed(self, line: Affine) -> Floats:
        return line.weights @ self._sample(line.reads) + line.offset[:, None]

    def _room(self, line: Affine, weight_max: int, sum_max: int) -> Floats:
        """By how much each row can be multiplied, leaving room to round every weight up."""
        rounding = self._ranges.at(line.reads).reach.sum() / 2 + sum_max / 2**12
        weights = _over(weight_max - 1, np.abs(line.weights).max(axis=1))
        return np.minimum(weights, _over(sum_max - rounding, self._worst(line)))

    def _narrow(self, line: Affine) -> bool:
        """Whether 16-bit weights and a 32-bit sum will do."""
        return not self._precision.wide and self._ranges.at(line.reads).reach.max() <= 2**15

    def _dense(self, line: Affine, scale: Floats, low: int, high: int) -> list[Value]:
        """Each column times its scale, or times less where that could overflow."""
        room = self._room(line, INT16_MAX, INT32_MAX) / scale
        if not self._narrow(line) or room.min() < 1:
            most = np.minimum(
                self._room(line, INT32_MAX, WIDE_MAX), _over(2**31 - 2, abs(line.offset))
            )
            scale = np.minimum(scale, most)
            room = self._room(line, INT32_MAX, WIDE_MAX) / scale
        shift = min(max(math.floor(math.log2(room.min())), 0), 31)
        weights = _whole(line.weights * scale[:, None] * 2.0**shift)
        bias = _whole(line.offset * scale + (0.5 if shift else 0))  # The shift rounds down.
        reads = line.reads
        if len(weights) > 1 and (np.count_nonzero(weights, axis=1) <= 1).all():
            places = np.abs(weights).argmax(axis=1)
            if len(places) == len(reads):
                places = np.where(weights.any(axis=1), places, np.arange(len(places)))
            reads, weights = reads[places], weights.sum(axis=1)
        numbers = self._add(Dense(reads, weights, bias, shift, low, high))
        return [Value(number, 1 / each) for number, each in zip(numbers, scale, strict=True)]

    def _fitted(self, view: View, low: int) -> list[Value]:
        """Each column at a scale that holds any input's result, unless that costs too many bits."""
        line = self._affine(view)
        reach = np.minimum(np.abs(self._observed(line)).max(axis=1) * HEADROOM, self._worst(line))
        # A column that the sample leaves at zero still gets a scale that its weights can bear.
        reach = np.maximum(reach, self._worst(line) / self._top)
        return self._dense(line, _over(self._top, reach), low, self._top)

    def _sign(self, margin: View) -> tuple[int, float, int]:
        """The latest value, its step, and the threshold above which the margin is positive."""
        line = self._affine(margin)
        sizes = np.abs(line.weights[line.weights != 0])
        step = float(sizes.min()) if len(sizes) else 1.0
        ratios = line.weights / step
        reach = float(np.abs(ratios[0]) @ self._ranges.at(line.reads).reach)
        if reach <= SCORE_MAX and np.abs(ratios - np.rint(ratios)).max() < 1e-9:
            # Votes add up exactly, so that a tie stays a tie.
            latest = line.reads.tolist() == [self._starts[-1] - 1] and self._blocks
            if not latest or ratios.item() != 1:
                self._add(Dense(line.reads, _whole(ratios), np.array([0])))
            threshold = np.clip(-line.offset[0] / step + 1e-9 * min(reach, 100), -reach - 1, reach)
            return self._starts[-1] - 1, step, math.floor(threshold)
        if self._narrow(line):
            scale = self._room(line, INT16_MAX, SCORE_MAX)
            block = Dense(line.reads, _whole(line.weights * scale), _whole(line.offset * scale))
            return self._add(block)[0], 1 / float(scale[0]), 0
        (value,) = self._dense(line, _over(SCORE_MAX, self._worst(line)), -INT32_MAX, INT32_MAX)
        return value.number, float(value.step), 0

    def _node(self, node: graph.Node) -> list[Value]:
        match node:
            case graph.Activation(view, "relu"):
                return self._fitted(view, 0)
            case graph.Activation(view, "clip"):
                return self._dense(self._affine(view), np.full(len(view), self._top), 0, self._top)
            case graph.Activation(view, "logistic"):
                return self._probabilities(view, expit, 16.0 if self._precision.wide else 12.0)
            case graph.Activation(view, "libsvm"):
                return self._probabilities(view, libsvm_probability, 8.0)
            case graph.Lookup(view, table):
                line = self._affine(view)
                index = self._add(Dense(line.reads, _whole(line.weights), _whole(line.offset)))
                size = int(self._ranges.high[index[0]]) + 2  # A curve never reaches its last entry.
                padded = np.pad(table, (0, max(size - len(table), 0)))
                return [Value(self._add(Curve(np.array(index), padded, 0, 0))[0], 1.0)]
            case graph.Activation(view, "step"):
                signs = [self._sign(view.pick([column])) for column in range(len(view))]
                reads, thresholds = (np.array([sign[i] for sign in signs]) for i in (0, 2))
                block = Dense(reads, np.ones_like(reads), -thresholds, 0, 0, 1)
                return [Value(number, 1.0) for number in self._add(block)]
            case graph.Forest():
                return [self._forest(node)]
            case graph.Quadratic(view):
                return [self._quadratic(view)]
            case graph.Radial():
                return [self._radial(node)]
            case graph.Nearest():
                return [self._nearest(node)]
        raise AssertionError(node)

    def _probabilities(self, view: View, of: Callable[[Floats], Floats], end: float) -> list[Value]:
        """By a table that spans -end..end in log-odds."""
        bits, shift = (24, 14) if self._precision.wide else (16, 8)
        half = 2 ** (bits - 1)
        odds = self._dense(self._affine(view), np.full(len(view), half / end), -half, half - 1)
        table = _whole(of(np.linspace(-end, end, 2 ** (bits - shift) + 1)) * (self._top - 1))
        curve = Curve(np.array([value.number for value in odds]), table, -half, shift)
        return [Value(number, 1 / (self._top - 1)) for number in self._add(curve)]

    def _quadratic(self, view: View) -> Value:
        line, half = self._affine(view), len(view) // 2
        seen = self._observed(line)
        nearer = np.minimum(*(np.linalg.norm(part, axis=0) for part in (seen[:half], seen[half:])))
        # Far beyond the nearer class, a distance no longer decides anything.
        reach = min(4 * np.abs(seen).max(), max(4 * nearer.max(), 256.0)) + 1
        top = min(self._top, math.isqrt(WIDE_MAX // len(view)))
        values = self._dense(line, np.full(len(view), top / reach), -top, top)
        square = (reach / top) ** 2
        shift = max(0, math.floor(math.log2(2.0**-12 / square)))
        limit = min(SCORE_MAX, (half * top**2 >> shift) + 1)
        block = Squares(np.array([value.number for value in values]), half, shift, limit)
        return Value(self._add(block)[0], square * 2**shift)

    def _placed(self, node: graph.Cloud, margin: float) -> tuple[Ints, Ints, float]:
        """Puts the values and the points on one grid, which ends `margin` beyond the points."""
        line = self._affine(node.view)
        low, high = node.points.min(axis=0), node.points.max(axis=0)
        middle, spread = (low + high) / 2, (high - low) / 2
        line = line._replace(offset=line.offset - middle)
        seen = np.abs(self._observed(line)).max(axis=1)
        wanted = np.maximum(spread, seen) * (4 if self._precision.wide else 1.5)
        reach = np.minimum(self._worst(line), np.minimum(wanted, spread + margin).max())
        gaps = (reach + spread).clip(min=1e-150)
        # Rounding the points, the weights and the bias can each lengthen a gap by a little.
        budget = INT32_MAX if self._precision.lean else EXACT_MAX
        scale = 0.98 * math.sqrt(budget / (gaps**2).sum())
        scale = min(scale, 0.98 * self._top / gaps.max())
        if self._precision.wide:
            scale = 2.0 ** math.floor(math.log2(scale))  # Whole numbers stay whole, and ties ties.
        top = math.ceil(reach.max() * scale)
        values = self._dense(line, np.full(len(middle), scale), -top, top)
        return np.array([v.number for v in values]), _whole((node.points - middle) * scale), scale

    def _radial(self, node: graph.Radial) -> Value:
        wide = self._precision.wide
        cutoff, entries, top = (20.0, 2048, 2**24) if wide else (12.0, 256, INT16_MAX)
        reads, points, scale = self._placed(node, math.sqrt(cutoff))
        gaps = self._ranges.at(reads).reach + np.abs(points).max(axis=0)
        end = min(cutoff * scale**2, float((gaps**2).sum())) + 1
        spacing = min(max(0, round(math.log2(end / entries))), 37)
        if self._precision.lean and spacing and top * 4**spacing / scale**2 > INT32_MAX:
            spacing -= 1  # Closer entries often let the interpolation stay within 32 bits.
        width = 2**spacing / scale**2
        # Chords lie above the curve; lowering them leaves no error on average.
        heights = np.exp(-width * np.arange(math.ceil(end / 2**spacing) + 1))
        table = _whole(heights * top / (1 + min(width, 1) ** 2 / 12))
        size = np.abs(node.weights).max() / (2**21 if wide else INT16_MAX)
        weights = _whole(node.weights / size)
        shift = max(0, math.ceil(math.log2(np.abs(weights).sum() * float(top) / SCORE_MAX)))
        block = Kernel(reads, points, weights, table, spacing, shift)
        return Value(self._add(block)[0], size / top * 2**shift)

    def _nearest(self, node: graph.Nearest) -> Value:
        reads, points, _ = self._placed(node, math.inf)
        votes = _whole(node.weights)
        block = Neighbours(reads, points, votes, node.count, node.power, int(node.weighted))
        return Value(self._add(block)[0], 1 / (2**SHARE_BITS if node.weighted else node.count))

    def _ordered(self, view: View, column: int) -> tuple[int, Callable[[Floats], Floats]] | None:
        """A value that rises with the column, and where the column's numbers lie on its scale."""
        if not (sole := view.sole(column)):
            return None
        (node, index), factor = sole

        def undone(real: Floats) -> Floats:
            plain: Floats = (real - view.offset[column]) / factor
            return plain

        if node is None:
            return index, lambda real: self._inputs[index].position(undone(real))
        if isinstance(node, graph.Activation) and node.function == "logistic":
            # Trees split probabilities very near 0 and 1, which only log-odds can tell apart.
            number, step, threshold = self._sign(node.view.pick([index]))
            return number, lambda real: logit(undone(real).clip(0, 1)) / step + threshold
        value = self._value((node, index))
        return value.number, lambda real: value.position(undone(real))

    def _forest(self, node: graph.Forest) -> Value:
        splits = [*node.splits()]
        found = {column: self._ordered(node.view, column) for column, _, _ in splits}
        tested = {column: pair for column, pair in found.items() if pair}
        if mixed := [column for column in found if column not in tested]:
            values = self._fitted(node.view.pick(mixed), -self._top)
            for column, value in zip(mixed, values, strict=True):
                tested[column] = value.number, value.position
        reads = self._run_of(np.unique([number for number, _ in tested.values()] or [0]))
        bits = (len(reads) - 1).bit_length()
        packed = (
            self._precision.lean and bits <= PACKED_FEATURE_BITS and reads[-1] < self._starts[1]
        )
        leaves, step = whole_leaves(node, self._precision.lean, self._precision.wide)
        features, values_ = np.zeros_like(leaves), leaves.copy()
        for column, nodes, thresholds in splits:
            number, position = tested[column]
            low, high = self._ranges.low[number], self._ranges.high[number]
            features[nodes] = np.searchsorted(reads, number)
            values_[nodes] = whole_thresholds(
                position(thresholds).clip(low - 1, high),
                np.searchsorted(np.sort(node.seen[:, column]), thresholds, "right"),
                _whole(self._sample(np.array([number]))[0]),
                bits if packed else 0,
            )
        return Value(self._add(Trees.of(reads, nested(node, features, values_)))[0], step)
