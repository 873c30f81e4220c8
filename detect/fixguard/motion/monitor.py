"""Takes an autopilot's samples in order, and judges each fix against the rest."""

import cmath
import math

from fixguard.motion import checks
from fixguard.motion.clock import ClockCheck
from fixguard.motion.inertial import MAX_ATTITUDE_AGE_S, Inertial
from fixguard.motion.samples import (
    Airspeed,
    Armed,
    Attitude,
    Fix,
    Flow,
    GnssTime,
    Imu,
    Pressure,
    Sample,
    Vision,
)
from fixguard.motion.series import Series
from fixguard.motion.track import MAX_FIX_GAP_S, Point, Track, offset_m, usable

Ratios = dict[str, float]  # By check: residual over limit, so more than one is a finding.

SEA_LEVEL_PA = 101_325.0
MIN_FIX_STEP_S = 0.04
BARO_GLITCH_M = 4.0
# Flow needs texture, and a height at which the ground is in focus and a rangefinder reaches it.
MIN_FLOW_QUALITY = 50
FLOW_DISTANCES_M = (0.5, 40.0)
MAX_FLOW_RAD_S = 2.0  # Common sensors saturate a little above this.
MIN_AIRSPEED_M_S = 10.0  # Below this a pitot tube reads mostly noise, and a VTOL is hovering.
CHECKS = (
    checks.position,
    checks.imu,
    checks.barometer,
    checks.second_gnss,
    checks.optical_flow,
    checks.visual_odometry,
    checks.airspeed,
)


