"""Each check as one number and its limit.

A check of the core weighs several features. Its gauge shows the leading one, and the limit is found
by asking the core itself where the finding turns, with the other conditions taken as met.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fixguard._core import ffi, lib
from fixguard.features import ABSENT, FEATURE_IDS
from fixguard.verdict import CHECK_IDS

DB = 256
LARGEST = 32_767


@dataclass(frozen=True)
class Gauge:
    check: str
    feature: str
    title: str
    assumed: dict[str, int] = field(default_factory=dict)
    falls: bool = False  # Less is worse.
    finding: int = lib.FG_FINDING_ATTACK

    def values(self, features: NDArray[np.int16]) -> NDArray[np.float64]:
        return self._in_units(features[..., FEATURE_IDS[self.feature]])

    def limits(self, features: NDArray[np.int16]) -> NDArray[np.float64]:
        """For each window, the mildest value that is a finding; NaN if none is."""
        window, evidence = ffi.new("fg_features_t *"), ffi.new("fg_evidence_t *")
        values = np.frombuffer(ffi.buffer(window.values), np.int16)
        sign, number, check = (
            -1 if self.falls else 1,
            FEATURE_IDS[self.feature],
            CHECK_IDS[self.check],
        )

        def found(worse: int) -> bool:
            window.values[number] = sign * worse
            lib.fg_check(window, evidence)
            return bool(evidence.findings[check] >= self.finding)

        rows = features.copy()
        for name, value in self.assumed.items():
            rows[:, FEATURE_IDS[name]] = value
        limits, high = np.full(len(rows), ABSENT), 0
        for index, values[:] in enumerate(rows):
            if not (found(high) and not found(high - 1)):  # Most limits stay where they were.
                if not found(LARGEST) or found(-LARGEST):
                    continue
                low, high = -LARGEST, LARGEST
                while high - low > 1:
                    middle = (low + high) // 2
                    low, high = (low, middle) if found(middle) else (middle, high)
            limits[index] = sign * high
        return self._in_units(limits)

    def _in_units(self, values: NDArray[np.integer]) -> NDArray[np.float64]:
        unit = {"db": DB, "share": DB, "cm": 100}.get(self.feature.rpartition("_")[2], 1)
        return np.where(values == ABSENT, np.nan, values / unit)


RISEN = {"cn0_change_db": 6 * DB, "cn0_top_rise_db": 3 * DB}
STEADY = {
    "fix_steady_s": 100,
    "cn0_change_db": 0,
    "position_leap_m": ABSENT,
    "position_astray_m": ABSENT,
}
GAUGES = (
    Gauge(
        "position_velocity",
        "position_jump_m",
        "Movement that velocity does not explain (m)",
        STEADY,
    ),
    Gauge("clock_step", "range_step_count", "Ranges that have stepped", {"clock_step_m": ABSENT}),
    Gauge(
        "clock_step",
        "clock_step_m",
        "Step of the clock (m)",
        {"range_step_count": ABSENT, "cn0_change_db": 0},
    ),
    Gauge("band_split", "band_split_count", "Satellites whose bands disagree"),
    Gauge(
        "code_carrier",
        "code_carrier_common_cm",
        "Code's drift from carrier, common to all (m)",
        {"code_carrier_push_cm": ABSENT},
    ),
    Gauge(
        "code_carrier",
        "code_carrier_push_cm",
        "Code's drift from carrier, as a push sideways (m)",
        {"code_carrier_common_cm": ABSENT},
    ),
    Gauge(
        "cn0_spread",
        "peer_spread_db",
        "Spread of C/N0 over the sky (dB)",
        {
            "peer_lowest_deg": 0,
            "peer_familiar_share": 0,
            "risen_share": ABSENT,
            "cn0_change_db": ABSENT,
        },
        falls=True,
    ),
    Gauge(
        "cn0_rise",
        "cn0_top_db",
        "C/N0 of the best three (dB-Hz)",
        RISEN | {"cn0_top_jitter_db": 0, "unheard_count": 0},
    ),
    Gauge(
        "constellation",
        "system_loss_db",
        "Loss of a system other than GPS (dB)",
        {"gps_rise_db": 6 * DB},
    ),
    Gauge(
        "band_power",
        "power_rise_db",
        "Rise of power in the band (dB)",
        RISEN | {"power_step_db": DB, "agc_fall_share": ABSENT},
    ),
    Gauge(
        "band_power", "agc_fall_share", "Fall of the AGC (share)", RISEN | {"power_rise_db": ABSENT}
    ),
    Gauge(
        "peak_power",
        "prompt_rise_db",
        "Mean rise of the correlation peaks (dB)",
        {
            "risen_share": DB // 2,
            "prompt_excess_db": DB,
            "prompt_top_rise_db": DB,
            "level_tilt_db": 0,
            "level_misfit_db": 0,
            "prompt_fall_db": DB,
            "cn0_top_jitter_db": 0,
        },
    ),
    Gauge("peak_shape", "misshapen_share", "Distorted peaks (share)", {"risen_share": DB}),
    Gauge(
        "rival_signal",
        "rival_fourth_share",
        "Fourth strongest rival signal (share)",
        {"rivalled_share": 0},
    ),
    Gauge("second_peak", "second_peak_count", "Satellites with a second peak"),
    Gauge(
        "weak_signals",
        "cn0_fourth_db",
        "C/N0 of the fourth best (dB-Hz)",
        {},
        True,
        lib.FG_FINDING_DOUBT,
    ),
    Gauge(
        "fade",
        "cn0_change_db",
        "Median change of C/N0 (dB)",
        {"prompt_change_db": ABSENT},
        True,
        lib.FG_FINDING_DOUBT,
    ),
)
