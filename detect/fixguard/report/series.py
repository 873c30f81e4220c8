"""A trace as arrays that are small enough to draw."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fixguard.scan import Scan
from fixguard.trace import SATELLITE, SECOND, Floats, Trace
from fixguard.verdict import State

COLUMNS = 900  # About as many as the page has pixels.
MAX_SATELLITES = 160
SYSTEM_LETTERS = "GSEC?JRI"  # RINEX's, in u-blox's order.
COLOURS = {
    State.UNKNOWN: "#b4b9c1",
    State.TRUSTED: "#2a8a57",
    State.DEGRADED: "#e3b341",
    State.SUSPECT: "#ec7a08",
    State.SPOOFED: "#c4161c",
}


def satellite_name(key: float) -> str:
    return f"{SYSTEM_LETTERS[int(key) >> 8 & 7]}{int(key) & 255:02}"


def states_at(result: Scan, t_s: Floats) -> NDArray[np.str_]:
    changes_s = [event.t_s for event in result.events]
    states = np.array([str(event.state) for event in result.events])
    return states.take((np.searchsorted(changes_s, t_s, "right") - 1).clip(0))


def worst_in_each_column(t_s: Floats, badness: Floats, end_s: float) -> NDArray[np.intp]:
    """The indices to draw, so that no brief finding is lost in a long recording."""
    known = np.flatnonzero(~np.isnan(badness))
    order = known[np.argsort(-badness[known], kind="stable")]
    return order[np.unique(t_s[order] * COLUMNS // end_s, return_index=True)[1]]


@dataclass(frozen=True)
class Grid:
    """Means by satellite and time; NaN where it was not heard."""

    names: list[str]
    values: Floats


def grid(trace: Trace, total: int, count: int, end_s: float) -> Grid | None:
    """Of one column of the trace's signals, over another."""
    rows = np.concatenate([np.zeros((0, 8)), *trace.signals])
    rows = rows[rows[:, count] > 0]
    keys, heard = np.unique(rows[:, SATELLITE], return_counts=True)
    keys = np.sort(keys[np.argsort(-heard)[:MAX_SATELLITES]])
    if not len(keys):
        return None
    rows = rows[np.isin(rows[:, SATELLITE], keys)]
    # Many receivers list their satellites only every few seconds.
    seconds = np.unique(rows[:, SECOND])
    step_s = max(end_s / COLUMNS, np.median(np.diff(seconds)) if len(seconds) > 1 else 1)
    columns = max(int(end_s / step_s), 1)
    cell = np.searchsorted(keys, rows[:, SATELLITE]) * columns
    cell += ((rows[:, SECOND] + 0.5) * columns / end_s).astype(np.int64).clip(0, columns - 1)
    totals, counts = (np.bincount(cell, rows[:, c], len(keys) * columns) for c in (total, count))
    means = totals / np.where(counts > 0, counts, np.nan)
    return Grid([satellite_name(key) for key in keys], means.reshape(len(keys), columns))
