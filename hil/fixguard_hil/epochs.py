"""What a tracking receiver measures every 20 ms, be it the replay receiver or a simulated one."""

from dataclasses import dataclass

import numpy as np

from fixguard.observations import Records

EPOCH_MS = 20
EPOCH_S = EPOCH_MS / 1000
TAPS = 11
PROMPT = TAPS // 2
TAP_SPACING_CHIPS = 0.2
# How far each tap's replica lags the prompt's: the first tap is the earliest.
TAP_OFFSETS_CHIPS = (np.arange(TAPS) - PROMPT) * TAP_SPACING_CHIPS

# In both records, NaN is a measurement that was not made.
HEAD = np.dtype(
    [
        ("t_s", "f8"),  # Samples so far over the sample rate: a multiple of EPOCH_S.
        ("power_db", "f4"),  # Of the mean of |sample| squared.
        ("time_break", "?"),  # Samples were lost since the epoch before.
        ("clock_reset", "?"),  # The receiver has set its clock, which moves every range alike.
        ("week", "i2"),  # Meaningful when tow_s is.
        ("tow_s", "f8"),  # GPS time of week on the receiver's own clock.
        ("solved", "?"),  # A fix was attempted at this epoch; the fields below tell of it.
        ("satellites", "u1"),  # Used in the fix; zero if there is none.
        ("ecef_m", "f8", 3),
        ("velocity_m_s", "f8", 3),  # ECEF.
        ("clock_bias_m", "f8"),
        ("clock_drift_m_s", "f8"),
        ("accuracy_m", "f4"),
    ],
    align=True,
)
CHANNEL = np.dtype(
    [
        ("prn", "u1"),  # Zero while the channel has nothing to report.
        ("cn0_dbhz", "f4"),
        ("lock_s", "f4"),  # Since the carrier last slipped.
        ("range_m", "f8"),  # Until tow_s is known, whole milliseconds are missing.
        ("carrier_m", "f8"),  # Grows with range, from any start.
        ("range_rate_m_s", "f4"),
        ("elevation_deg", "f4"),
        ("azimuth_deg", "f4"),
        # Mean of sample times replica over the latest whole data bit, in the samples' unit.
        ("taps", "c8", TAPS),
        # Only at an epoch where a search has ended: the power of the strongest other peak of this
        # satellite over the tracked one's, or -inf if there is none.
        ("second_peak_db", "f4"),
    ],
    align=True,
)


def _blank(shape: tuple[int, ...], dtype: np.dtype[np.void]) -> Records:
    records = np.zeros(shape, dtype)
    for name in dtype.names or ():
        if dtype[name].base.kind in "fc":
            records[name] = np.nan
    return records


@dataclass(frozen=True)
class Epochs:
    heads: Records  # By epoch.
    channels: Records  # By epoch and channel.

    @staticmethod
    def blank(count: int, channels: int) -> "Epochs":
        return Epochs(_blank((count,), HEAD), _blank((count, channels), CHANNEL))
