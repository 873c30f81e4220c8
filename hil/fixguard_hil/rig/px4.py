"""PX4's SITL, with its built-in quadcopter."""

import math
import signal
import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pymavlink.dialects.v20 import all as mavlink
from pyubx2 import UBXReader

from fixguard.readers.mavlink_frames import Frame, Framer
from fixguard_companion.ublox_setup import CFG_MSG, CFG_PRT, CFG_RATE, NAV_PVT
from fixguard_companion.ubx import parse, split, ubx_frame
from fixguard_hil.gps.earth import to_ecef
from fixguard_hil.rig.autopilots import LOOPBACK, Autopilot, Launch, installed
from fixguard_hil.rig.lines import Line
from fixguard_hil.rig.processes import simulator
from fixguard_hil.ublox.settings import MODE_8N1

# Ours and its, for the ground station, the companion and the simulator's truth.
PORTS = ((14550, 18570), (14540, 14580), (19410, 19450))
SPEED = 10  # While it runs. Any faster, and it would get far ahead of a rig that is held up.
# Its true position comes in steps of a centimetre, which a carrier loop would see as noise.
SMOOTHING_S = 2.0
DRIVER_SETUP = (
    ubx_frame(CFG_PRT, struct.pack("<B3xIIHH4x", 1, MODE_8N1, 115_200, 1, 1))
    + ubx_frame(CFG_RATE, struct.pack("<3H", 200, 1, 0))
    + ubx_frame(CFG_MSG, NAV_PVT.kind + b"\x01")
)


class Px4(Autopilot):
    """Its simulator cannot wait for a peer, so the process is stopped between steps.

    SITL is built without a u-blox driver: the rig stands in for one, and sends HIL_GPS.
    """

    def __init__(self, launch: Launch, folder: Path, stack: ExitStack) -> None:
        build = installed("FIXGUARD_PX4", "bin/px4")
        parameters = {"MAV_USEHILGPS": 1, "SENS_EN_GPSSIM": 0, "SIH_WIND_N": launch.wind_m_s}
        settings = {f"PARAM_{k}": v for k, v in {**parameters, **launch.parameters}.items()}
        settings |= dict(zip(("HOME_LAT", "HOME_LON", "HOME_ALT"), launch.home, strict=True))
        environment = {f"PX4_{name}": str(value) for name, value in settings.items()}
        environment |= {"PX4_SIM_MODEL": "sihsim_quadx", "PX4_SIMULATOR": "sihsim"}
        environment["PX4_SIM_SPEED_FACTOR"] = str(SPEED)
        command = [build / "bin/px4", "-d", build / "etc"]
        self._process, sockets = stack.enter_context(
            simulator("PX4", command, folder, environment, isolated=launch.isolated)
        )
        for each, (ours, its) in zip(sockets, PORTS, strict=True):
            each.bind((LOOPBACK, ours))
            each.connect((LOOPBACK, its))
        self.ground, self.companion = (Line(each.fileno(), "PX4") for each in sockets[:2])
        self._socket = sockets[2]
        self.gnss, self._driver = (
            Line(stack.enter_context(end).fileno()) for end in socket.socketpair()
        )
        self._codec = mavlink.MAVLink(None, 1, mavlink.MAV_COMP_ID_GPS)
        self._framer, self._received, self._ask_at_s = Framer(), b"", 0.0
        self._home_m, self._axes = launch.frame
        self._times_s, self._places_m, self._velocity_m_s = [0.0], [np.zeros(3)], np.zeros(3)

    def advance(self, times_s: Sequence[float]) -> NDArray[np.float64]:
        self._drive(times_s[-1])
        if self._times_s[-1] < times_s[-1]:
            self._process.send_signal(signal.SIGCONT)
            while self._times_s[-1] < times_s[-1]:
                for frame in self._framer.feed(self._process.receive(self._socket)):
                    if frame.message_id == mavlink.MAVLINK_MSG_ID_HIL_STATE_QUATERNION:
                        self._take_truth(frame)
            self._process.send_signal(signal.SIGSTOP)
        axes_m = [np.interp(times_s, self._times_s, axis) for axis in np.transpose(self._places_m)]
        del self._times_s[:-100], self._places_m[:-100]
        return np.transpose(axes_m)

    def _take_truth(self, frame: Frame) -> None:
        fields = frame.fields
        boot_us, *_, latitude, longitude, height_mm = fields[:11]
        velocity_m_s = np.divide(fields[11:14], 100)
        ecef_m = to_ecef(
            math.radians(latitude / 1e7), math.radians(longitude / 1e7), height_mm / 1e3
        )
        if latitude and (step_s := boot_us / 1e6 - self._times_s[-1]) > 0:
            place_m = self._places_m[-1] + (self._velocity_m_s + velocity_m_s) / 2 * step_s
            error_m = self._axes @ (ecef_m - self._home_m) - place_m
            self._places_m.append(place_m + error_m * min(step_s / SMOOTHING_S, 1))
            self._times_s.append(boot_us / 1e6)
            self._velocity_m_s = velocity_m_s

    def _drive(self, now_s: float) -> None:
        frames, self._received = split(self._received + self._driver.read())
        for frame in frames:
            if parse(frame)[0] == NAV_PVT.kind:
                fix, self._ask_at_s = UBXReader.parse(frame), now_s + 1
                place = (round(fix.lat * 1e7), round(fix.lon * 1e7), fix.hMSL)
                errors_cm = (min(mm // 10, 0xFFFF) for mm in (fix.hAcc, fix.vAcc))
                speeds_cm_s = (
                    round(min(max(mm_s / 10, -0x7FFF), 0x7FFF))
                    for mm_s in (fix.gSpeed, fix.velN, fix.velE, fix.velD)
                )
                rest = (round(fix.headMot * 100) % 36000, fix.numSV)
                message = mavlink.MAVLink_hil_gps_message(
                    *(0, fix.fixType * fix.gnssFixOk, *place, *errors_cm, *speeds_cm_s, *rest)
                )
                self._socket.send(message.pack(self._codec))
        if now_s >= self._ask_at_s:
            self._ask_at_s = now_s + 1
            self._driver.write(DRIVER_SETUP)
