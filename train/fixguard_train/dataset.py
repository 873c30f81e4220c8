"""Labelled rows to learn from: windows of the core's own features, or a table's rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fixguard.errors import FixguardError
from fixguard.features import ABSENT, FEATURE_COUNT, FEATURE_IDS
from fixguard.manifest import Label, Row
from fixguard.parallel import Workers
from fixguard.scan import scan
from fixguard_train.audit import CLOCKS, Audit, audit, find_repeats, first_of
from fixguard_train.levels import LEVELS, Use
from fixguard_train.tables import Column, Table, canonical

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]

# The alarm needs two windows, so both must be attacks by the deadline.
LEAD_S = 2.0
# Counted alike, the long obvious end of an attack would drown the first seconds, which matter.
URGENCY_S = 5.0
RATIOS = (
    ("ec", "pc"),
    ("lc", "pc"),
    ("early", "prompt"),
    ("late", "prompt"),
    ("e", "p"),
    ("l", "p"),
)


@dataclass(frozen=True)
class Take:
    """The windows of one recording. Takes of one `source` are never parted by a split."""

    row: Row
    t_s: Column
    features: NDArray[np.int16]
    source: Path

    @property
    def has_signals(self) -> Mask:
        heard: Mask = self.features[:, FEATURE_IDS["cn0_top_db"]] != ABSENT
        return heard


class WindowLog:
    """Give `add` to a detector as its `on_features`."""

    def __init__(self) -> None:
        self._times_s: list[float] = []
        self._values = bytearray()

    def add(self, t_s: float, window: NDArray[np.int16]) -> None:
        self._times_s.append(t_s)
        self._values.extend(window.data)

    def take(self, row: Row) -> Take:
        features = np.frombuffer(self._values, np.int16).reshape(-1, FEATURE_COUNT)
        return Take(row, np.array(self._times_s), features, row.path)


def read_take(row: Row) -> Take:
    log = WindowLog()
    scan(row.path, None, on_features=log.add)
    return log.take(row)


def distinct(rows: list[Row]) -> list[Row]:
    """Rows labelled `unknown` are left out, and a recording that is listed twice counts once."""
    seen: dict[Path, Row] = {}
    for row in rows:
        first = seen.setdefault(row.path.resolve(), row)
        if first.label is not row.label:
            raise FixguardError(f"{row.path} is labelled both {first.label} and {row.label}")
    known = [replace(row, path=path) for path, row in seen.items() if row.label != Label.UNKNOWN]
    if not known:
        raise FixguardError("every recording is labelled 'unknown': there is nothing to learn from")
    return known


def read_takes(
    rows: list[Row], pool: Workers, on_done: Callable[[], None] = lambda: None
) -> Iterator[Take]:
    """A copy of a recording under another name has the first one as its source."""
    originals: dict[bytes, Take] = {}
    for take in pool.map(read_take, rows):
        first = originals.setdefault(take.features.tobytes(), take)
        # Logs without signals have no features that would tell them apart.
        if first is take or not take.has_signals.any():
            yield take
        elif first.row.label is not take.row.label:
            raise FixguardError(
                f"{take.row.path} is a copy of {first.row.path},"
                f" but they are labelled {take.row.label} and {first.row.label}"
            )
        else:
            yield replace(take, source=first.source)
        on_done()


@dataclass(frozen=True)
class Dataset:
    """Rows are in order of recording and time."""

    level: str | None  # None for a table.
    names: tuple[str, ...]
    x: NDArray[np.float32]
    kind: Rows  # Zero is harmless; the others index `kinds`.
    kinds: tuple[str, ...]
    weight: Column  # Zero from an attack's onset until it is known to show.
    recording: Rows
    source: Rows
    t_s: Column  # The row's number, unless `timed`.
    since_s: Column  # From the attack's onset.
    timed: bool
    audit: Audit

    @property
    def attack(self) -> Mask:
        attack: Mask = (self.kind > 0) & (self.weight > 0)
        return attack

    @property
    def harmless(self) -> Mask:
        harmless: Mask = self.kind == 0
        return harmless


def from_takes(takes: list[Take], level: str, more: dict[str, Use] | None = None) -> Dataset:
    """That level's features and any `more`, of the windows that have all that are required."""
    uses = LEVELS[level] | (more or {})
    counts = [len(take.t_s) for take in takes]
    rows = [take.row for take in takes]
    values = np.concatenate([take.features[:, [FEATURE_IDS[n] for n in uses]] for take in takes])
    low, high, _, optional = np.array([*uses.values()], np.int16).T
    usable = ((values != ABSENT) | (optional > 0)).all(axis=1)

    def each(per_take: list[float] | list[int]) -> NDArray[np.float64]:
        return np.repeat(np.array(per_take, np.float64), counts).compress(usable)

    t_s = np.concatenate([take.t_s for take in takes])[usable]
    onset_s = each([r.clean_until_s or 0.0 if r.label is Label.SPOOFED else np.inf for r in rows])
    # Between the onset and the deadline nobody knows whether the attack can be seen.
    shown_s = t_s - np.maximum(onset_s, each([(r.alarm_by_s or 0.0) - LEAD_S for r in rows]))
    attacked = t_s >= onset_s
    weight = np.where(attacked, (shown_s >= 0) * (1 + shown_s.clip(0) / URGENCY_S) ** -0.5, 1.0)
    kinds = ["harmless", *dict.fromkeys(row.group or "attack" for row in rows)]
    sources = {source: n for n, source in enumerate(dict.fromkeys(t.source for t in takes))}
    recording = each(list(range(len(takes)))).astype(np.int64)
    source = each([sources[take.source] for take in takes]).astype(np.int64)
    duplicate, conflict = find_repeats([*values[usable].T, t_s], attacked)
    return Dataset(
        level,
        tuple(uses),
        values[usable].clip(low, high).astype(np.float32),
        each([kinds.index(row.group or "attack", 1) for row in rows]).astype(np.int64) * attacked,
        tuple(kinds),
        weight,
        recording,
        source,
        t_s,
        t_s - onset_s,
        True,
        Audit(
            len(t_s),
            int(attacked.sum()),
            len(np.unique(source)),
            int(duplicate.sum()),
            int(conflict.sum()),
        ),
    )


