"""The satellites of a scenario: a user's ephemerides, or six planes of five shaped like GPS."""

import math
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

import numpy as np

from fixguard.errors import FixguardError
from fixguard.observations import WEEK_S, Records
from fixguard_hil.gps.atmosphere import Ionosphere
from fixguard_hil.gps.earth import enu_axes, to_ecef
from fixguard_hil.gps.message import as_broadcast
from fixguard_hil.gps.navigation_file import nearest, read_navigation
from fixguard_hil.gps.orbits import EPHEMERIS, GPS_EPOCH, GRAVITY_M3_S2, Floats, sightings
from fixguard_hil.gps.solver import MASK_RAD
from fixguard_hil.scenario import Scenario

PLANES = 6
PER_PLANE = 5
ORBIT_RADIUS_M = 26_559_700.0
WEEK = 2400
EPHEMERIS_S = 7200  # A new one is broadcast this often.
FRAME_S = 30
LEAD_S = 8  # Before a frame: time enough for a receiver to lock and catch its first ephemeris.


@dataclass(frozen=True)
class Sky:
    orbits: Records  # Of the satellites in view, the highest first.
    ionosphere: Ionosphere
    week: int
    tow_s: float  # At sample 0.
    site_m: Floats  # ECEF.
    axes: Floats  # Rows: east, north and up.


@cache
def _synthetic(toe_s: float) -> Records:
    slots = np.arange(PLANES * PER_PLANE)
    plane, place = np.divmod(slots, PER_PLANE)
    rng = np.random.default_rng(0)
    orbits = np.zeros(len(slots), EPHEMERIS)
    orbits["prn"], orbits["iode"] = slots + 1, toe_s // EPHEMERIS_S + 1
    orbits["toe"] = orbits["toc"] = toe_s
    orbits["sqrt_a"], orbits["i0"] = math.sqrt(ORBIT_RADIUS_M), math.radians(55)
    orbits["e"] = rng.uniform(0.001, 0.015, len(slots))
    orbits["af0"] = rng.uniform(-2e-4, 2e-4, len(slots))
    turns = place / PER_PLANE + plane / len(slots)
    anomaly_rad = math.tau * turns + math.sqrt(GRAVITY_M3_S2 / ORBIT_RADIUS_M**3) * toe_s
    orbits["m0"] = anomaly_rad % math.tau - math.pi
    orbits["omega0"] = math.tau * (plane + 0.5) / PLANES - math.pi
    return as_broadcast(orbits)


def _from_file(scenario: Scenario, start_s: float | None) -> tuple[Records, Ionosphere, float]:
    assert scenario.ephemeris is not None
    orbits, ionosphere = read_navigation(scenario.ephemeris)
    times_s = orbits["week"] * WEEK_S + orbits["toe"]
    if start_s is None:
        start_s = float(np.sort(times_s)[len(times_s) // 2]) // FRAME_S * FRAME_S - LEAD_S
    week, tow_s = divmod(start_s + scenario.duration_s / 2, WEEK_S)
    chosen = nearest(orbits, int(week), tow_s)
    if not len(chosen):
        first, last = (GPS_EPOCH + timedelta(seconds=f(times_s)) for f in (min, max))
        raise FixguardError(
            f"{scenario.ephemeris} covers {first} to {last}, and has nothing for {scenario.start}"
        )
    return as_broadcast(chosen), ionosphere, start_s


def find_sky(scenario: Scenario, rng: np.random.Generator) -> Sky:
    """With no start given, the synthetic sky's time of day is random."""
    start_s = (scenario.start - GPS_EPOCH).total_seconds() if scenario.start else None
    if scenario.ephemeris:
        orbits, ionosphere, start_s = _from_file(scenario, start_s)
    else:
        if start_s is None:
            start_s = WEEK * WEEK_S + int(rng.integers(1, 86_400 // FRAME_S)) * FRAME_S - LEAD_S
        toe_s = start_s % WEEK_S // EPHEMERIS_S * EPHEMERIS_S + EPHEMERIS_S // 2
        orbits, ionosphere = _synthetic(toe_s), np.zeros(8)
    week, tow_s = divmod(float(start_s), WEEK_S)
    place = math.radians(scenario.latitude_deg), math.radians(scenario.longitude_deg)
    site_m = np.array(to_ecef(*place, scenario.height_m))
    ends_s = tow_s + np.array([0, scenario.duration_s])
    elevation_rad = sightings(orbits, ends_s, site_m, ionosphere)["elevation_rad"]
    order = np.argsort(-elevation_rad.sum(axis=1))
    seen = order[elevation_rad[order].max(axis=1) > MASK_RAD]
    if not len(seen):
        raise FixguardError(f"{scenario.ephemeris}: none of its satellites is over the horizon")
    return Sky(orbits[seen], ionosphere, int(week), tow_s, site_m, np.array(enu_axes(*place)))
