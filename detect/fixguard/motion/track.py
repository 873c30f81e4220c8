"""One receiver's fixes, each with what the other sensors had measured by then."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fixguard.motion.inertial import Integral
from fixguard.motion.samples import Fix
from fixguard.motion.series import Roughness, Series

MIN_SATELLITES = 6  # With fewer, losing one moves the fix by tens of metres.
GOOD_ACCURACY_M = 2.0
SPAN_S = 25.0
MAX_M_S2 = 15.0
MAX_FIX_GAP_S = 2.6
# The compass is proven while the IMU and the receiver agree on the direction of each manoeuvre.
COMPASS_LAG_S = 10.0
COMPASS_COSINE = 0.85
WGS84_RADIUS_M = 6_378_137.0
WGS84_ECCENTRICITY_2 = 6.69437999014e-3


@dataclass(slots=True)
class Point:
    """Vectors have north as the real part and east as the imaginary."""

    fix: Fix
    position_m: complex
    velocity_m_s: complex
    unexplained_m: complex  # Position less the integral of velocity.
    quality: float  # How many times worse than a good fix its count of satellites makes it.
    claimed: float  # The same by the receiver's own estimate.
    armed: bool
    changes: int  # Of fix type so far.
    inertial: tuple[Integral, ...] = ()
    compass_proven: bool = False
    baro_m: float | None = None
    baro_run: int = 0
    flow: tuple[complex, int] | None = None  # Distance gone, and the unbroken run it belongs to.
    vision: tuple[complex, int] | None = None
    wind_m_s: complex | None = None
    other_m: complex | None = None  # Where the other receiver is, from this one.


class Outage(NamedTuple):
    before: Point
    after: Point
    unexplained_m: complex  # By the mean of the two velocities.


def offset_m(origin: Fix, fix: Fix) -> complex:
    # Midway, so that the way to a wild fix and the way back cancel.
    latitude_rad = math.radians(origin.latitude_deg + fix.latitude_deg) / 2
    bulge = 1 - WGS84_ECCENTRICITY_2 * math.sin(latitude_rad) ** 2
    across_m = WGS84_RADIUS_M / math.sqrt(bulge)
    east_deg = (fix.longitude_deg - origin.longitude_deg + 180) % 360 - 180
    return complex(
        math.radians(fix.latitude_deg - origin.latitude_deg)
        * (across_m * (1 - WGS84_ECCENTRICITY_2) / bulge),
        math.radians(east_deg) * across_m * math.cos(latitude_rad),
    )


def usable(fix: Fix) -> bool:
    enough = fix.satellites is None or fix.satellites >= MIN_SATELLITES
    # Some receivers claim a fix at 0, 0 while they start under interference.
    return fix.fix_type >= 3 and enough and (fix.latitude_deg, fix.longitude_deg) != (0, 0)


class Track:
    def __init__(self) -> None:
        self.points: Series[Point] = Series(SPAN_S, MAX_FIX_GAP_S)
        self.position_jitter = Roughness(0.1, 2.0)
        self.velocity_jitter = Roughness(0.1, 1.0)
        self.height_jitter = Roughness(0.3, 3.0)
        self.outage: Outage | None = None  # The one just before `points`, if in flight.
        self._agreement = 0.0  # Of the IMU's changes of velocity with the receiver's, lately.
        self._activity = 0.0

    def add(self, fix: Fix, velocity_m_s: complex, armed: bool) -> Point:
        # A dozen satellites give a good geometry; each one fewer than ten costs more.
        quality = 1 + max(10 - (fix.satellites or 10), 0) ** 2 / 6
        claimed = max((fix.accuracy_m or 0) / GOOD_ACCURACY_M, 1.0)
        point = Point(fix, 0j, velocity_m_s, 0j, quality, claimed, armed, 0)
        if self.points.fresh(fix.t_s):
            last = self.points.items[-1]
            step_s = fix.t_s - last.fix.t_s
            moved_m = offset_m(last.fix, fix)
            unexplained_m = moved_m - (velocity_m_s + last.velocity_m_s) * (step_s / 2)
            if abs(velocity_m_s - last.velocity_m_s) > 2 + MAX_M_S2 * step_s:
                # One of the two may be corrupt, and would stay in the integral for good.
                either_m = (moved_m - v * step_s for v in (velocity_m_s, last.velocity_m_s))
                unexplained_m = min(unexplained_m, *either_m, key=abs)
            point.position_m = last.position_m + moved_m
            point.unexplained_m = last.unexplained_m + unexplained_m
            point.changes = last.changes + (fix.fix_type != last.fix.fix_type)
            self.position_jitter.add(unexplained_m, step_s)
        elif self.points.items:
            last = self.points.items[-1]
            blind_s = fix.t_s - last.fix.t_s
            unexplained_m = (
                offset_m(last.fix, fix) - (velocity_m_s + last.velocity_m_s) * blind_s / 2
            )
            self.outage = Outage(last, point, unexplained_m) if armed and last.armed else None
        self.points.add(fix.t_s, point)
        return point

    def learn(self) -> None:
        """Once the latest point has its other sensors."""
        if len(self.points.items) < 2:
            return
        last, point = self.points.items[-2:]
        step_s = point.fix.t_s - last.fix.t_s
        if point.baro_m is not None and last.baro_m is not None:
            climb_m = point.fix.height_m - last.fix.height_m
            self.height_jitter.add(climb_m - (point.baro_m - last.baro_m), step_s)
        if point.inertial and last.inertial and point.inertial[1].run == last.inertial[1].run:
            felt_m_s = point.inertial[1].velocity_m_s - last.inertial[1].velocity_m_s
            self.velocity_jitter.add(point.velocity_m_s - last.velocity_m_s - felt_m_s, step_s)
        start = self.points.items[max(self.points.before(point.fix.t_s - 0.9), 0)]
        if point.inertial and start.inertial and point.inertial[1].run == start.inertial[1].run:
            felt_m_s = point.inertial[1].velocity_m_s - start.inertial[1].velocity_m_s
            product = (point.velocity_m_s - start.velocity_m_s) * felt_m_s.conjugate()
            share = min(step_s / COMPASS_LAG_S, 1.0)
            self._agreement += (product.real - self._agreement) * share
            self._activity += (abs(product) - self._activity) * share
            point.compass_proven = self._agreement > max(COMPASS_COSINE * self._activity, 0.02)
