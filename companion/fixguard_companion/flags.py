"""The verdict as MAVLink messages that autopilots forward and ground stations show."""

from pymavlink.dialects.v20 import all as mavlink

from fixguard.detector import Detector
from fixguard.verdict import Check, State, Verdict
from fixguard_companion.vehicle import Send

PERIOD_S = 1.0  # QGroundControl drops GNSS_INTEGRITY after five seconds.
REMINDER_S = 30.0
MAX_REMINDERS = 10
TEXT_BYTES = 50
NOT_AVAILABLE = 255
HEARTBEAT_MARK = 0x4647 << 16  # fixguard.lua knows us by it.
LEVELS = ("correlator", "signal", "motion")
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


def active_levels(active: tuple[Check, ...]) -> list[str]:
    return [level for level in LEVELS if any(check.level == level for check in active)]


def jamming_state(verdict: Verdict, active: tuple[Check, ...]) -> int:
    if any(check.name == "jamming" for check in verdict.causes):
        return mavlink.GPS_JAMMING_STATE_DETECTED
    if verdict.state is State.TRUSTED and any(check.name == "jamming" for check in active):
        return mavlink.GPS_JAMMING_STATE_NOT_JAMMED
    return mavlink.GPS_JAMMING_STATE_UNKNOWN


class Flags:
    def __init__(self, send: Send, detector: Detector) -> None:
        self._send = send
        self._detector = detector
        self._due_s = 0.0
        self._headline = ""
        self._remind_at_s = 0.0
        self._reminders = 0

    def say(self, severity: int, text: str) -> None:
        content = text.encode("ascii", "replace")[:TEXT_BYTES]
        self._send(mavlink.MAVLink_statustext_message(severity, content))

    def change(self, verdict: Verdict, now_s: float) -> None:
        self._integrity(verdict)
        if headline(verdict) != self._headline:
            self._headline = headline(verdict)
            self._tell(verdict, now_s)

    def greet(self, now_s: float) -> None:
        """For an autopilot that has just appeared, and so missed what was said before."""
        if self._detector.verdict.state is State.SPOOFED:
            self._tell(self._detector.verdict, now_s)

    def arming(self, now_s: float) -> None:
        levels = active_levels(self._detector.active_checks)
        text = (
            f"fixguard checks: {', '.join(levels)}" if levels else "fixguard: NO checks are active"
        )
        self.say(mavlink.MAV_SEVERITY_NOTICE if levels else mavlink.MAV_SEVERITY_WARNING, text)
        if self._detector.verdict.state is not State.TRUSTED:
            self._tell(self._detector.verdict, now_s)

    def _tell(self, verdict: Verdict, now_s: float) -> None:
        self.say(SEVERITIES[verdict.state], headline(verdict))
        self._remind_at_s = now_s + REMINDER_S
        self._reminders = MAX_REMINDERS if verdict.state is State.SPOOFED else 0

    def tick(self, now_s: float, boot_s: float) -> bool:
        """True once a second, when it has sent the periodic messages."""
        if now_s < self._due_s:
            return False
        self._due_s = (self._due_s if now_s - self._due_s < PERIOD_S / 2 else now_s) + PERIOD_S
        verdict = self._detector.verdict
        alarm, number = verdict.state is State.SPOOFED, list(State).index(verdict.state)
        self._send(
            mavlink.MAVLink_heartbeat_message(
                mavlink.MAV_TYPE_ONBOARD_CONTROLLER,
                mavlink.MAV_AUTOPILOT_INVALID,
                0,
                HEARTBEAT_MARK | number,
                mavlink.MAV_STATE_CRITICAL if alarm else mavlink.MAV_STATE_ACTIVE,
                3,
            )
        )
        self._integrity(verdict)
        boot_ms = round(boot_s * 1000) % 2**32
        self._send(mavlink.MAVLink_named_value_float_message(boot_ms, b"GNSS_STATE", number))
        if self._reminders and now_s >= self._remind_at_s:
            self._reminders, self._remind_at_s = self._reminders - 1, now_s + REMINDER_S
            self.say(SEVERITIES[verdict.state], headline(verdict))
        return True

    def _integrity(self, verdict: Verdict) -> None:
        self._send(
            mavlink.MAVLink_gnss_integrity_message(
                id=0,
                system_errors=0,
                authentication_state=mavlink.GPS_AUTHENTICATION_STATE_UNKNOWN,
                jamming_state=jamming_state(verdict, self._detector.active_checks),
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
