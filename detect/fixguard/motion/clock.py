"""GNSS time against the autopilot's boot clock."""

from fixguard.motion.samples import GnssTime
from fixguard.motion.series import Roughness, Series

SETTLED_S = 10.0  # At its first fix, and for a while after, the receiver is still setting its time.
HOLD_S = 1.0
# Scheduling and a serial line delay a stamp by up to this, and a cheap resonator errs by 0.1%.
LATENCY_S = 0.2
RATE_ERROR = 1e-3
MAX_LEAP_S = 3  # The leap seconds that a receiver's firmware can be out of date by.


class ClockCheck:
    def __init__(self) -> None:
        self._offsets: Series[tuple[float, float]] = Series(SETTLED_S + 10, 30.0)
        self._jitter = Roughness(0.02, 1.0)

    def add(self, sample: GnssTime) -> float | None:
        offsets = self._offsets
        if not offsets.is_new(sample.t_s):
            return None
        offset_s = sample.gnss_s - sample.t_s
        if offsets.fresh(sample.t_s):
            self._jitter.add(offset_s - offsets.items[-1][1], sample.t_s - offsets.times_s[-1])
        offsets.add(sample.t_s, (sample.t_s, offset_s))
        if sample.t_s - offsets.times_s[0] < SETTLED_S:
            if self._ratio(offsets.items[0], offsets.items[-1]) > 1:
                offsets.clear()  # Clocks that have never kept step cannot be seen to part.
            return None
        return offsets.sustained(HOLD_S, (1, 6), self._ratio)

    def _ratio(self, a: tuple[float, float], b: tuple[float, float]) -> float:
        step_s = b[1] - a[1]
        limit_s = LATENCY_S + 4 * self._jitter.value + RATE_ERROR * (b[0] - a[0])
        if -MAX_LEAP_S <= round(step_s) <= 0:  # Learning a leap second sets UTC back.
            step_s -= round(step_s)
        return abs(step_s) / limit_s
