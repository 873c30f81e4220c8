"""The motion checks. Each gives its worst residual over its limit, or None if it cannot run."""

import math
from collections.abc import Callable

from fixguard.motion.track import Point, Track

HOLD_S = 0.4
# A receiver's output is this old when the autopilot stamps it; each is tried.
LATENCIES_S = (0.0, 0.12, 0.25)
GRAVITY_M_S2 = 9.80665
MAX_CLAIM = 3.0
BLIND_SPEED_M_S = 60.0  # What a vehicle may gain while it has no fix.


def _slack(a: Point, b: Point) -> float:
    """By how much a poor fix widens a limit."""
    # In flight, the receiver's own estimate counts only from before, and only so far, because a
    # spoofer inflates it. On the ground, among reflections and people, it is the best guide.
    if a.armed and b.armed:
        return max(a.quality, b.quality, min(a.claimed, MAX_CLAIM))
    return 2 * max(a.quality**2, b.quality**2, a.claimed**2, b.claimed**2)


def _span_s(a: Point, b: Point) -> float:
    return b.fix.t_s - a.fix.t_s


def position(track: Track) -> float | None:
    """Position comes from the code and velocity from the carrier, and the two must add up."""

    def ratio(a: Point, b: Point) -> float:
        speed_m_s = max(abs(a.velocity_m_s), abs(b.velocity_m_s))
        limit_m = (
            # A satellite that comes or goes moves the fix by a metre or two.
            (3.2 + 0.15 * _span_s(a, b)) * _slack(a, b)
            # Gaining or losing corrections moves it to another datum.
            + 10 * (a.changes != b.changes)
            + 2 * track.position_jitter.value
            # Stamps jitter, and velocity is smoothed differently from position.
            + 0.05 * speed_m_s
            + 0.15 * abs(b.velocity_m_s - a.velocity_m_s)
        )
        return abs(b.unexplained_m - a.unexplained_m) / limit_m

    worst = track.points.sustained(HOLD_S, (0.4, 2, 4, 6.5, 9.5), ratio)
    return None if worst is None else max(worst, _leap(track))


def _leap(track: Track) -> float:
    """Whether the fix has come back from an outage further off than the vehicle could have gone."""
    if track.outage is None:
        return 0.0
    before, after, unexplained_m = track.outage
    now = track.points.items[-1]
    # The first fixes can be far off by themselves. One that stays there, and is good, is not.
    if not 3 <= _span_s(after, now) <= 20 or max(now.quality, now.claimed) > 2:
        return 0.0
    blind_s = _span_s(before, after)
    speed_m_s = BLIND_SPEED_M_S + abs(before.velocity_m_s) + abs(after.velocity_m_s)
    # Accelerating one way for half the time and back for the rest gains a quarter of a t squared.
    reach_m = min(GRAVITY_M_S2 * blind_s / 4, speed_m_s) * blind_s
    return abs(unexplained_m + now.unexplained_m) / (reach_m + 30 * _slack(before, now))


def imu(track: Track) -> float | None:
    """Over a few seconds only: after that the autopilot's attitude has followed the spoofer."""

    def ratio(a: Point, b: Point) -> float:
        if not (a.inertial and b.inertial and a.inertial[0].run == b.inertial[-1].run):
            return 0.0
        seen_m_s = b.velocity_m_s - a.velocity_m_s
        variance = max(b.inertial[0].variance_m2_s2 - a.inertial[-1].variance_m2_s2, 0.0)
        steady_m_s = (
            1.0 * _slack(a, b)
            + 0.25 * _span_s(a, b)  # A degree and a half of tilt.
            + math.hypot(2 * math.sqrt(variance), 2 * track.velocity_jitter.value)
        )
        best = math.inf
        for start, end in zip(a.inertial, b.inertial, strict=True):
            felt_m_s = end.velocity_m_s - start.velocity_m_s
            # A compass can be wrong by any angle, so until it is proven only sizes are compared.
            size_m_s = abs(felt_m_s)
            over = abs(abs(seen_m_s) - size_m_s) / (steady_m_s + 0.2 * size_m_s)
            if a.compass_proven:
                over = max(over, abs(seen_m_s - felt_m_s) / (steady_m_s + 0.35 * size_m_s))
            best = min(best, over)
        return best

    if not track.points.items[-1].inertial:
        return None
    return track.points.sustained(HOLD_S, (0.4, 2), ratio)


