"""Broadcast ephemerides, and where they put a satellite (IS-GPS-200 table 20-IV)."""

import math
from datetime import datetime

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

from fixguard.observations import LIGHT_M_S, WEEK_S, Records
from fixguard_hil.gps.atmosphere import Ionosphere, ionosphere_m, troposphere_m
from fixguard_hil.gps.earth import (
    EARTH_RATE_RAD_S,
    Vector,
    dot,
    enu_axes,
    look_angles,
    to_geodetic,
)

Floats = NDArray[np.float64]

GPS_EPOCH = datetime(1980, 1, 6)
GRAVITY_M3_S2 = 3.986005e14
RELATIVITY_S_SQRT_M = -4.442807633e-10

# The standard's symbols, in seconds, metres and radians. A `prn` of zero marks an empty record.
EPHEMERIS = np.dtype(
    [(name, "i8") for name in ("prn", "week", "iode", "health")]
    + [(name, "f8") for name in ("toc", "af0", "af1", "af2", "tgd", "toe", "sqrt_a", "e", "m0")]
    + [(name, "f8") for name in ("delta_n", "omega0", "omega_dot", "i0", "i_dot", "omega")]
    + [(name, "f8") for name in ("cuc", "cus", "crc", "crs", "cic", "cis")]
)
SIGHTING = np.dtype(
    [
        ("range_m", "f8"),  # The pseudorange in a vacuum, on a perfect receiver clock.
        ("ionosphere_m", "f8"),  # Adds to the code's range, and comes off the carrier's.
        ("troposphere_m", "f8"),
        ("elevation_rad", "f8"),
        ("azimuth_rad", "f8"),
    ]
)


@register_jitable
def since_s(tow_s: float, reference_s: float) -> float:
    """The difference of two times of week, across the end of a week too."""
    difference_s = tow_s - reference_s
    return difference_s - WEEK_S * math.floor(difference_s / WEEK_S + 0.5)


@njit(cache=True, error_model="numpy")
def satellite_state(orbit: np.void, tow_s: float) -> tuple[Vector, Vector, float, float]:
    """ECEF position and velocity, and how far the L1 C/A clock is ahead, in m and m/s."""
    t_s = since_s(tow_s, orbit["toe"])
    e, axis_m = orbit["e"], orbit["sqrt_a"] * orbit["sqrt_a"]
    motion = math.sqrt(GRAVITY_M3_S2 / axis_m) / axis_m + orbit["delta_n"]
    anomaly = mean = orbit["m0"] + motion * t_s
    for _ in range(3):  # Newton's steps: ample for an eccentricity of 0.03.
        anomaly -= (anomaly - e * math.sin(anomaly) - mean) / (1 - e * math.cos(anomaly))
    sin_e, cos_e, root = math.sin(anomaly), math.cos(anomaly), math.sqrt(1 - e * e)
    anomaly_rate = motion / (1 - e * cos_e)
    argument = math.atan2(root * sin_e, cos_e - e) + orbit["omega"]
    argument_rate = anomaly_rate * root / (1 - e * cos_e)

    sin_2, cos_2, twice = math.sin(2 * argument), math.cos(2 * argument), 2 * argument_rate
    u = argument + orbit["cus"] * sin_2 + orbit["cuc"] * cos_2
    r = axis_m * (1 - e * cos_e) + orbit["crs"] * sin_2 + orbit["crc"] * cos_2
    i = orbit["i0"] + orbit["i_dot"] * t_s + orbit["cis"] * sin_2 + orbit["cic"] * cos_2
    du = argument_rate + twice * (orbit["cus"] * cos_2 - orbit["cuc"] * sin_2)
    dr = axis_m * e * sin_e * anomaly_rate + twice * (orbit["crs"] * cos_2 - orbit["crc"] * sin_2)
    di = orbit["i_dot"] + twice * (orbit["cis"] * cos_2 - orbit["cic"] * sin_2)
    node_rate = orbit["omega_dot"] - EARTH_RATE_RAD_S
    node = orbit["omega0"] + node_rate * t_s - EARTH_RATE_RAD_S * orbit["toe"]

    sin_u, cos_u, sin_i, cos_i = math.sin(u), math.cos(u), math.sin(i), math.cos(i)
    sin_n, cos_n = math.sin(node), math.cos(node)
    along, across = r * cos_u, r * sin_u
    d_along, d_across = dr * cos_u - across * du, dr * sin_u + along * du
    level, d_level = across * cos_i, d_across * cos_i - across * sin_i * di
    x, y = along * cos_n - level * sin_n, along * sin_n + level * cos_n
    velocity = (
        d_along * cos_n - d_level * sin_n - y * node_rate,
        d_along * sin_n + d_level * cos_n + x * node_rate,
        d_across * sin_i + level * di,
    )

    t_s = since_s(tow_s, orbit["toc"])
    relativity_s = RELATIVITY_S_SQRT_M * e * orbit["sqrt_a"]
    clock_s = orbit["af0"] + t_s * (orbit["af1"] + t_s * orbit["af2"]) + relativity_s * sin_e
    drift = orbit["af1"] + 2 * t_s * orbit["af2"] + relativity_s * cos_e * anomaly_rate
    return (x, y, across * sin_i), velocity, (clock_s - orbit["tgd"]) * LIGHT_M_S, drift * LIGHT_M_S


@register_jitable
def line_of_sight(satellite_m: Vector, receiver_m: Vector) -> tuple[float, Vector]:
    """The path's length, with the Earth's turn meanwhile, and the direction of the satellite."""
    x, y, z = receiver_m
    offset = (satellite_m[0] - x, satellite_m[1] - y, satellite_m[2] - z)
    length_m = math.sqrt(dot(offset, offset))
    sagnac_m = EARTH_RATE_RAD_S / LIGHT_M_S * (satellite_m[0] * y - satellite_m[1] * x)
    return length_m + sagnac_m, (offset[0] / length_m, offset[1] / length_m, offset[2] / length_m)


@njit(cache=True, nogil=True, error_model="numpy")
def _sight(orbits: Records, tow_s: Floats, ecef_m: Floats, model: Ionosphere, out: Records) -> None:
    for time in range(len(tow_s)):
        receiver_m = (ecef_m[time, 0], ecef_m[time, 1], ecef_m[time, 2])
        site = to_geodetic(*receiver_m)
        axes = enu_axes(site[0], site[1])
        for row in range(len(orbits)):
            path_m, clock_m, direction = 0.075 * LIGHT_M_S, 0.0, (0.0, 0.0, 0.0)
            for _ in range(3):
                state = satellite_state(orbits[row], tow_s[time] - path_m / LIGHT_M_S)
                path_m, direction = line_of_sight(state[0], receiver_m)
                clock_m = state[2]
            elevation, azimuth = look_angles(axes, direction)
            seen = out[row, time]
            seen["range_m"] = path_m - clock_m
            seen["ionosphere_m"] = ionosphere_m(model, site, elevation, azimuth, tow_s[time])
            seen["troposphere_m"] = troposphere_m(site[2], elevation)
            seen["elevation_rad"], seen["azimuth_rad"] = elevation, azimuth


def sightings(orbits: Records, tow_s: Floats, ecef_m: Floats, model: Ionosphere) -> Records:
    """SIGHTING by satellite and time, for an antenna at one place or at one for each time."""
    out = np.empty((len(orbits), len(tow_s)), SIGHTING)
    places_m = np.array(np.broadcast_to(ecef_m, (len(tow_s), 3)), np.float64, order="C")
    _sight(np.array(orbits), np.array(tow_s, np.float64), places_m, model, out)
    return out
