"""The epochs that a u-blox would report, in the quantities that its messages share."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fixguard.observations import LIGHT_M_S, WEEK_MS, Records
from fixguard_hil.epochs import EPOCH_MS, Epochs
from fixguard_hil.gps.earth import enu_axes, to_geodetic
from fixguard_hil.gps.message import LEAP_S
from fixguard_hil.gps.orbits import GPS_EPOCH, Floats

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

NO_DOP = 99.99
NO_ACCURACY_M = 4e6
# A u-blox filters its fixes: they follow its velocity, and the ranges only slowly.
FILTER_S = 8.0
FILTERED_SHARE = 0.5  # Of the error: the noise goes, and the slow errors stay.
MAX_INNOVATION_M = 30.0  # Far beyond the ranges' noise, so the filter starts again.
# A ZED-F9P's gain moves in steps of 351 counts. Neither the size of a step nor the level under an
# open sky is published; recordings show 12 to 20 steps, by antenna.
AGC_STEP_COUNTS, AGC_STEP_DB, AGC_QUIET_STEPS, AGC_MAX_STEPS = 351, 2.0, 16, 23


@dataclass(frozen=True)
class Navigation:
    """One row for each navigation epoch. Without a fix, the last one is held, as a u-blox does."""

    heads: Records
    channels: Records
    held: Records  # The latest head that had a fix, or a blank one.
    first_fix_s: float
    quiet_power_db: float

    def __len__(self) -> int:
        return len(self.heads)

    @cached_property
    def fixed(self) -> Mask:
        return _fixed(self.heads)

    @cached_property
    def timed(self) -> Mask:
        return np.asarray(np.isfinite(self.heads["tow_s"]))

    @cached_property
    def tracked(self) -> Mask:
        return np.asarray((self.channels["prn"] > 0) & (self.channels["cn0_dbhz"] > 0))

    @cached_property
    def ranged(self) -> Mask:
        return np.asarray(
            self.tracked & np.isfinite(self.channels["range_m"]) & self.timed[:, None]
        )

    @cached_property
    def used(self) -> Mask:
        located = np.isfinite(self.channels["elevation_deg"] + self.channels["azimuth_deg"])
        return np.asarray(self.ranged & located & self.fixed[:, None])

    @cached_property
    def receiver_s(self) -> Floats:
        """Time of week on the receiver's clock, which counts from power-on until it is set."""
        return np.where(self.timed, self.heads["tow_s"], self.heads["t_s"])

    @cached_property
    def clock_bias_s(self) -> Floats:
        coasted_m = self.held["clock_drift_m_s"] * (self.heads["t_s"] - self.held["t_s"])
        return np.asarray(np.nan_to_num(self.held["clock_bias_m"] + coasted_m) / LIGHT_M_S)

    @cached_property
    def gps_time(self) -> tuple[Integers, Integers, Floats]:
        """The week, whole milliseconds into it, and the seconds left over."""
        tow_s = self.receiver_s - self.clock_bias_s
        whole_ms = np.rint(tow_s * 1000).astype(np.int64)
        weeks, tow_ms = np.divmod(whole_ms, WEEK_MS)
        return weeks + self.heads["week"] * self.timed, tow_ms, tow_s - whole_ms / 1000

    @cached_property
    def utc(self) -> NDArray[np.datetime64]:
        week, tow_ms, _ = self.gps_time
        since_ms = week * WEEK_MS + tow_ms - LEAP_S * 1000 * self.timed
        return np.asarray(np.datetime64(GPS_EPOCH, "ms") + since_ms)

    @cached_property
    def geodetic(self) -> Floats:
        """Latitude and longitude in radians, and height; zeros before the first fix."""
        places = [to_geodetic(*place) for place in self.held["ecef_m"].tolist()]
        return np.asarray(np.nan_to_num(places))

    @cached_property
    def ned_m_s(self) -> Floats:
        axes = np.array([enu_axes(*place) for place in self.geodetic[:, :2].tolist()])
        velocity_m_s = np.nan_to_num(self.heads["velocity_m_s"]) * self.fixed[:, None]
        east, north, up = np.einsum("nij,nj->in", axes, velocity_m_s)
        return np.stack([north, east, -up], axis=1)

    @cached_property
    def dops(self) -> dict[str, Floats]:
        """Dilutions of precision, by u-blox's letters for them."""
        elevation, azimuth = (
            np.radians(np.nan_to_num(self.channels[name]), dtype=float)
            for name in ("elevation_deg", "azimuth_deg")
        )
        flat = np.cos(elevation)
        lines = [flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation), self.used]
        geometry = np.stack(lines, axis=1) * self.used[:, None]
        normal = geometry @ geometry.transpose(0, 2, 1) + 1e-9 * np.eye(4)
        n, e, v, t = np.diagonal(np.linalg.inv(normal), axis1=1, axis2=2).T
        squares = {"g": n + e + v + t, "p": n + e + v, "t": t, "v": v, "h": n + e, "n": n, "e": e}
        return {name: np.minimum(np.sqrt(np.abs(sum_)), NO_DOP) for name, sum_ in squares.items()}

    def accuracy_m(self, letter: str) -> Floats:
        """The share of the fix's error that falls to one of `dops`."""
        share = FILTERED_SHARE * self.dops[letter] / self.dops["p"]
        return np.asarray(np.where(self.fixed, self.heads["accuracy_m"] * share, NO_ACCURACY_M))

    @cached_property
    def agc(self) -> Floats:
        rise_db = np.nan_to_num(self.heads["power_db"] - self.quiet_power_db)
        steps = np.clip(AGC_QUIET_STEPS - np.rint(rise_db / AGC_STEP_DB), 1, AGC_MAX_STEPS)
        return np.asarray(steps * AGC_STEP_COUNTS)


