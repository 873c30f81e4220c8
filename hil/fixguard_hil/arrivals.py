"""The signals that reach the antenna: the truth, which every level renders and no detector sees."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fixguard.observations import L1_WAVELENGTH_M
from fixguard_hil.constellation import Sky
from fixguard_hil.epochs import EPOCH_MS, EPOCH_S
from fixguard_hil.gps.orbits import Floats

STEP_S, STEP_MS = EPOCH_S, EPOCH_MS
DIRECT, REFLECTED, COUNTERFEIT = range(3)
RAD_PER_M = 2 * np.pi / L1_WAVELENGTH_M


@dataclass(frozen=True)
class Arrivals:
    """Sampled every STEP_S of the receiver's clock, which is the last axis unless noted."""

    sky: Sky
    t_s: Floats
    track_m: Floats  # By time: east, north and up of the site.
    clock_m: Floats  # How far the receiver's is ahead.
    direction: Floats  # By satellite and time: east, north, up.
    range_m: Floats  # By satellite: of the direct path's carrier, on the receiver's clock.
    # These three are by satellite and path.
    amplitude: Floats  # Squared, it is C/N0 in hertz against the thermal noise.
    delay_m: Floats  # Of the code, behind `range_m`.
    phase_rad: Floats  # Of the carrier, likewise.
    wrong_s: Floats  # By satellite: how long the counterfeit has the sign of its bit wrong.
    false_m: Floats  # By time: the attack's error east, north, up and of the clock.
    noise: Floats  # Noise density, with thermal noise as one.
    gain: Floats
    shake: NDArray[np.complex64]  # By millisecond: a factor that all signals share.


def ramp(t_s: Floats, start_s: float, length_s: float) -> Floats:
    return np.clip((t_s - start_s) / max(length_s, STEP_S), 0, 1)


def pulse(t_s: Floats, start_s: float, duration_s: float, edge_s: float) -> Floats:
    return ramp(t_s, start_s, edge_s) - ramp(t_s, start_s + duration_s, edge_s)


def cubic(knots: Floats, per_knot: int, count: int) -> Floats:
    """`count` values along the last axis, from the second knot on, exact for cubics."""
    x = np.arange(per_knot) / per_knot
    weights = np.vander(x, 4) @ np.linalg.inv(np.vander([-1, 0, 1, 2]))
    spans = np.lib.stride_tricks.sliding_window_view(knots, 4, axis=-1)
    values: Floats = (spans @ weights.T).reshape(*knots.shape[:-1], -1)[..., :count]
    return values


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], scale_s: float) -> Floats:
    """Of unit variance, smoothed along the last axis by a Gaussian `scale_s` wide."""
    per_knot = max(round(scale_s / STEP_S / 4), 1)
    bell = np.exp(-((np.arange(-16, 17) / 4) ** 2) / 2)
    white = rng.standard_normal((*shape[:-1], shape[-1] // per_knot + 3 + len(bell)))
    spans = np.lib.stride_tricks.sliding_window_view(white, len(bell), axis=-1)
    return cubic(spans @ (bell / math.hypot(*bell)), per_knot, shape[-1])
