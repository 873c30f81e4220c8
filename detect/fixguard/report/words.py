"""What a scan found, and what it could not have found, in an operator's words."""

import re

from pymavlink import mavutil

from fixguard.motion.samples import PX4, Mode, Text
from fixguard.scan import Scan
from fixguard.trace import Trace
from fixguard.verdict import CHECKS, State, Verdict

# PX4's VehicleStatus.msg.
NAVIGATION_STATES = dict(enumerate(["MANUAL", "ALTCTL", "POSCTL", "MISSION", "LOITER", "RTL"])) | {
    10: "ACRO",
    12: "DESCEND",
    13: "TERMINATION",
    14: "OFFBOARD",
    15: "STABILIZED",
    17: "TAKEOFF",
    18: "LAND",
    19: "FOLLOWME",
    20: "PRECLAND",
    21: "ORBIT",
    22: "VTOL_TAKEOFF",
}
ACTION = re.compile(r"fixguard|GNSS|fail.?safe|glitch|variance|Alarm cleared|lane switch", re.I)
UNSEEN = {
    "correlator": "It has no correlator outputs, so a takeover at matched power, with code and"
    " carrier in step, would not show.",
    "signal": "It has nothing of the satellites' signals, so a gentle drift of position and"
    " velocity together would not show.",
    "motion": "It has none of the vehicle's own sensors, so GNSS was not compared with how the"
    " vehicle really moved.",
}


def clock(t_s: float) -> str:
    """Seconds, as on the time axis, and for a long recording minutes too."""
    minutes, seconds = divmod(int(t_s), 60)
    return f"{t_s:,.1f} s" + (f" ({minutes} min {seconds} s)" if minutes >= 2 else "")


def mode_name(mode: Mode) -> str:
    if mode.kind is None:
        return NAVIGATION_STATES.get(mode.number, f"mode {mode.number}")
    if mode.autopilot == PX4:
        return str(mavutil.interpret_px4_mode(0, mode.number))
    names = mavutil.mode_mapping_bynumber(mode.kind) or {}
    return str(names.get(mode.number, f"mode {mode.number}"))


def actions(trace: Trace) -> list[Text]:
    """What the autopilot and the daemon said about GNSS and failsafes."""
    return [text for text in trace.texts if ACTION.search(text.text)]


def _because(event: Verdict) -> str:
    return "; ".join(event.reasons)


def worst_state(result: Scan) -> State:
    """The one that the headline is about."""
    states = {event.state for event in result.events}
    if worst := [state for state in (State.SPOOFED, State.SUSPECT) if state in states]:
        return worst[0]
    if result.share_in(State.TRUSTED) >= 0.5:
        return State.TRUSTED
    return State.DEGRADED if State.DEGRADED in states else State.UNKNOWN


def headline(result: Scan) -> list[str]:
    """The answer first, then what bears on it."""
    events, worst = result.events, worst_state(result)
    first = {event.state: event for event in reversed(events)}
    if alarm := result.alarm:
        lines = [f"GNSS was spoofed. The alarm came at {clock(alarm.t_s)}: {_because(alarm)}."]
        before = events[: events.index(alarm)]
        trusted = [at for at, event in enumerate(before) if event.state is State.TRUSTED]
        if not trusted:
            lines.append("It was never trusted in this recording.")
        elif (lapse := events[trusted[-1] + 1]) is not alarm:
            lines.append(f"Trust had ended at {clock(lapse.t_s)}: {_because(lapse)}.")
        lines.append(
            "The alarm stands to the end of the recording."
            if events[-1].state is State.SPOOFED
            else "The alarm ended later; see the changes of verdict below."
        )
    elif worst is State.SUSPECT:
        doubt = first[State.SUSPECT]
        lines = [f"No alarm, but GNSS was suspect, first at {clock(doubt.t_s)}: {_because(doubt)}."]
    elif worst is State.TRUSTED:
        lines = ["No sign of spoofing, as far as this recording can show."]
    elif worst is State.DEGRADED:
        lines = ["No sign of spoofing, but for most of the time GNSS could not be trusted."]
    else:
        lines = ["This recording holds too little to say whether GNSS could be trusted."]
    if poor := first.get(State.DEGRADED):
        lines.append(f"Reception was first poor at {clock(poor.t_s)}: {_because(poor)}.")
    shares = [f"{state} {result.share_in(state):.0%}" for state in State if state in first]
    return [*lines, f"Over {clock(result.duration_s)} of {result.format}: {', '.join(shares)}."]


def unseen(result: Scan) -> list[str]:
    levels = {check.level for check in result.checks}
    lines = [text for level, text in UNSEEN.items() if level not in levels]
    idle = [c.name for c in CHECKS if c.level and c.level in levels and c not in result.checks]
    if idle:
        lines.append(f"These checks never had their evidence: {', '.join(idle)}.")
    if result.gaps:
        lost_s = sum(end_s - start_s for start_s, end_s in result.gaps)
        lines.append(
            f"Nothing was recorded for {clock(lost_s)}, first from {clock(result.gaps[0][0])}."
        )
    return [
        *lines,
        *result.losses,
        "No recording shows a spoofer that was there from the start, imitates an uneven sky and"
        " leaves no authentic signal to compare with.",
    ]
