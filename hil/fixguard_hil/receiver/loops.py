"""A channel's loops once it knows where its data bits begin.

The replay receiver and the correlator-level simulator both run these, so their statistics agree.
For each bit, call `follow_carrier` after each quarter of it and then `follow_code`.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fixguard_hil.epochs import EPOCH_S, PROMPT, TAP_SPACING_CHIPS, TAPS

QUARTERS = 4
QUARTER_S = EPOCH_S / QUARTERS
# Third order and 18 Hz wide: a jerk of 10 g/s costs 15 degrees of phase.
PLL_RAD_S = 18 / 0.7845
FLL_RAD_S = 4 * 2.0  # First order and 2 Hz wide; it helps only while the phase is not held.
DLL_HZ = 0.5  # First order, as the carrier takes out the motion.
SMOOTHING_BITS = 25
LOCK_BITS = 8
LOCKED = 0.6  # The mean cosine of twice the phase error.
FAINT = 4.0  # A bit's power over the noise's: 23 dB-Hz, which noise reaches once in fifty.
LOST_BITS = 15

LOOP = np.dtype(
    [
        ("carrier_hz", "f8"),  # What the replica is to run at for the next quarter.
        ("doppler_hz", "f8"),  # The same without the phase correction: the one to report.
        ("doppler_hz_s", "f8"),
        ("cn0_dbhz", "f8"),
        ("lock_s", "f8"),  # Zero while the phase is not held.
        ("phase_lock", "f8"),
        ("power", "f8"),  # Of a bit's prompt, noise included.
        ("noise", "f8"),
        ("scatter", "f8"),
        ("across", "f8"),
        ("bits", "i8"),
        ("faint_bits", "i8"),
        ("prompts", "c16", QUARTERS),
    ]
)


@njit(cache=True, inline="always")
def start(loop: np.void, doppler_hz: float) -> None:
    loop["carrier_hz"] = loop["doppler_hz"] = doppler_hz
    loop["doppler_hz_s"] = loop["cn0_dbhz"] = loop["lock_s"] = loop["phase_lock"] = 0.0
    loop["power"] = loop["noise"] = loop["scatter"] = loop["across"] = 0.0
    loop["bits"] = loop["faint_bits"] = 0


@njit(cache=True, inline="always")
def costas_cycles(value: complex) -> float:
    """Its phase, whatever the data bit."""
    return math.atan(value.imag / value.real) / math.tau if value.real else 0.0


@njit(cache=True, error_model="numpy")
def follow_carrier(loop: np.void, quarter: int, prompt: complex) -> None:
    """`prompt` is the quarter's mean, with the phase of the signal less that of the replica."""
    prompts = loop["prompts"]
    prompts[quarter] = prompt
    if loop["faint_bits"] > 2:  # Noise would only steer it away from a signal that may return.
        loop["carrier_hz"] = loop["doppler_hz"]
        return
    error = costas_cycles(prompt)
    loop["doppler_hz_s"] += PLL_RAD_S**3 * QUARTER_S * error
    loop["doppler_hz"] += (loop["doppler_hz_s"] + 1.1 * PLL_RAD_S**2 * error) * QUARTER_S
    if quarter and loop["phase_lock"] < LOCKED:
        turn = prompt * prompts[quarter - 1].conjugate()
        loop["doppler_hz"] += FLL_RAD_S * math.atan2(turn.imag, turn.real) / math.tau
        loop["doppler_hz_s"] *= 0.97  # What it learnt while slipping is mostly wrong.
    loop["carrier_hz"] = loop["doppler_hz"] + 2.4 * PLL_RAD_S * error


@njit(cache=True, inline="always")
def code_error_chips(early: float, late: float) -> float:
    """How far the signal lags the replica, from the magnitudes of the taps beside the prompt."""
    return (1 - TAP_SPACING_CHIPS) * (late - early) / (late + early + 1e-30)


@njit(cache=True, error_model="numpy")
def follow_code(loop: np.void, taps: NDArray[np.complex64]) -> float:
    """Updates C/N0 and lock, and returns the chips by which to delay the replica now.

    In between, the replica's code is to follow its carrier.
    """
    prompts = loop["prompts"]
    mean = (prompts[0] + prompts[1] + prompts[2] + prompts[3]) / QUARTERS
    power = mean.real * mean.real + mean.imag * mean.imag + 1e-30
    # Two views of the noise. The quarters' scatter along the signal is free of phase jitter and
    # of other paths, but not of a rotor's flicker; the outer taps across the signal, the reverse.
    scatter = 0.0
    for quarter in range(QUARTERS):
        along = ((prompts[quarter] - mean) * mean.conjugate()).real
        scatter += along * along / power
    first, last = (taps[0] * mean.conjugate()).imag, (taps[TAPS - 1] * mean.conjugate()).imag
    loop["bits"] += 1
    share = 1 / min(loop["bits"], SMOOTHING_BITS)
    loop["scatter"] += share * (2 * scatter / (QUARTERS - 1) / QUARTERS - loop["scatter"])
    loop["across"] += share * ((first * first + last * last) / power - loop["across"])
    loop["power"] += share * (power - loop["power"])
    shortfall = 0.5 / math.sqrt(min(loop["bits"], 2 * SMOOTHING_BITS))  # Of the lesser of the two.
    loop["noise"] = min(loop["scatter"], loop["across"]) / (1 - shortfall)
    ratio = loop["power"] / (loop["noise"] + 1e-30) - 1
    loop["cn0_dbhz"] = 10 * math.log10(min(max(ratio / EPOCH_S, 10.0), 1e8))

    faint = power < FAINT * loop["noise"]
    loop["faint_bits"] = loop["faint_bits"] + 1 if faint else max(loop["faint_bits"] - 2, 0)
    in_phase = (mean.real * mean.real - mean.imag * mean.imag) / power
    loop["phase_lock"] += (in_phase - loop["phase_lock"]) / LOCK_BITS
    held = in_phase > 0 and loop["phase_lock"] > LOCKED and loop["faint_bits"] <= 2
    loop["lock_s"] = loop["lock_s"] + EPOCH_S if held else 0.0
    if faint:
        return 0.0
    # A running mean at first, which settles as fast as the noise allows.
    gain = max(4 * DLL_HZ * EPOCH_S, 1 / (loop["bits"] + 2))
    return gain * code_error_chips(abs(taps[PROMPT - 1]), abs(taps[PROMPT + 1]))


@njit(cache=True, inline="always")
def is_lost(loop: np.void) -> bool:
    return bool(loop["faint_bits"] >= LOST_BITS)
