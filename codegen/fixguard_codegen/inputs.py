"""Chooses how each raw column becomes an int16, from its values and from how the model uses it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from fixguard.blocks.base import INT16_MAX, Floats
from fixguard.features import FEATURE_IDS
from fixguard.model import KNOT_COUNT, MAX_SHIFT, Input, Model
from fixguard_codegen.graph import Cloud, Forest, View

# Unseen rows stray beyond the calibrated range, so it is widened by this share at each end.
HEADROOM = 0.5
KNOT_HEADROOM = 8.0  # A heavy tail strays further, and knots make that cheap.


@dataclass
class Column:
    name: str
    sample: Floats  # Includes the least and the greatest of all rows.
    feature: int | None
    optional: bool
    smooth: bool = False  # Its value matters, not just its side of some thresholds.
    marks: list[Floats] = field(default_factory=list)  # Thresholds, and stored points.

    def _needed(self) -> Floats:
        marks: Floats = np.concatenate([*self.marks, self.sample if self.smooth else []])
        return marks[np.isfinite(marks)]

    def to_input(self, *, knots: bool) -> Input:
        needed = self._needed()
        if not len(needed):
            needed = self.sample[:1]
        low, high = float(needed.min()), float(needed.max())
        if self.feature is not None:
            return self._core_feature(low, high)
        if low == high and not self.marks:
            return Input(self.name, low, low, low, 0)
        span = high - low or float(np.ptp(self.sample)) or abs(low) or 1.0
        # Beyond the outermost thresholds nothing changes, so trees need next to no headroom.
        reach = span * (0.5 + (HEADROOM if self.smooth else 0.005))
        whole = bool((self.sample == np.rint(self.sample)).all())
        if whole and span / 2 + 1 < INT16_MAX:
            reach = min(reach + 1, INT16_MAX)  # Every whole number keeps a step of its own.
        elif knots and (spread := self._knots(needed, low - span / 64, high + span / 64)):
            return Input(self.name, spread[0], spread[-1], spread[0], 0, knots=spread)
        middle = (low + high) / 2
        # Finer steps than float64 resolves at this distance from zero would not be exact.
        shift = min(_shift(max(reach, abs(middle) * 2.0**-35)), MAX_SHIFT)
        step = 2.0 ** -max(shift, -MAX_SHIFT)
        centre = round(middle / step) * step
        return Input(self.name, centre - INT16_MAX * step, centre + INT16_MAX * step, centre, shift)

    def _core_feature(self, least: float, most: float) -> Input:
        """Loses nothing, and has no headroom: the detector is not to extrapolate."""
        low = math.floor(least) if self.marks else round(least)
        high = math.floor(most) + 1 if self.marks else round(most)
        low, high = (max(-INT16_MAX, min(end, INT16_MAX)) for end in (low, high))
        centre = (low + high) // 2
        shift = min(_shift(high - centre), 15) if high > low else 0
        return Input(self.name, low, high, centre, shift, self.feature, self.optional)

    def _knots(self, needed: Floats, low: float, high: float) -> tuple[float, ...]:
        """Most lie at quantiles, and the rest at even ratios, so that the tails get some too."""
        if self.smooth:
            low, high = low - (high - low) * KNOT_HEADROOM, high + (high - low) * KNOT_HEADROOM
        values = np.unique(np.concatenate([needed, self.sample.clip(low, high), [low, high]]))
        middle = float(np.median(values))
        width = float(np.quantile(np.abs(values - middle)[values != middle], 0.25))
        stretched = np.arcsinh((values - middle) / width)
        rank = np.linspace(0, 0.6, len(values)) + 0.4 * (stretched - stretched[0]) / np.ptp(
            stretched
        )
        knots = middle + width * np.sinh(np.interp(np.linspace(0, 1, KNOT_COUNT), rank, stretched))
        return tuple(knots.tolist()) if (np.diff(knots) > 0).all() else ()


def _shift(reach: float) -> int:
    return math.floor(math.log2(INT16_MAX / reach))


def made_up_rows(model: Model, count: int = 2000) -> Floats:
    """For when no real ones are at hand: bell-shaped over each input's calibrated range."""
    bell = np.random.default_rng(0).normal(0, 1 / 3, (len(model.inputs), count)).clip(-1, 1)
    columns = []
    for item, shares in zip(model.inputs, bell, strict=True):
        knots = item.knots or (item.low, item.high)
        used = 1 if item.feature is not None else 1 / (1 + 2 * HEADROOM)
        columns.append(np.interp(shares * used, np.linspace(-1, 1, len(knots)), knots))
    return np.array(columns).T


def survey(
    margin: View, sample: Floats, names: Sequence[str], core: bool, optional: Collection[str]
) -> list[Column]:
    """`core` says that the names are those of the core's features."""
    columns = [
        Column(name, values, FEATURE_IDS[name] if core else None, name in optional)
        for name, values in zip(names, sample.T, strict=True)
    ]

    def blend(view: View) -> None:
        for node, index in view.used():
            if node is None:
                columns[index].smooth = True

    def mark(view: View, column: int, values: Floats) -> bool:
        sole = view.sole(column)
        if sole and sole[0][0] is None:
            columns[sole[0][1]].marks.append((values - view.offset[column]) / sole[1])
        return sole is not None

    blend(margin)
    for node in margin.nodes():
        if isinstance(node, Forest):
            for column, _, thresholds in node.splits():
                if not mark(node.view, column, thresholds):
                    blend(node.view.pick([column]))
            continue
        blend(node.view)
        if isinstance(node, Cloud):
            for column, values in enumerate(node.points.T):
                if values.min() < values.max():
                    mark(node.view, column, np.array([values.min(), values.max()]))
    return columns
