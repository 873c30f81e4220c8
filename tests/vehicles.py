"""A simulated vehicle's MAVLink, for tests of the motion checks and of the daemon."""

import cmath
import math
import struct

import numpy as np
from pymavlink.dialects.v20 import all as mavlink

from fixguard.motion.samples import Fix

ARDUPILOT, PX4 = mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA, mavlink.MAV_AUTOPILOT_PX4
QUADROTOR, FIXED_WING, ROVER = 2, 1, 10
STEP_S = 0.02
METRES_PER_DEGREE = (111_229.0, 71_695.8)  # At 50 degrees north.


class Vehicle:
    """Weaves northwards, level. `step` gives 20 ms of messages; `attack` is an Injection."""

    def __init__(self, autopilot=ARDUPILOT, kind=QUADROTOR, mode=5, system=7, seed=0):
        self.autopilot, self.kind, self.mode, self.system = autopilot, kind, mode, system
        self.rng = np.random.default_rng(seed)
        self.codec = mavlink.MAVLink(None, system, 1)
        self.camera = mavlink.MAVLink(None, system, 197)
        self.steps = 500
        self.armed = True
        self.attack = None
        self.fix_type, self.satellites = 3, 14
        self.cruise_m_s = 2.0
        self.pressure_hpa = 1000.0
        self.vibration_m_s2 = 0.5
        self.compass_error_rad = 0.0
        self.position_m = 0j
        self.extras = set()
        self.throttle_us = None
        self.fuses_gnss = True
        self._frozen_us = 0

    @property
    def boot_s(self):
        return self.steps * STEP_S

    def step(self):
        self.steps += 1
        t_s, boot_us, boot_ms = self.boot_s, round(self.boot_s * 1e6), round(self.boot_s * 1e3)
        velocity = self.cruise_m_s + cmath.rect(1.5, 0.6 * t_s)
        force = cmath.rect(0.9, 0.6 * t_s + math.pi / 2)
        self.position_m += velocity * STEP_S
        force += complex(*self.rng.normal(0, self.vibration_m_s2, 2))
        milli_g = (round(force.real / 9.81e-3), round(force.imag / 9.81e-3), -1000)
        imu = mavlink.MAVLink_raw_imu_message(boot_us, *milli_g, *[0] * 6)
        if self.autopilot == PX4:
            imu = mavlink.MAVLink_scaled_imu_message(boot_ms, *milli_g, *[0] * 6)
        messages = [imu]
        if self.steps % 2 == 0:
            messages.append(
                mavlink.MAVLink_attitude_message(boot_ms, 0, 0, self.compass_error_rad, 0, 0, 0)
            )
        if self.steps % 10 == 0:
            messages.append(
                mavlink.MAVLink_scaled_pressure_message(boot_ms, self.pressure_hpa, 0, 0)
            )
            messages += self._extras(boot_us, velocity)
            messages.append(self._gps(0, velocity))
        if self.steps % 50 == 1:
            messages += self._state(boot_us)
        return b"".join(map(self.pack, messages))

    def pack(self, message):
        codec = self.camera if message.get_type() == "VISION_POSITION_ESTIMATE" else self.codec
        codec.seq = (codec.seq + 1) % 256
        return message.pack(codec)

    def fly(self, duration_s):
        return b"".join(self.step() for _ in range(round(duration_s / STEP_S)))

    def _gps(self, receiver, velocity):
        place = self.position_m + complex(*self.rng.normal(0, 0.05, 2))
        degrees = (50 + place.real / METRES_PER_DEGREE[0], 10 + place.imag / METRES_PER_DEGREE[1])
        fix = Fix(self.boot_s, receiver, 3, *degrees, 110.0, velocity.real, velocity.imag, 14, 1.0)
        fix = self.attack.apply(fix) if self.attack else fix
        if self.fix_type >= 3:
            self._frozen_us = round(self.boot_s * 1e6)
        stamp_us = self._frozen_us
        if self.autopilot == PX4:
            shift_s = self.attack.size if self.attack and self.attack.kind == "time jump" else 0
            stamp_us += round(
                (1.8e9 + shift_s * (shift_s and self.boot_s > self.attack.start_s)) * 1e6
            )
        speed_m_s, course_rad = cmath.polar(complex(fix.north_m_s, fix.east_m_s))
        values = (
            *(
                stamp_us,
                self.fix_type,
                round(fix.latitude_deg * 1e7),
                round(fix.longitude_deg * 1e7),
            ),
            *(round(fix.height_m * 1e3), 80, 120, round(speed_m_s * 100)),
            *(round(math.degrees(course_rad) * 100) % 36000, self.satellites),
        )
        if receiver:
            return mavlink.MAVLink_gps2_raw_message(*values, 0, 0)
        return mavlink.MAVLink_gps_raw_int_message(*values, 0, 1000)

    def _extras(self, boot_us, velocity):
        flow = velocity / 10  # From ten metres up.
        turned = self.position_m * 1j  # A camera knows nothing of north.
        messages = {
            "gps2": self._gps(1, velocity),
            "flow": mavlink.MAVLink_optical_flow_message(
                boot_us, 0, 0, 0, -flow.imag, flow.real, 200, 10
            ),
            "flow_rad": mavlink.MAVLink_optical_flow_rad_message(
                boot_us, 0, 100_000, -flow.imag / 10, flow.real / 10, 0, 0, 0, 0, 200, 0, 10
            ),
            "vision": mavlink.MAVLink_vision_position_estimate_message(
                boot_us, turned.real, turned.imag, 0, 0, 0, 0
            ),
            "pitot": mavlink.MAVLink_vfr_hud_message(self.cruise_m_s, 0, 0, 0, 0, 0),
        }
        return [messages[name] for name in sorted(self.extras)]

    def _state(self, boot_us):
        sensors = mavlink.MAV_SYS_STATUS_SENSOR_DIFFERENTIAL_PRESSURE * ("pitot" in self.extras)
        sensors |= mavlink.MAV_SYS_STATUS_SENSOR_RC_RECEIVER * (self.throttle_us is not None)
        sticks = [1500, 1500, self.throttle_us or 0, *[1500] * 15]
        flags = mavlink.ESTIMATOR_POS_HORIZ_ABS * self.fuses_gnss
        return [
            mavlink.MAVLink_heartbeat_message(
                self.kind, self.autopilot, 1 | self.armed << 7, self.mode, 4, 3
            ),
            mavlink.MAVLink_sys_status_message(sensors, sensors, sensors, *[0] * 10),
            mavlink.MAVLink_rc_channels_message(boot_us // 1000, 8, *sticks, 255),
            mavlink.MAVLink_estimator_status_message(boot_us, flags, *[0] * 8),
        ]


def as_tlog(data, first_stamp_s=1.7e9):
    frames = mavlink.MAVLink(None).parse_buffer(data)
    stamp = struct.pack(">Q", round(first_stamp_s * 1e6))
    return b"".join(stamp + frame.get_msgbuf() for frame in frames)
