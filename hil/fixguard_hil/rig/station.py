"""A ground station, which flies the vehicle into place and hears what an operator would."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from pymavlink.dialects.v20 import all as mavlink

from fixguard.errors import FixguardError
from fixguard.readers.mavlink_frames import Frame, Framer
from fixguard_hil.rig.lines import Line

SYSTEM, AUTOPILOT = 1, mavlink.MAV_COMP_ID_AUTOPILOT1
REPEAT_S = 1.0
PATIENCE_S = 120.0
GUIDED = 4


class Station(ABC):
    """All waiting is by the simulator's clock."""

    def __init__(self, line: Line) -> None:
        self.t_s = 0.0
        self.texts: list[tuple[float, str]] = []
        self._line = line
        self._codec = mavlink.MAVLink(None, 255, mavlink.MAV_COMP_ID_MISSIONPLANNER)
        self._framer = Framer()
        self._latest: dict[tuple[int, int], Frame] = {}
        self._results: dict[int, int] = {}
        self._beat_s = 0.0

    @abstractmethod
    def _pass_time(self) -> float:
        """Runs the vehicle a little further, and returns the time."""

    def latest(self, name: str, component: int = AUTOPILOT) -> Any:
        """The last such message, or None."""
        frame = self._latest.get((component, _id(name)))
        return frame and self._codec.decode(bytearray(frame.raw))

    @property
    def armed(self) -> bool:
        return bool(self.latest("HEARTBEAT").base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)

    @property
    def has_gnss(self) -> bool:
        """PX4 goes on reporting a fix that it no longer uses, but its position soon lapses."""
        estimator, fix = self.latest(self._estimator), self.latest("GPS_RAW_INT")
        fused = estimator and estimator.flags & mavlink.ESTIMATOR_POS_HORIZ_ABS  # Alike in both.
        return bool(fused and fix and fix.fix_type >= mavlink.GPS_FIX_TYPE_3D_FIX)

    @property
    def _is_px4(self) -> bool:
        return bool(self.latest("HEARTBEAT").autopilot == mavlink.MAV_AUTOPILOT_PX4)

    @property
    def _estimator(self) -> str:
        return "ESTIMATOR_STATUS" if self._is_px4 else "EKF_STATUS_REPORT"

    def send(self, message: mavlink.MAVLink_message) -> None:
        self._line.write(message.pack(self._codec))

    def step(self) -> None:
        self.t_s = self._pass_time()
        if self.t_s >= self._beat_s:
            self._beat_s = self.t_s + REPEAT_S
            kind, pilot = mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID
            self.send(mavlink.MAVLink_heartbeat_message(kind, pilot, 0, 0, 4, 3))
        for frame in self._framer.feed(self._line.read()):
            self._latest[frame.component, frame.message_id] = frame
            if frame.message_id == mavlink.MAVLINK_MSG_ID_STATUSTEXT:
                self.texts.append((self.t_s, status_text(frame)))
            elif frame.message_id == mavlink.MAVLINK_MSG_ID_COMMAND_ACK:
                command, result, *_ = frame.fields
                self._results[command] = result

    def until(
        self,
        condition: Callable[[], object],
        what: str,
        repeat: mavlink.MAVLink_message | None = None,
    ) -> None:
        deadline_s, again_s = self.t_s + PATIENCE_S, self.t_s
        while not condition():
            if self.t_s >= deadline_s:
                said = f"; it last said '{self.texts[-1][1]}'" if self.texts else ""
                raise FixguardError(f"the autopilot did not {what} in {PATIENCE_S:g} s{said}")
            if repeat and self.t_s >= again_s:
                again_s = self.t_s + REPEAT_S
                self.send(repeat)
            self.step()

    def wait(self, duration_s: float) -> None:
        end_s = self.t_s + duration_s
        while self.t_s < end_s:
            self.step()

    def command(
        self, number: int, *values: float, result: int = 0, component: int = AUTOPILOT
    ) -> None:
        """Sends it again and again, until it has this result."""
        self._results.pop(number, None)
        padded = (*values, *[0] * 7)[:7]
        message = mavlink.MAVLink_command_long_message(SYSTEM, component, number, 0, *padded)
        name = mavlink.enums["MAV_CMD"][number].name
        self.until(lambda: self._results.get(number) == result, f"accept {name}", message)

    def connect(self) -> None:
        self.until(lambda: self.latest("HEARTBEAT"), "start")
        for name in ("GPS_RAW_INT", "GLOBAL_POSITION_INT", "HOME_POSITION", self._estimator):
            self.command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, _id(name), 1e5)

    def climb_to(self, height_m: float) -> None:
        self.until(
            lambda: self.latest("GLOBAL_POSITION_INT").relative_alt > height_m * 1000, "climb"
        )

    def hover(self, height_m: float) -> None:
        """Takes a multicopter off as soon as it will, and leaves it holding its position."""
        arm, take_off = mavlink.MAV_CMD_COMPONENT_ARM_DISARM, mavlink.MAV_CMD_NAV_TAKEOFF
        self.until(lambda: self.latest("HOME_POSITION") and self.has_gnss, "find its position")
        if self._is_px4:
            top_m = self.latest("HOME_POSITION").altitude / 1e3 + height_m
            self.command(take_off, math.nan, 0, 0, math.nan, math.nan, math.nan, top_m)
            self.command(arm, 1)
        else:
            self.command(mavlink.MAV_CMD_DO_SET_MODE, 1, GUIDED)
            self.command(arm, 1)
            self.command(take_off, 0, 0, 0, 0, 0, 0, height_m)
        self.climb_to(0.8 * height_m)  # Its idea of the ground may be metres off.


def _id(name: str) -> int:
    return int(getattr(mavlink, f"MAVLINK_MSG_ID_{name}"))


def status_text(frame: Frame) -> str:
    text: bytes = frame.fields[1]
    return re.sub(rb"[^ -~]", b" ", text.partition(b"\0")[0]).decode().strip()