def _inputs(table: Table, found: Audit, keep: tuple[str, ...]) -> dict[str, Column]:
    """The columns that would still hold on another day, and the magnitudes as ratios."""
    kept = set(map(canonical, keep))
    if unknown := sorted(kept - table.columns.keys()):
        raise FixguardError(f"--keep: the table is missing the column {unknown[0].upper()}")
    left_out = {item.column for item in found.giveaways} - kept
    inputs = {n: v for n, v in table.columns.items() if n not in left_out and np.ptp(v) > 0}
    for top, bottom in RATIOS:
        if top in left_out and bottom in left_out:
            prompt = np.abs(table.columns[bottom])
            # A channel that has lost its signal has any ratio, and would stretch the range.
            share = np.abs(table.columns[top]) / np.where(prompt > 0, prompt, np.inf)
            inputs[f"{top}/{bottom}"] = share.clip(max=4)
    if not inputs:
        raise FixguardError(
            f"every column gives the label away ({', '.join(sorted(left_out)).upper()});"
            " --keep COLUMN uses one all the same"
        )
    return inputs


def from_table(table: Table, keep: tuple[str, ...] = ()) -> Dataset:
    found, sound = audit(table)
    clock_s = first_of(table, CLOCKS)
    t_s = np.arange(len(sound), dtype=np.float64) if clock_s is None else clock_s
    order = np.lexsort((t_s, table.recording))
    order = order[sound[order]]
    inputs = _inputs(table, found, keep)
    label, recording, t_s = table.label[order], table.recording[order], t_s[order]
    _, first, attack = np.unique(recording * 256 + label, return_index=True, return_inverse=True)
    return Dataset(
        None,
        tuple(inputs),
        np.column_stack([values[order].astype(np.float32) for values in inputs.values()]),
        label,
        ("harmless", *(f"label {kind}" for kind in range(1, label.max() + 1))),
        np.ones(len(order)),
        recording,
        recording,
        t_s,
        t_s - t_s[first][attack],
        clock_s is not None,
        found,
    )