def barometer(track: Track) -> float | None:
    def ratio(a: Point, b: Point) -> float:
        if a.baro_m is None or b.baro_m is None or a.baro_run != b.baro_run:
            return 0.0
        climb_m = b.baro_m - a.baro_m
        head_m = max(abs(a.velocity_m_s), abs(b.velocity_m_s)) ** 2 / (2 * GRAVITY_M_S2)
        limit_m = (
            # GNSS height is twice as noisy as position, and rotor wash is worth a few metres.
            (7 + 0.3 * _span_s(a, b)) * _slack(a, b)
            + 20 * (a.changes != b.changes)
            + 2 * track.height_jitter.value
            # Air 30 degrees off the standard temperature is a tenth thicker or thinner, the two
            # sensors lag differently, and the static port feels part of the dynamic pressure.
            + abs(climb_m) * (0.12 + 0.5 / _span_s(a, b))
            + 0.4 * head_m
        )
        return abs(b.fix.height_m - a.fix.height_m - climb_m) / limit_m

    if track.points.items[-1].baro_m is None:
        return None
    return track.points.sustained(HOLD_S, (2, 5, 7.5, 9.5, 20), ratio)


def second_gnss(track: Track) -> float | None:
    """Two antennas on one airframe see the same reflections and the same sky, to a few metres."""

    def ratio(a: Point, b: Point) -> float:
        if a.other_m is None or b.other_m is None:
            return 0.0
        # The two may be stamped up to half a second apart.
        lag_m = 0.25 * (abs(a.velocity_m_s) + abs(b.velocity_m_s))
        return min(abs(b.other_m), abs(b.other_m - a.other_m)) / (12 * _slack(a, b) + lag_m)

    if track.points.items[-1].other_m is None:
        return None
    return track.points.sustained(1.0, (1, 5, 10, 22), ratio)


def _odometry(
    track: Track, read: Callable[[Point], tuple[complex, int] | None], *, has_heading: bool
) -> float | None:
    def ratio(a: Point, b: Point) -> float:
        start, end = read(a), read(b)
        if not (start and end and start[1] == end[1]):
            return 0.0
        seen_m, felt_m = b.position_m - a.position_m, end[0] - start[0]
        error_m = abs(seen_m - felt_m) if has_heading else abs(abs(seen_m) - abs(felt_m))
        # The scale comes from a rangefinder or a lens, and the heading from a compass.
        limit_m = (4 + 0.2 * _span_s(a, b)) * _slack(a, b) + 0.4 * max(abs(felt_m), abs(seen_m))
        return error_m / limit_m

    return (
        track.points.sustained(1.0, (3, 6, 12, 22), ratio) if read(track.points.items[-1]) else None
    )


def optical_flow(track: Track) -> float | None:
    return _odometry(track, lambda point: point.flow, has_heading=True)


def visual_odometry(track: Track) -> float | None:
    return _odometry(track, lambda point: point.vision, has_heading=False)


def airspeed(track: Track) -> float | None:
    """A false velocity looks like wind. Gusts reach 8 m/s, and shear adds 3 m/s in 30 m."""

    def ratio(a: Point, b: Point) -> float:
        if a.wind_m_s is None or b.wind_m_s is None:
            return 0.0
        # In a turn, an error of the pitot tube or the compass turns with the aircraft.
        turned_m_s = abs(b.velocity_m_s - b.wind_m_s - a.velocity_m_s + a.wind_m_s)
        climb_m = abs((b.baro_m or 0) - (a.baro_m or 0))
        return abs(b.wind_m_s - a.wind_m_s) / (8 + 0.1 * climb_m + 0.4 * turned_m_s)

    if track.points.items[-1].wind_m_s is None:
        return None
    return track.points.sustained(3.0, (5, 18), ratio)
