"""Telling lost samples from a change in the signals.

After a drop every signal is as it was, but earlier by the same time. A switch to counterfeit
signals moves each by its own amount, or changes their strength or frequency.
"""

import math

import numpy as np

from fixguard.observations import LIGHT_M_S, Records
from fixguard_hil.epochs import PROMPT
from fixguard_hil.gps.codes import CHIP_M
from fixguard_hil.receiver.loops import code_error_chips
from fixguard_hil.receiver.oscillator import Oscillator
from fixguard_hil.receiver.peaks import BIT_PERIODS, Peak, lag_sigma_chips

MIN_SATELLITES = 3
MIN_TO_TIME = 5  # Fewer can be fitted with some gap's length by chance.
MAX_GAP_S = 5.0
MULTIPATH_M = 4.0  # How far a tracking loop and a fresh measurement disagree, beyond their noise.
MAX_MISFIT = 2.5
MAX_CHANGE_DB = 1.5
MAX_CHANGE_HZ_S = 25.0  # Half a g.
STEP_SIGMAS = 5.0


def common_lag_m(tracks: Records) -> float:
    """How far the signals lagged their replicas over the latest block, in the median."""
    sizes = tracks["sizes"][:, PROMPT - 1 : PROMPT + 2 : 2].tolist()
    lags = sorted(code_error_chips.py_func(*pair) for pair in sizes)
    return float(lags[len(lags) // 2] + lags[~(len(lags) // 2)]) / 2 * CHIP_M if lags else 0.0


def is_upset(tracks: Records, step_m: float, peaks: list[Peak]) -> bool:
    """Whether something struck many of these channels at once, in carrier or in code."""
    if len(peaks) < MIN_SATELLITES:
        return False
    block_snr = sum(peak.amplitude**2 / peak.noise for peak in peaks) * 100
    stepped = abs(step_m) > STEP_SIGMAS * 1.25 * lag_sigma_chips(block_snr) * CHIP_M
    return stepped or int(tracks["jolted"].sum()) >= max(len(tracks) / 3, 2)


def was_drop(
    pairs: list[tuple[Peak, Peak]], oscillator: Oscillator, sample_hz: float
) -> bool | None:
    """From each signal before and after. None if they changed, but not as one drop would."""
    if len(pairs) < MIN_SATELLITES:
        return None
    period_s = np.array([oscillator.period_s(old.doppler_hz) for old, _ in pairs])
    periods = np.array([new.start_s - old.start_s for old, new in pairs]) / period_s
    common = (periods[0] + 0.5) % 1 - 0.5
    shift_m = ((periods - common + 0.5) % 1 - 0.5 + common) * (LIGHT_M_S / 1000)
    sigma_m = np.hypot([lag_sigma_chips(new.snr) * CHIP_M for _, new in pairs], MULTIPATH_M)
    weights = sigma_m**-2

    # While samples were missing, each range went on changing at its own rate.
    rate_m_s = (period_s * 1000 - 1) * LIGHT_M_S
    rate_m_s -= np.average(rate_m_s, weights=weights)
    mean_m = float(np.average(shift_m, weights=weights))
    gap_s, gap_sigma_s = 0.0, math.inf
    if len(pairs) >= MIN_TO_TIME:
        gap_sigma_s = float(np.sum(weights * rate_m_s**2) + 1e-9) ** -0.5
        gap_s = min(max(float(np.sum(weights * rate_m_s * shift_m)) * gap_sigma_s**2, 0), MAX_GAP_S)
    misfit = math.sqrt(np.mean(((shift_m - mean_m - gap_s * rate_m_s) / sigma_m) ** 2))
    change_db = [20 * math.log10(new.amplitude / (old.amplitude + 1e-30)) for old, new in pairs]
    change_hz = [new.doppler_hz - old.doppler_hz for old, new in pairs]
    if (
        misfit > MAX_MISFIT
        or np.median(np.abs(change_db)) > MAX_CHANGE_DB
        or np.median(np.abs(change_hz)) > MAX_CHANGE_HZ_S * (1 + gap_s)
    ):
        return None

    synced = np.array([new.synced for _, new in pairs])
    edges_moved = np.rint(periods[synced]) % BIT_PERIODS != 0
    least_m = max(0.6 * LIGHT_M_S / sample_hz, 3 * float(weights.sum()) ** -0.5)
    return bool(
        abs(mean_m) > least_m or edges_moved.sum() > len(pairs) / 2 or gap_s > 3 * gap_sigma_s
    )