def _fixed(heads: Records) -> Mask:
    return np.asarray(heads["solved"] & (heads["satellites"] > 0))


class Navigator:
    """Picks one epoch from each navigation interval, however the epochs are cut into blocks."""

    def __init__(self) -> None:
        self._reported_ms = -np.inf
        self._held = Epochs.blank(1, 0).heads
        self._first_fix_s = self._quiet_power_db = np.nan
        self._clock_reset = False
        self._filtered = [np.nan] * 7  # Time, place and velocity.
        self._filter_age_s = 0.0

    def pick(self, epochs: Epochs, interval_ms: int) -> Navigation:
        """The first that has been solved, or else the last."""
        t_ms = np.rint(epochs.heads["t_s"] * 1000).astype(np.int64)
        interval = t_ms // interval_ms
        ready = epochs.heads["solved"] | ((t_ms + EPOCH_MS) // interval_ms > interval)
        rows = np.flatnonzero(ready & (interval * interval_ms > self._reported_ms))
        rows = rows[np.diff(interval[rows], prepend=-1) > 0]
        heads = epochs.heads[rows]

        # A reset between two reports is told in the later.
        resets = np.cumsum(np.append(self._clock_reset, epochs.heads["clock_reset"]))
        told = np.diff(np.concatenate([[0], resets[rows + 1], resets[-1:]])) > 0
        heads["clock_reset"], self._clock_reset = told[:-1], told[-1]

        fixed = _fixed(heads)
        heads["ecef_m"][fixed] = self._filter(heads[fixed])
        latest = np.maximum.accumulate(np.arange(1, len(rows) + 1) * fixed)
        held = np.concatenate([self._held, heads])[latest]
        if len(rows):
            self._reported_ms, self._held = t_ms[rows[-1]], held[-1:]
            if np.isnan(self._quiet_power_db):
                self._quiet_power_db = heads["power_db"][0]
            if np.isnan(self._first_fix_s) and fixed.any():
                self._first_fix_s = heads["t_s"][fixed][0]
        return Navigation(
            heads, epochs.channels[rows], held, self._first_fix_s, self._quiet_power_db
        )

    def _filter(self, fixes: Records) -> Floats:
        states = np.column_stack([fixes["t_s"], fixes["ecef_m"], fixes["velocity_m_s"]]).tolist()
        for state in states:
            before, self._filtered = self._filtered, state
            step_s = state[0] - before[0]
            coasted_m = [before[i] + (before[i + 3] + state[i + 3]) / 2 * step_s for i in (1, 2, 3)]
            if step_s < FILTER_S and math.dist(coasted_m, state[1:4]) < MAX_INNOVATION_M:
                self._filter_age_s = min(self._filter_age_s + step_s, FILTER_S)
                gain = step_s / (self._filter_age_s + step_s)
                state[1:4] = [m + (state[i] - m) * gain for i, m in enumerate(coasted_m, 1)]
            else:
                self._filter_age_s = 0.0
        return np.reshape(states, (-1, 7))[:, 1:4]
