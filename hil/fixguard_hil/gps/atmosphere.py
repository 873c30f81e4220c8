"""How much the atmosphere delays the L1 code."""

import math

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from fixguard.observations import LIGHT_M_S
from fixguard_hil.gps.earth import Vector

# Klobuchar's four alphas and four betas. All zeros leave the model's night-time delay.
Ionosphere = NDArray[np.float64]
DAY_S = 86_400.0


@register_jitable
def ionosphere_m(
    model: Ionosphere, site: Vector, elevation_rad: float, azimuth_rad: float, tow_s: float
) -> float:
    """IS-GPS-200 figure 20-4, in semicircles. The carrier is advanced by as much."""
    elevation = max(elevation_rad, 0.0) / math.pi
    arc = 0.0137 / (elevation + 0.11) - 0.022
    latitude = min(max(site[0] / math.pi + arc * math.cos(azimuth_rad), -0.416), 0.416)
    longitude = site[1] / math.pi + arc * math.sin(azimuth_rad) / math.cos(latitude * math.pi)
    magnetic = latitude + 0.064 * math.cos((longitude - 1.617) * math.pi)
    amplitude_s = model[0] + magnetic * (model[1] + magnetic * (model[2] + magnetic * model[3]))
    period_s = model[4] + magnetic * (model[5] + magnetic * (model[6] + magnetic * model[7]))
    phase = math.tau * ((DAY_S / 2 * longitude + tow_s) % DAY_S - 50_400) / max(period_s, 72_000.0)
    delay_s: float = 5e-9
    if abs(phase) < 1.57:
        square = phase * phase
        delay_s += max(amplitude_s, 0.0) * (1 - square / 2 + square * square / 24)
    low = 0.53 - elevation
    return LIGHT_M_S * (1 + 16 * low * low * low) * delay_s


@register_jitable
def troposphere_m(height_m: float, elevation_rad: float) -> float:
    """A standard atmosphere's zenith delay, with Black and Eisner's mapping."""
    sine = math.sin(elevation_rad)
    zenith_m = 2.4 * math.exp(-max(height_m, -1000.0) / 7500)
    return zenith_m * 1.001 / math.sqrt(0.002001 + sine * sine)
