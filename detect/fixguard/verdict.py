"""States, checks and their wording for operators."""

from dataclasses import dataclass
from enum import StrEnum

from fixguard._core import lib


class State(StrEnum):
    UNKNOWN = "unknown"
    TRUSTED = "trusted"
    DEGRADED = "degraded"
    SUSPECT = "suspect"
    SPOOFED = "spoofed"


STATES: dict[int, State] = {getattr(lib, f"FG_STATE_{state.name}"): state for state in State}


@dataclass(frozen=True)
class Check:
    name: str
    level: str  # The kind of evidence that it needs; empty if it only watches reception.
    reason: str  # At most 36 characters, to fit a STATUSTEXT behind "GNSS SPOOFED: ".

    @property
    def id(self) -> int:
        number: int = getattr(lib, f"FG_CHECK_{self.name.upper()}")
        return number


# In the order in which reasons are given: the most telling first.
CHECKS = (
    Check("position", "motion", "position jumped or drifted"),
    Check("imu", "motion", "velocity contradicts the IMU"),
    Check("barometer", "motion", "height contradicts the barometer"),
    Check("gnss_time", "motion", "time left the autopilot's clock"),
    Check("second_gnss", "motion", "the two receivers disagree"),
    Check("optical_flow", "motion", "motion contradicts optical flow"),
    Check("visual_odometry", "motion", "motion contradicts visual odometry"),
    Check("position_velocity", "signal", "position contradicts velocity"),
    Check("clock_step", "signal", "ranges or clock jumped"),
    Check("band_split", "signal", "bands disagree on satellite range"),
    Check("code_carrier", "signal", "code drifts away from carrier"),
    Check("cn0_spread", "signal", "all satellites equally strong"),
    Check("cn0_rise", "signal", "signals stronger than open sky"),
    Check("constellation", "signal", "GPS strong, other systems drowned"),
    Check("band_power", "signal", "extra power in the band"),
    Check("peak_power", "correlator", "correlation peaks rose together"),
    Check("peak_shape", "correlator", "correlation peaks distorted"),
    Check("rival_signal", "correlator", "two signals beat under each peak"),
    Check("second_peak", "correlator", "satellites are heard twice"),
    Check("model", "", "classifier sees an attack"),
    Check("stored_alarm", "", "alarm from an earlier run"),
    Check("airspeed", "", "velocity contradicts airspeed"),
    Check("time_step", "", "GNSS time jumped"),
    Check("receiver_flag", "", "receiver reports spoofing"),
    Check("jamming", "", "jamming"),
    Check("no_fix", "", "no position fix"),
    Check("autopilot_fix", "", "autopilot has no good fix"),
    Check("weak_signals", "", "too few strong signals"),
    Check("fade", "", "signals faded"),
)
STALE_REASON = "no recent data to judge"
_BITS = [(1 << check.id, check) for check in CHECKS]
CHECK_IDS = {check.name: check.id for check in CHECKS}


def checks_in(mask: int) -> tuple[Check, ...]:
    return tuple(check for bit, check in _BITS if mask & bit)


@dataclass(frozen=True)
class Verdict:
    t_s: float
    state: State
    causes: tuple[Check, ...] = ()
    lack: str | None = None  # Why it is unknown, if evidence has stopped.

    @property
    def reasons(self) -> list[str]:
        return [self.lack] if self.lack else [check.reason for check in self.causes]

    def to_json(self) -> dict[str, object]:
        return {"t_s": self.t_s, "state": self.state.value, "reasons": self.reasons}
