"""A classifier as data: integer parameters that Python and the generated C evaluate alike."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fixguard.blocks import Block, Trees
from fixguard.blocks.base import INT16_MAX, INT32_MAX, Floats, Ints, Ranges, need
from fixguard.errors import FixguardError
from fixguard.features import ABSENT, FEATURE_COUNT
from fixguard.verdict import CHECK_IDS

MAX_INPUTS = 1024
MAX_VALUES = 2**16
MAX_BLOCKS = 4096
MAX_MEMBERS = 16
MAX_SHIFT = 200
KNOT_SHIFT = 10  # Knots lie 2**10 steps apart on the int16 scale.
KNOT_COUNT = 2 ** (16 - KNOT_SHIFT) + 1
LIMIT_FACTORS = (0.25, 4.0)
# Values at a time: few enough for the cache, but trees make so many calls that they want more.
CHUNK_VALUES, TREE_CHUNK_VALUES = 2**17, 2**20

WindowScorer = Callable[[Sequence[int]], int | None]


@dataclass(frozen=True)
class Input:
    """How one raw value becomes an int16: held within low..high, less `centre`, times 2**shift.

    A heavy-tailed one has `knots` instead: the raw values at even steps from -32768 to 32768.
    """

    name: str
    low: float
    high: float
    centre: float
    shift: int
    feature: int | None = None  # The core's id, if it is one of the core's features.
    optional: bool = False  # A feature that counts as `low` when it is absent.
    knots: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        need(
            isinstance(self.name, str) and type(self.shift) is int and type(self.optional) is bool,
            "an input needs a name and a whole shift",
        )
        need(
            -np.inf < self.low <= self.centre <= self.high < np.inf
            and abs(self.shift) <= MAX_SHIFT,
            f"input {self.name} has an impossible range",
        )
        object.__setattr__(self, "knots", tuple(self.knots))
        if self.knots:
            need(
                len(self.knots) == KNOT_COUNT
                and (self.knots[0], self.knots[-1], self.feature) == (self.low, self.high, None)
                and all(a < b for a, b in pairwise(self.knots)),
                f"input {self.name} has impossible knots",
            )
            return
        reach = max(self.high - self.centre, self.centre - self.low)
        need(reach * 2.0**self.shift <= INT16_MAX, f"input {self.name} does not fit 16 bits")
        if self.feature is None:
            return
        need(
            type(self.feature) is int and 0 <= self.feature < FEATURE_COUNT,
            f"feature {self.name} is unknown to this release of fixguard",
        )
        bounds = (self.low, self.centre, self.high)
        need(
            0 <= self.shift < 16 and all(type(v) is int and abs(v) <= INT16_MAX for v in bounds),
            f"feature {self.name} needs whole 16-bit limits",
        )

    def position(self, raw: Floats) -> Floats:
        """On the int16 scale, before rounding."""
        held = raw.clip(self.low, self.high)
        if not self.knots:
            held -= self.centre
            held *= 2.0**self.shift
            return held
        knots = np.array(self.knots)
        index = np.searchsorted(knots[1:-1], held, "right")
        share = (held - knots[index]) / np.diff(knots)[index]
        at: Floats = share * 2**KNOT_SHIFT + (index * 2**KNOT_SHIFT - 2**15)
        return at.clip(max=INT16_MAX)


def read_rows(rows: Any, names: Sequence[str]) -> NDArray[Any]:
    """A data frame that has all the names is read by name, and anything else by position."""
    columns = [*getattr(rows, "columns", ())]
    if columns != [*names] and len(set(names)) == len(names) and set(names) <= set(columns):
        rows = rows[[*names]]
    try:
        values = np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows)
        if values.dtype.kind not in "iuf":
            values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise FixguardError(f"the rows must hold only numbers: {error}") from error
    if values.ndim != 2 or values.shape[1] != len(names):
        raise FixguardError(f"expected rows of {len(names)} values, not shape {values.shape}")
    return values


@dataclass(frozen=True)
class Model:
    """The score is the last block's last output plus `offset`. No int16 input can overflow it.

    A positive score is the positive class: for the detector, an attack.
    """

    inputs: tuple[Input, ...]
    blocks: tuple[Block, ...]
    offset: int = 0
    unit: float | None = None  # A step of score in the estimator's own terms, where known.
    provenance: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)  # Factors on motion checks' limits.
    fallback: "Model | None" = None  # Judges the windows that lack one of this model's inputs.

    def __post_init__(self) -> None:
        need(0 < len(self.inputs) <= MAX_INPUTS, f"a model needs 1 to {MAX_INPUTS} inputs")
        need(0 < len(self.blocks) <= MAX_BLOCKS, f"a model needs 1 to {MAX_BLOCKS} blocks")
        need(
            type(self.offset) is int
            and max(map(abs, (*self.score_range, self.offset))) <= INT32_MAX,
            "the score could overflow 32 bits",
        )
        need(self.unit is None or 0 < self.unit < np.inf, "the score's unit must be positive")
        least, most = LIMIT_FACTORS
        for name, factor in self.limits.items():
            need(name in CHECK_IDS, f"check {name!r} is unknown to this release of fixguard")
            need(least <= factor <= most, f"the factor on {name} must be {least} to {most}")
        if self.fallback:
            need(
                len(self.members) <= MAX_MEMBERS and self.features and self.fallback.features,
                f"only models of the detector's features combine, at most {MAX_MEMBERS} of them",
            )

    @cached_property
    def ranges(self) -> list[Ranges]:
        """Of the inputs, then of each block's outputs."""
        count = len(self.inputs)
        known = Ranges.of([-INT16_MAX - 1] * count, [INT16_MAX] * count)
        found = [known]
        for block in self.blocks:
            need(
                0 <= block.reads.min() <= block.reads.max() < len(known.low),
                "a block reads a value that does not precede it",
            )
            found.append(block.ranges(known.at(block.reads)))
            known = known.joined(found[-1])
            need(len(known.low) <= MAX_VALUES, f"a model has at most {MAX_VALUES} values")
        return found

    @property
    def score_range(self) -> tuple[int, int]:
        last = self.ranges[-1]
        return int(last.low[-1]) + self.offset, int(last.high[-1]) + self.offset

    @cached_property
    def members(self) -> tuple["Model", ...]:
        """The models that `combine` was given, or else this one."""
        return (replace(self, fallback=None), *self.fallback.members) if self.fallback else (self,)

    @property
    def features(self) -> list[int] | None:
        """The core's ids of the inputs, if all of them are its features."""
        ids = [i.feature for i in self.inputs if i.feature is not None]
        return ids if len(ids) == len(self.inputs) else None

    def with_threshold(self, threshold: int) -> "Model":
        """Scores less `threshold`. One beyond every possible score is drawn in to just that far."""
        self._need_single()
        low, high = self.score_range
        try:
            return replace(self, offset=self.offset - min(max(int(threshold), low - 1), high))
        except ValueError as error:
            raise FixguardError(f"with a threshold of {threshold}, {error}") from error

    def quantize(self, rows: ArrayLike) -> NDArray[np.int16]:
        parts = [part.T.astype(np.int16, order="C") for part in self._quantized(rows)]
        return np.concatenate(parts)

    def scores(self, rows: ArrayLike) -> NDArray[np.int32]:
        return np.concatenate([self._run(part) for part in self._quantized(rows)])

    def predict(self, rows: ArrayLike) -> Ints:
        """1 for the estimator's second class, else 0."""
        return (self.scores(rows) > 0).astype(np.int64)

    def quantized_scores(self, x: NDArray[np.int16]) -> NDArray[np.int32]:
        """What the C's `score` returns for these rows, which may hold any int16."""
        self._need_single()
        return np.concatenate(
            [self._run(part.astype(np.float64, order="C")) for part in self._chunks(x)]
        )

    def window_scorer(self) -> WindowScorer:
        """Scores one window of the core's features; None if each member lacks one it needs."""
        if self.features is None:
            raise FixguardError("this model was not trained on the detector's features")
        fallback = self.fallback.window_scorer() if self.fallback else None
        steps = [
            (number, i.optional, int(i.low), int(i.high), int(i.centre), i.shift)
            for number, i in zip(self.features, self.inputs, strict=True)
        ]

        def score(window: Sequence[int]) -> int | None:
            x = []
            for number, optional, low, high, centre, shift in steps:
                value = window[number]
                if value < low:
                    if value == ABSENT and not optional:
                        return fallback(window) if fallback else None
                    value = low
                x.append(((value if value < high else high) - centre) << shift)
            last = self.outputs(np.array(x, np.float64)[:, None])[-1].item(-1)
            return None if math.isnan(last) else int(last) + self.offset  # TFLite can give NaN.

        return score

    def _need_single(self) -> None:
        if self.fallback:
            raise FixguardError("this model is a combination: ask one of its members")

    def _chunks(self, values: NDArray[Any]) -> Iterator[NDArray[Any]]:
        """Views, with samples as columns."""
        room = TREE_CHUNK_VALUES if Trees in map(type, self.blocks) else CHUNK_VALUES
        step = max(16, room // sum(len(part.low) for part in self.ranges))
        for start in range(0, len(values) or 1, step):
            yield values[start : start + step].T

    @cached_property
    def _scales(self) -> Floats:
        """What `Input.position` does without knots, as columns for all inputs at once."""
        return np.array([(i.low, i.high, i.centre, 2.0**i.shift) for i in self.inputs]).T[..., None]

    def _quantized(self, rows: ArrayLike) -> Iterator[Floats]:
        self._need_single()
        low, high, centre, factor = self._scales
        for raw in self._chunks(read_rows(rows, [item.name for item in self.inputs])):
            part = raw.clip(low, high, dtype=np.float64, order="C")  # One pass copies it too.
            knotted = {
                i: item.position(part[i]) for i, item in enumerate(self.inputs) if item.knots
            }
            part -= centre
            part *= factor
            for index, positions in knotted.items():
                part[index] = positions
            np.rint(part, out=part)
            if np.isnan(part.sum()):
                name = self.inputs[np.isnan(part).any(axis=1).argmax()].name
                raise FixguardError(f"the rows hold NaN in {name}")
            yield part

    @cached_property
    def sources(self) -> list[tuple[int, slice] | None]:
        """For each block that reads one run of one entry of `ranges`, which entry and what run."""
        starts = np.cumsum([0, *(len(part.low) for part in self.ranges)])
        found: list[tuple[int, slice] | None] = []
        for block in self.blocks:
            entry = int(np.searchsorted(starts, block.reads[0], "right")) - 1
            first = int(block.reads[0] - starts[entry])
            run = (np.diff(block.reads) == 1).all() and block.reads[-1] < starts[entry + 1]
            found.append((entry, slice(first, first + len(block.reads))) if run else None)
        return found

    def outputs(self, x: Floats) -> list[Floats]:
        """The quantised inputs, then each block's outputs. A column is a sample."""
        values = [x]
        for block, source in zip(self.blocks, self.sources, strict=True):
            read = values[source[0]][source[1]] if source else np.vstack(values)[block.reads]
            values.append(block.run(read))
        return values

    def _run(self, x: Floats) -> NDArray[np.int32]:
        last: Floats = self.outputs(x)[-1][-1] + self.offset if x.size else x[0]
        return last.astype(np.int32)


def combine(models: Sequence[Model]) -> Model:
    """One model in which the first whose required features are present judges each window.

    It has the first one's provenance and limits.
    """
    *earlier, combined = (member for model in models for member in model.members)
    try:
        for member in reversed(earlier):
            combined = replace(member, fallback=combined)
    except ValueError as error:
        raise FixguardError(str(error)) from error
    return combined
