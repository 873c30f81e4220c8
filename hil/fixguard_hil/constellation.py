"""A synthetic constellation shaped like GPS: six planes of five satellites in circular orbits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

EARTH_RADIUS_M = 6_371_000.0
EARTH_RATE_RAD_S = 7.2921151467e-5
ORBIT_RADIUS_M = 26_559_700.0
ORBIT_RATE_RAD_S = float(np.sqrt(3.986005e14 / ORBIT_RADIUS_M**3))
INCLINATION_RAD = float(np.radians(55))
PLANES = 6
PER_PLANE = 5
MASK_RAD = float(np.radians(5))


@dataclass(frozen=True)
class Sky:
    """The satellites in view; arrays are by satellite, then by time."""

    prns: NDArray[np.int64]
    range_m: Floats
    direction: Floats  # Unit vectors: east, north, up.


def _offsets_m(slots: NDArray[np.int64], t_s: Floats, latitude_rad: float) -> Floats:
    """From a site at longitude zero to each satellite: east, north, up."""
    plane, place = np.divmod(slots[:, None], PER_PLANE)
    anomaly = (
        2 * np.pi * (place / PER_PLANE + plane / (PLANES * PER_PLANE)) + ORBIT_RATE_RAD_S * t_s
    )
    node = 2 * np.pi * plane / PLANES - EARTH_RATE_RAD_S * t_s
    along, across = np.cos(anomaly), np.sin(anomaly)
    x = along * np.cos(node) - across * np.cos(INCLINATION_RAD) * np.sin(node)
    y = along * np.sin(node) + across * np.cos(INCLINATION_RAD) * np.cos(node)
    z = across * np.sin(INCLINATION_RAD)
    sine, cosine = np.sin(latitude_rad), np.cos(latitude_rad)
    up = cosine * x + sine * z - EARTH_RADIUS_M / ORBIT_RADIUS_M
    offsets: Floats = np.stack([y, cosine * z - sine * x, up], axis=-1)
    return offsets * ORBIT_RADIUS_M


def random_sky(rng: np.random.Generator, t_s: Floats, track_m: Floats, channels: int) -> Sky:
    """The highest satellites over a random place and time, seen from a vehicle on `track_m`."""
    latitude_rad = float(np.radians(rng.uniform(-65, 65)))
    t_s = t_s + rng.uniform(0, 86_400)
    first = _offsets_m(np.arange(PLANES * PER_PLANE), t_s[:1], latitude_rad)[:, 0]
    height = first[:, 2] / np.linalg.norm(first, axis=1)
    slots = np.argsort(-height)[: min(channels, int((height > np.sin(MASK_RAD)).sum()))]
    offsets_m = _offsets_m(slots, t_s, latitude_rad) - track_m
    range_m = np.linalg.norm(offsets_m, axis=-1)
    return Sky(slots + 1, range_m, offsets_m / range_m[..., None])
