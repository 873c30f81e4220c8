"""One channel of GNSS-SDR with closed loops, a millisecond at a time, with no I/Q samples."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fixguard_hil.arrivals import RAD_PER_M, STEP_MS
from fixguard_hil.gps.codes import CHIP_M
from fixguard_hil.gps.orbits import Floats

MS = 1e-3
ROUNDING_CHIPS = 0.04  # The front end's filter blunts the peak.
LOST_DBHZ = 27.0
REACQUISITION_MS = 1500

# Columns of the output, which has one row for each STEP_MS. All zeros: not tracking.
EARLY, PROMPT, LATE, IN_PHASE, QUADRATURE, CODE_M, CODE_RATE_M_S, CARRIER_RAD, RATE_RAD_S, CN0 = (
    range(10)
)


@njit(cache=True, inline="always")
def _correlation(offset_chips: float) -> float:
    return max(1.0 - math.sqrt(offset_chips * offset_chips + ROUNDING_CHIPS**2), 0.0)


@njit(cache=True, nogil=True, fastmath=True)
def track(
    range_m: Floats,
    amplitude: Floats,
    delay_m: Floats,
    phase_rad: Floats,
    noise: Floats,
    shake: NDArray[np.complex64],
    integration_ms: int,
    spacing_chips: float,
    pll_hz: float,
    dll_hz: float,
    rng: np.random.Generator,
) -> Floats:
    """A third-order Costas loop and a carrier-aided second-order code loop, as in GNSS-SDR.

    Magnitudes are sums over the integration, on a scale where thermal noise in one millisecond has
    unit variance in I and in Q.
    """
    steps = len(range_m) - 1
    out = np.zeros((steps, 10))
    period_s = integration_ms * MS
    pll_rad_s, dll_rad_s = pll_hz / 0.7845, dll_hz / 0.53
    # Neighbouring taps see much the same noise: Prompt's, plus a part of each one's own.
    near = 1.0 - spacing_chips
    own = math.sqrt(1.0 - near * near)
    shared = (1.0 - 2.0 * spacing_chips - near * near) / own
    rest = math.sqrt(own * own - shared * shared)

    code_m = code_rate_m_s = slip_m_s = carrier_rad = rate_rad_s = 0.0
    loop_rad_s = loop_rad_s2 = signal = floor = cn0_dbhz = 0.0
    resume_step = int(rng.uniform(5, 150))
    tracking = False
    for step in range(steps):
        if step < resume_step:
            continue
        speed_m_s = (range_m[step + 1] - range_m[step]) / (STEP_MS * MS)
        if not tracking:
            # Acquisition lands near the strongest path.
            path = int(np.argmax(amplitude[:, step]))
            code_m = range_m[step] + delay_m[path, step] + rng.normal(0.0, 20.0)
            carrier_rad = range_m[step] * RAD_PER_M + rng.uniform(0.0, math.tau)
            drift_rad_s = (phase_rad[path, step + 1] - phase_rad[path, step]) / (STEP_MS * MS)
            rate_rad_s = loop_rad_s = speed_m_s * RAD_PER_M + drift_rad_s
            code_rate_m_s = rate_rad_s / RAD_PER_M
            slip_m_s = loop_rad_s2 = 0.0
            signal = amplitude[path, step] * math.sqrt(2 * MS)
            floor = noise[step]
            cn0_dbhz = 10 * math.log10(max(amplitude[path, step] ** 2 / floor, 1.0))
            tracking = True

        sigma = math.sqrt(noise[step])
        early = prompt = late = latest = 0j
        second_moment = fourth_moment = 0.0
        for ms in range(STEP_MS):
            part = (ms + 0.5) / STEP_MS
            true_m = range_m[step] + speed_m_s * (ms + 0.5) * MS
            code_error_m = true_m - (code_m + code_rate_m_s * MS / 2)
            error_rad = true_m * RAD_PER_M - (carrier_rad + rate_rad_s * MS / 2)
            common = complex(rng.standard_normal(), rng.standard_normal()) * sigma
            first = complex(rng.standard_normal(), rng.standard_normal()) * sigma
            second = complex(rng.standard_normal(), rng.standard_normal()) * sigma
            latest = common
            early += near * common + own * first
            late += near * common + shared * first + rest * second
            for path in range(len(amplitude)):
                offset_chips = (code_error_m + delay_m[path, step]) / CHIP_M
                if amplitude[path, step] > 0.0 and abs(offset_chips) < 1.5:
                    turn_rad = phase_rad[path, step + 1] - phase_rad[path, step]
                    angle = error_rad + phase_rad[path, step] + turn_rad * part
                    size = amplitude[path, step] * math.sqrt(2 * MS)
                    phasor = complex(size * math.cos(angle), size * math.sin(angle))
                    phasor *= shake[step * STEP_MS + ms]
                    early += phasor * _correlation(offset_chips + spacing_chips)
                    latest += phasor * _correlation(offset_chips)
                    late += phasor * _correlation(offset_chips - spacing_chips)
            prompt += latest
            power = latest.real**2 + latest.imag**2
            second_moment += power / STEP_MS
            fourth_moment += power * power / STEP_MS
            code_m += code_rate_m_s * MS
            carrier_rad += rate_rad_s * MS
            signal += (abs(latest.real) - signal) / 500
            floor += (latest.imag**2 - floor) / 500

            if (ms + 1) % integration_ms == 0:
                phase_error = math.atan(prompt.imag / prompt.real) if prompt.real != 0 else 0.0
                loop_rad_s2 += pll_rad_s**3 * phase_error * period_s
                loop_rad_s += (loop_rad_s2 + 1.1 * pll_rad_s**2 * phase_error) * period_s
                rate_rad_s = loop_rad_s + 2.4 * pll_rad_s * phase_error
                early_size = math.sqrt(early.real**2 + early.imag**2)
                late_size = math.sqrt(late.real**2 + late.imag**2)
                lag_m = near * CHIP_M * (late_size - early_size) / (late_size + early_size)
                slip_m_s += dll_rad_s**2 * lag_m * period_s
                code_rate_m_s = rate_rad_s / RAD_PER_M + slip_m_s + 1.414 * dll_rad_s * lag_m
                if ms == STEP_MS - 1:
                    out[step, EARLY] = early_size
                    out[step, PROMPT] = abs(prompt)
                    out[step, LATE] = late_size
                early = prompt = late = 0j

        # GNSS-SDR's estimator, by the moments of twenty prompts, and its smoothing.
        steady = math.sqrt(max(2 * second_moment**2 - fourth_moment, second_moment**2 / 10))
        cn0_dbhz += (10 * math.log10(steady / (second_moment - steady) / MS) - cn0_dbhz) / 25
        out[step, IN_PHASE], out[step, QUADRATURE] = latest.real, latest.imag
        out[step, CODE_M], out[step, CODE_RATE_M_S] = code_m, code_rate_m_s
        out[step, CARRIER_RAD], out[step, RATE_RAD_S] = carrier_rad, rate_rad_s
        out[step, CN0] = cn0_dbhz
        # Noise alone has a mean |I| of 0.8 sigma.
        if (signal * signal / floor - 0.3) / (2 * MS) < 10 ** (LOST_DBHZ / 10):
            tracking = False
            resume_step = step + REACQUISITION_MS // STEP_MS
    return out
