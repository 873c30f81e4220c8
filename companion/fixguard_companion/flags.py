"""The verdict as MAVLink messages that autopilots forward and ground stations show."""

from collections.abc import Callable

from pymavlink.dialects.v20 import all as mavlink

from fixguard.verdict import Check, State, Verdict

COMPONENT = mavlink.MAV_COMP_ID_ONBOARD_COMPUTER
PERIOD_S = 1.0  # QGroundControl drops GNSS_INTEGRITY after five seconds.
TEXT_BYTES = 50
NOT_AVAILABLE = 255
SEVERITIES = {
    State.UNKNOWN: mavlink.MAV_SEVERITY_WARNING,
    State.TRUSTED: mavlink.MAV_SEVERITY_INFO,
    State.DEGRADED: mavlink.MAV_SEVERITY_WARNING,
    State.SUSPECT: mavlink.MAV_SEVERITY_WARNING,
    State.SPOOFED: mavlink.MAV_SEVERITY_CRITICAL,
}
SPOOFING_STATES = {
    State.TRUSTED: mavlink.GPS_SPOOFING_STATE_NOT_SPOOFED,
    State.SPOOFED: mavlink.GPS_SPOOFING_STATE_DETECTED,
}


def headline(verdict: Verdict) -> str:
    state = verdict.state.upper() if verdict.state is State.SPOOFED else verdict.state.value
    return ": ".join([f"GNSS {state}", *verdict.reasons[:1]])


def jamming_state(verdict: Verdict, active: tuple[Check, ...]) -> int:
    if any(check.name == "jamming" for check in verdict.causes):
        return mavlink.GPS_JAMMING_STATE_DETECTED
    if verdict.state is State.TRUSTED and any(check.name == "jamming" for check in active):
        return mavlink.GPS_JAMMING_STATE_NOT_JAMMED
    return mavlink.GPS_JAMMING_STATE_UNKNOWN


class Flags:
    def __init__(self, send: Callable[[mavlink.MAVLink_message], None]) -> None:
        self._send = send
        self._due_s = 0.0
        self._headline = ""

    def say(self, severity: int, text: str) -> None:
        content = text.encode("ascii", "replace")[:TEXT_BYTES]
        self._send(mavlink.MAVLink_statustext_message(severity, content))

    def change(self, verdict: Verdict, active: tuple[Check, ...]) -> None:
        self._integrity(verdict, active)
        if headline(verdict) != self._headline:
            self._headline = headline(verdict)
            self.say(SEVERITIES[verdict.state], self._headline)

    def tick(self, now_s: float, verdict: Verdict, active: tuple[Check, ...]) -> None:
        if now_s < self._due_s:
            return
        self._due_s = max(self._due_s + PERIOD_S, now_s + PERIOD_S / 2)
        self._send(
            mavlink.MAVLink_heartbeat_message(
                mavlink.MAV_TYPE_ONBOARD_CONTROLLER,
                mavlink.MAV_AUTOPILOT_INVALID,
                0,
                0,
                mavlink.MAV_STATE_ACTIVE,
                3,
            )
        )
        self._integrity(verdict, active)

    def _integrity(self, verdict: Verdict, active: tuple[Check, ...]) -> None:
        self._send(
            mavlink.MAVLink_gnss_integrity_message(
                id=0,
                system_errors=0,
                authentication_state=mavlink.GPS_AUTHENTICATION_STATE_UNKNOWN,
                jamming_state=jamming_state(verdict, active),
                spoofing_state=SPOOFING_STATES.get(
                    verdict.state, mavlink.GPS_SPOOFING_STATE_UNKNOWN
                ),
                raim_state=mavlink.GPS_RAIM_STATE_UNKNOWN,
                raim_hfom=0xFFFF,
                raim_vfom=0xFFFF,
                corrections_quality=NOT_AVAILABLE,
                system_status_summary=NOT_AVAILABLE,
                gnss_signal_quality=NOT_AVAILABLE,
                post_processing_quality=NOT_AVAILABLE,
            )
        )
