"""What the autopilot says of itself, and asking things of it until it answers."""

import math
import struct
from collections.abc import Callable, Generator

from pymavlink.dialects.v20 import all as mavlink

from fixguard.readers.mavlink_frames import Frame
from fixguard_companion.modes import HOVERING_MODES, PX4, Airframe, airframe_of

Send = Callable[[mavlink.MAVLink_message], None]
# Runs a little at each turn of the daemon's loop, and ends with whether it worked.
Procedure = Generator[None, None, bool]

ATTEMPTS = 5
ANSWER_S = 0.4
FRESH_S = 3.0
HOVERING_M_S = 6.0  # No wing carries the aircraft at this speed.
RC = mavlink.MAV_SYS_STATUS_SENSOR_RC_RECEIVER
# A low throttle stick would fly a stick mode into the ground, and a high one away.
THROTTLE_US = (1350, 1700)


class Vehicle:
    def __init__(self, send: Send) -> None:
        self.now_s = 0.0
        self.system = self.component = 0
        self.airframe: Airframe | None = None
        self.armed = False
        self.mode = 0
        self.parameters: dict[str, float] = {}
        # The latest of each, with the time at which it came.
        self.fix_type = (-math.inf, 0)
        self.uses_position = (-math.inf, False)
        self._heard_s = -math.inf
        self._throttle_us = (-math.inf, 0)
        self._rc_healthy = (-math.inf, False)
        self._vtol_state = (-math.inf, 0)
        self._airspeed_m_s = (-math.inf, 0.0)
        self._results: dict[int, int] = {}
        self._send = send

    @property
    def present(self) -> bool:
        return self.now_s - self._heard_s < FRESH_S

    @property
    def name(self) -> str:
        kind = self.airframe.name if self.airframe else "an unsupported autopilot"
        return f"{kind}, system {self.system}"

    @property
    def piloted(self) -> bool:
        (stick_s, throttle_us), (health_s, healthy) = self._throttle_us, self._rc_healthy
        fresh = self.now_s - min(stick_s, health_s) < FRESH_S
        return fresh and healthy and THROTTLE_US[0] <= throttle_us <= THROTTLE_US[1]

    @property
    def hovering(self) -> bool | None:
        """Of an ArduPlane, whose missions may hover and fly in one mode. None in a transition."""
        seen_s, state = self._vtol_state
        if self.now_s - seen_s > FRESH_S or state == mavlink.MAV_VTOL_STATE_UNDEFINED:
            return self.mode in HOVERING_MODES
        if state in (mavlink.MAV_VTOL_STATE_MC, mavlink.MAV_VTOL_STATE_FW):
            return state == mavlink.MAV_VTOL_STATE_MC
        # It reports a guided take-off as a transition too.
        seen_s, airspeed_m_s = self._airspeed_m_s
        slow = self.now_s - seen_s < FRESH_S and airspeed_m_s < HOVERING_M_S
        return True if slow and state == mavlink.MAV_VTOL_STATE_TRANSITION_TO_MC else None

    def take(self, frame: Frame) -> None:
        """A frame from the autopilot itself."""
        now_s = self.now_s
        match frame.message_id:
            case mavlink.MAVLINK_MSG_ID_HEARTBEAT:
                self.mode, kind, autopilot, base_mode, *_ = frame.fields
                self.system, self.component, self._heard_s = frame.system, frame.component, now_s
                self.airframe = airframe_of(autopilot, kind)
                self.armed = bool(base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
            case mavlink.MAVLINK_MSG_ID_GPS_RAW_INT:
                self.fix_type = (now_s, frame.fields[8])
            case mavlink.MAVLINK_MSG_ID_ESTIMATOR_STATUS:
                self.uses_position = (
                    now_s,
                    bool(frame.fields[-1] & mavlink.ESTIMATOR_POS_HORIZ_ABS),
                )
            case mavlink.MAVLINK_MSG_ID_RC_CHANNELS:
                values = frame.fields
                self._throttle_us = (now_s, values[3] if values[19] >= 3 else 0)
            case mavlink.MAVLINK_MSG_ID_SYS_STATUS:
                present, _, healthy, *_ = frame.fields
                self._rc_healthy = (now_s, bool(present & healthy & RC))
            case mavlink.MAVLINK_MSG_ID_EXTENDED_SYS_STATE:
                self._vtol_state = (now_s, frame.fields[0])
            case mavlink.MAVLINK_MSG_ID_VFR_HUD:
                self._airspeed_m_s = (now_s, frame.fields[0])
            case mavlink.MAVLINK_MSG_ID_COMMAND_ACK:
                command, result, _, _, system, component = frame.fields
                # Old autopilots do not say whom they answer.
                if (system, component) in (
                    (0, 0),
                    (self.system, mavlink.MAV_COMP_ID_ONBOARD_COMPUTER),
                ):
                    self._results[command] = result
            case mavlink.MAVLINK_MSG_ID_PARAM_VALUE:
                self._take_parameter(frame.payload.ljust(25, b"\0"))

    def _take_parameter(self, payload: bytes) -> None:
        name = payload[8:24].split(b"\0")[0].decode("latin-1")
        if name in self.parameters:  # Only those asked for: a ground station fetches a thousand.
            # PX4 puts an integer's own bytes in the float field.
            bytewise = self.airframe is PX4 and payload[24] == mavlink.MAV_PARAM_TYPE_INT32
            [self.parameters[name]] = struct.unpack_from("<i" if bytewise else "<f", payload)

    def until(self, done: Callable[[], bool], limit_s: float) -> Procedure:
        deadline_s = self.now_s + limit_s
        while not done():
            if self.now_s >= deadline_s:
                return False
            yield
        return True

    def send_command(self, command: int, *values: float, attempt: int = 0) -> None:
        padded = (*values, 0, 0, 0, 0, 0, 0, 0)[:7]
        self._send(
            mavlink.MAVLink_command_long_message(
                self.system, self.component, command, attempt, *padded
            )
        )

    def command(
        self, command: int, *values: float, wanted: Callable[[], bool] = lambda: True
    ) -> Procedure:
        """Whether it was accepted. It is not sent again once it is no longer `wanted`."""
        self._results.pop(command, None)
        for attempt in range(ATTEMPTS):
            if not wanted():
                break
            self.send_command(command, *values, attempt=attempt)
            yield from self.until(lambda: command in self._results, ANSWER_S)
            result = self._results.pop(command, None)
            if result == mavlink.MAV_RESULT_TEMPORARILY_REJECTED:
                yield from self.until(lambda: False, ANSWER_S)
            elif result is not None:
                return result in (mavlink.MAV_RESULT_ACCEPTED, mavlink.MAV_RESULT_IN_PROGRESS)
        return False

    def _exchange(
        self, name: str, message: mavlink.MAVLink_message, done: Callable[[float], bool]
    ) -> Procedure:
        self.parameters[name] = math.nan
        for _ in range(ATTEMPTS):
            self._send(message)
            if (yield from self.until(lambda: done(self.parameters[name]), ANSWER_S)):
                return True
        return False

    def read_parameter(self, name: str) -> Procedure:
        """Leaves the value in `parameters`."""
        ids = (self.system, self.component)
        request = mavlink.MAVLink_param_request_read_message(*ids, name.encode(), -1)
        return self._exchange(name, request, math.isfinite)

    def set_px4_integer(self, name: str, value: int) -> Procedure:
        [encoded] = struct.unpack("<f", struct.pack("<i", value))
        message = mavlink.MAVLink_param_set_message(
            self.system, self.component, name.encode(), encoded, mavlink.MAV_PARAM_TYPE_INT32
        )
        return self._exchange(name, message, lambda echoed: echoed == value)