class MotionMonitor:
    """Start a new one when the autopilot reboots."""

    def __init__(self, *, armed: bool = True) -> None:
        self.armed = armed  # A log that does not say has usually begun at arming.
        self._inertial = Inertial()
        self._tracks = (Track(), Track())
        self._usable_s = [-math.inf, -math.inf]
        self._clock = ClockCheck()
        self._baro: Series[tuple[float, int]] = Series(2.0, 1.6)
        self._flow: Series[tuple[complex, int]] = Series(2.0, 0.6)
        self._vision: Series[tuple[complex, int]] = Series(2.0, 0.6)
        self._vision_resets = 0
        self._runs = 0
        self._airspeed: Airspeed | None = None
        self._density_ratio = 1.0

    def add(self, sample: Sample) -> Ratios | None:
        """Readers pass on only finite values."""
        match sample:
            case Imu():
                self._inertial.add_imu(sample)
            case Attitude():
                self._inertial.add_attitude(sample)
            case Fix():
                return self._add_fix(sample)
            case Pressure(t_s, pressure_pa) if pressure_pa > 0 and self._baro.is_new(t_s):
                share = pressure_pa / SEA_LEVEL_PA  # In the standard atmosphere.
                self._add_height(t_s, 44_330 * (1 - share**0.190263))
                self._density_ratio = share**0.809737
            case GnssTime(t_s) if t_s - max(self._usable_s) < MAX_FIX_GAP_S:
                ratio = self._clock.add(sample)
                return None if ratio is None else {"gnss_time": ratio}
            case Flow():
                self._add_flow(sample)
            case Vision(t_s, x_m, y_m, resets) if self._vision.is_new(t_s):
                self._add_vision(t_s, complex(x_m, y_m), resets)
            case Airspeed():
                self._airspeed = sample
            case Armed():
                self.armed = sample.armed
        return None

    def _heading_rad(self, t_s: float) -> float | None:
        attitude = self._inertial.attitude
        return attitude.yaw_rad if attitude and t_s - attitude.t_s < MAX_ATTITUDE_AGE_S else None

    def _add_height(self, t_s: float, height_m: float) -> None:
        series = self._baro
        run = self._runs + 1
        if series.fresh(t_s):
            last_m, last_run = series.items[-1]
            step_s = t_s - series.times_s[-1]
            earlier = max(series.before(series.times_s[-1] - 0.3), 0)
            span_s = series.times_s[-1] - series.times_s[earlier]
            climb_m_s = (last_m - series.items[earlier][0]) / span_s if span_s else 0.0
            # Sunlight or a gust on the sensor moves it as no airframe can.
            if abs(height_m - last_m - climb_m_s * step_s) < BARO_GLITCH_M + 10 * step_s**2:
                run = last_run
        self._runs = max(self._runs, run)
        series.add(t_s, (height_m, run))

    def _add_flow(self, flow: Flow) -> None:
        series = self._flow
        good = (
            flow.quality >= MIN_FLOW_QUALITY
            and FLOW_DISTANCES_M[0] <= flow.distance_m <= FLOW_DISTANCES_M[1]
            and math.hypot(flow.x_rad_s, flow.y_rad_s) < MAX_FLOW_RAD_S
            and self._heading_rad(flow.t_s) is not None
        )
        if not (good and series.is_new(flow.t_s)):
            return
        if series.fresh(flow.t_s):
            gone_m, run = series.items[-1]
            velocity_m_s = self._inertial.level(flow.y_rad_s, -flow.x_rad_s) * flow.distance_m
            series.add(flow.t_s, (gone_m + velocity_m_s * (flow.t_s - series.times_s[-1]), run))
        else:
            self._runs += 1
            series.add(flow.t_s, (0j, self._runs))

    def _add_vision(self, t_s: float, position_m: complex, resets: int) -> None:
        series = self._vision
        run = self._runs + 1
        if series.fresh(t_s) and resets == self._vision_resets:
            last_m, last_run = series.items[-1]
            # Closing a loop moves it faster than any vehicle that it can track.
            if abs(position_m - last_m) < 1 + 20 * (t_s - series.times_s[-1]):
                run = last_run
        self._runs, self._vision_resets = max(self._runs, run), resets
        series.add(t_s, (position_m, run))

    def _add_fix(self, fix: Fix) -> Ratios | None:
        track = self._tracks[fix.receiver]
        if not usable(fix):
            # The autopilot flies on whichever receiver has a fix.
            other_has_fix = fix.t_s - self._usable_s[1 - fix.receiver] < MAX_FIX_GAP_S
            return None if other_has_fix else {"autopilot_fix": math.inf}
        if fix.t_s - self._usable_s[fix.receiver] < MIN_FIX_STEP_S:
            return None
        self._usable_s[fix.receiver] = fix.t_s
        ratios = {"autopilot_fix": 0.0}
        if fix.north_m_s is None or fix.east_m_s is None:
            return ratios
        self._attach(track.add(fix, complex(fix.north_m_s, fix.east_m_s), self.armed))
        track.learn()
        # A spare receiver is often the poorer one, so it is judged only while it is the only one.
        if fix.receiver == 0 or fix.t_s - self._usable_s[0] > MAX_FIX_GAP_S:
            for check in CHECKS:
                if (ratio := check(track)) is not None:
                    ratios[check.__name__] = ratio
        return ratios

    def _attach(self, point: Point) -> None:
        fix = point.fix
        t_s = fix.t_s
        integrals = [self._inertial.at(t_s - latency_s) for latency_s in checks.LATENCIES_S]
        point.inertial = tuple(filter(None, integrals)) if all(integrals) else ()
        if self._baro.fresh(t_s):
            point.baro_m, point.baro_run = self._baro.items[self._baro.before(t_s)]
        if self._flow.fresh(t_s):
            point.flow = self._flow.items[-1]
        if self._vision.fresh(t_s):
            point.vision = self._vision.items[-1]

        air, heading_rad = self._airspeed, self._heading_rad(t_s)
        if (
            air
            and t_s - air.t_s < 1.5
            and air.indicated_m_s > MIN_AIRSPEED_M_S
            and heading_rad is not None
        ):
            true_m_s = air.indicated_m_s / math.sqrt(self._density_ratio)
            point.wind_m_s = point.velocity_m_s - cmath.rect(true_m_s, heading_rad)

        others = self._tracks[1 - fix.receiver].points
        if others.fresh(t_s) and max(others.items[-1].quality, others.items[-1].claimed) < 2:
            other = others.items[-1]
            point.other_m = offset_m(fix, other.fix) + other.velocity_m_s * (t_s - other.fix.t_s)
