"""Horizontal velocity from the IMU alone. North is the real part and east the imaginary."""

import math
from typing import NamedTuple

from fixguard.motion.samples import Attitude, Imu
from fixguard.motion.series import Series

# Slower than this, samples miss whole manoeuvres.
MAX_IMU_GAP_S = 0.3
MAX_ATTITUDE_AGE_S = 0.6
KEEP_EVERY_S = 0.015
# A knock or a tumble saturates the sensors, and the attitude takes this long to recover.
UPSET_M_S2 = 50.0
UPSET_RAD_S = 6.0
RECOVERY_S = 10.0


class Integral(NamedTuple):
    velocity_m_s: complex
    variance_m2_s2: float  # Gathered since `run` began.
    run: int  # Only integrals of one unbroken run can be compared.


class Inertial:
    def __init__(self) -> None:
        self.attitude: Attitude | None = None
        self._rows = (0j, 0j, 0j)
        self._turn_rad = (0.0, 0.0, 0.0)  # Since the attitude was stamped.
        self._imu: Imu | None = None
        self._force_m_s2 = 0j
        self._velocity_m_s = 0j
        self._variance = 0.0
        self._run = 0
        self._upset_s = -math.inf
        self._history: Series[Integral] = Series(2.0, MAX_IMU_GAP_S)

    def add_attitude(self, attitude: Attitude) -> None:
        t_s, roll, pitch, yaw = self.attitude = attitude
        sin_roll, cos_roll, sin_pitch = math.sin(roll), math.cos(roll), math.sin(pitch)
        heading = complex(math.cos(yaw), math.sin(yaw))
        self._rows = (
            heading * math.cos(pitch),
            heading * complex(sin_roll * sin_pitch, cos_roll),
            heading * complex(cos_roll * sin_pitch, -sin_roll),
        )
        if imu := self._imu:
            age_s = imu.t_s - t_s if abs(imu.t_s - t_s) < MAX_IMU_GAP_S else 0.0
            self._turn_rad = (imu.x_rad_s * age_s, imu.y_rad_s * age_s, imu.z_rad_s * age_s)

    def level(self, forward: float, right: float) -> complex:
        """A vector of the body's own plane, as north and east."""
        return self._rows[0] * forward + self._rows[1] * right

    def add_imu(self, imu: Imu) -> None:
        t_s, x, y, z, x_rad_s, y_rad_s, z_rad_s = imu
        last = self._imu
        step_s = t_s - last.t_s if last else math.inf
        if step_s <= 0:
            return
        self._imu = imu
        stale = self.attitude is None or t_s - self.attitude.t_s > MAX_ATTITUDE_AGE_S
        if math.hypot(x, y, z) > UPSET_M_S2 or math.hypot(x_rad_s, y_rad_s, z_rad_s) > UPSET_RAD_S:
            self._upset_s = t_s
        if step_s > MAX_IMU_GAP_S or stale or t_s - self._upset_s < RECOVERY_S:
            self._run += 1
            self._variance = 0.0
            self._history.clear()
            return
        # The gyros carry the attitude on to this sample.
        a, b, c = self._turn_rad
        a, b, c = self._turn_rad = (
            a + x_rad_s * step_s,
            b + y_rad_s * step_s,
            c + z_rad_s * step_s,
        )
        forward, right, down = self._rows
        force = (
            forward * (x + b * z - c * y) + right * (y + c * x - a * z) + down * (z + a * y - b * x)
        )
        # Vibration that the sampling aliases, and manoeuvres that it misses, both show as change
        # from one sample to the next. GNSS has no part in this measure, so it cannot be trained.
        # Slow samples also alias the airframe's own swaying, which does not average out.
        change_m_s = abs(force - self._force_m_s2) * step_s
        self._variance += change_m_s * change_m_s / 2 * max(step_s / 0.04, 1.0)
        self._velocity_m_s += (force + self._force_m_s2) * (step_s / 2)
        self._force_m_s2 = force
        history = self._history
        if not history.times_s or t_s - history.times_s[-1] >= KEEP_EVERY_S:
            history.add(t_s, Integral(self._velocity_m_s, self._variance, self._run))

    def at(self, t_s: float) -> Integral | None:
        history = self._history
        index = history.before(t_s)
        if index < 0 or not history.fresh(t_s):
            return None
        item = history.items[index]
        if index + 1 == len(history.items):
            ahead_m_s = self._force_m_s2 * (t_s - history.times_s[index])
        else:
            start_s, end_s = history.times_s[index : index + 2]
            change_m_s = history.items[index + 1].velocity_m_s - item.velocity_m_s
            ahead_m_s = change_m_s * ((t_s - start_s) / (end_s - start_s))
        return Integral(item.velocity_m_s + ahead_m_s, item.variance_m2_s2, item.run)
