"""What happened in a case, whether it is what had to, and the results as JSON and JUnit XML."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fixguard.manifest import Label
from fixguard.verdict import State
from fixguard_hil.rig.harness import Flag
from fixguard_hil.rig.suite import Case

MAX_SILENT_S = 5.0  # Its state is due every second, and a device that has died raises no alarm.


class Status(StrEnum):
    PASSED = "passed"
    FAILURE = "failure"  # The device did the wrong thing.
    ERROR = "error"  # The case could not be run to its end.
    SKIPPED = "skipped"  # It needs a part that is not here.


@dataclass(frozen=True)
class Flown:
    """Distances are true and horizontal, from where the vehicle was when the attack began."""

    moved_at_alarm_m: float | None
    cut_s: float | None
    dragged_m: float
    dragged_without_m: float | None
    landed: bool


@dataclass(frozen=True)
class Observed:
    duration_s: float = 0.0
    flags: Sequence[Flag] = ()
    flown: Flown | None = None
    silent_s: float = 0.0  # At the end, since the device last gave its state.

    @property
    def alarm(self) -> Flag | None:
        return next((flag for flag in self.flags if flag.state is State.SPOOFED), None)


def _late(seen_s: float | None, deadline_s: float | None, what: str) -> str | None:
    if (
        deadline_s is None
        or deadline_s == math.inf
        or (seen_s is not None and seen_s <= deadline_s)
    ):
        return None
    return f"no {what} by {deadline_s:.1f} s" + (
        "" if seen_s is None else f", but at {seen_s:.1f} s"
    )


def faults(case: Case, seen: Observed) -> list[str]:
    alarm, flown, states = seen.alarm, seen.flown, {flag.state for flag in seen.flags}
    if states <= {State.UNKNOWN}:
        return ["the device never gave a verdict"]
    harmless = case.expect in (Label.CLEAN, Label.JAMMED)
    onset_s = -math.inf if case.clean_until_s is None else case.clean_until_s
    if alarm and (harmless or alarm.t_s < onset_s):
        return [f"false alarm at {alarm.t_s:.1f} s"]
    found = []
    if seen.silent_s > MAX_SILENT_S:
        found.append(f"the device gave no state in the last {seen.silent_s:.0f} s")
    if case.expect is Label.CLEAN and State.TRUSTED not in states:
        found.append("never trusted")
    if case.expect is Label.JAMMED and State.DEGRADED not in states:
        found.append("never degraded")
    if case.expect is Label.SPOOFED:
        if late := _late(alarm.t_s if alarm else None, case.alarm_by_s, "alarm"):
            found.append(late)
        elif not alarm and (case.alarm_by_s is None or case.alarm_within_m is not None):
            found.append("no alarm")
    if flown:
        if late := _late(flown.cut_s, case.cut_by_s, "cut"):
            found.append(late)
        for seen_m, limit_m, words in [
            (flown.moved_at_alarm_m, case.alarm_within_m, "moved {:.1f} m before the alarm"),
            (flown.dragged_m, case.max_dragged_m, "dragged {:.1f} m"),
        ]:
            if seen_m is not None and limit_m is not None and seen_m > limit_m:
                found.append(f"{words.format(seen_m)}, more than {limit_m:g} m")
    return found


@dataclass(frozen=True)
class Result:
    case: Case
    status: Status
    message: str
    wall_s: float
    seen: Observed = field(default_factory=Observed)

    @property
    def seconds_to_alarm(self) -> float | None:
        alarm, onset_s = self.seen.alarm, self.case.clean_until_s
        if alarm and onset_s is not None and alarm.t_s >= onset_s:
            return round(alarm.t_s - onset_s, 3)
        return None

    @property
    def figures(self) -> dict[str, Any]:
        alarm, flown = self.seen.alarm, self.seen.flown
        return {
            "level": self.case.level.value,
            "expect": self.case.expect and self.case.expect.value,
            "duration_s": self.seen.duration_s,
            "alarm_s": alarm and alarm.t_s,
            "seconds_to_alarm": self.seconds_to_alarm,
            **(asdict(flown) if flown else {}),
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.case.name,
            "status": self.status.value,
            "message": self.message,
            "wall_s": round(self.wall_s, 3),
            **self.figures,
            "events": [asdict(flag) for flag in self.seen.flags],
        }


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    """XML cannot hold control characters, even escaped."""
    texts = {
        name: "".join(c if c.isprintable() else "?" for c in str(value))
        for name, value in attributes.items()
    }
    return SubElement(parent, tag, texts)


def junit(name: str, device: str, results: Sequence[Result]) -> bytes:
    counts = Counter(result.status for result in results)
    root = Element("testsuites")
    suite = _add(
        root,
        "testsuite",
        name=name,
        tests=len(results),
        failures=counts[Status.FAILURE],
        errors=counts[Status.ERROR],
        skipped=counts[Status.SKIPPED],
        time=f"{sum(result.wall_s for result in results):.3f}",
    )
    _add(_add(suite, "properties"), "property", name="device", value=device)
    for result in results:
        case = _add(
            suite, "testcase", classname=name, name=result.case.name, time=f"{result.wall_s:.3f}"
        )
        properties = _add(case, "properties")
        for key, value in result.figures.items():
            if value is not None:
                _add(properties, "property", name=key, value=value)
        if result.status is not Status.PASSED:
            _add(case, result.status.value, message=result.message)
        _add(case, "system-out").text = "".join(
            f"{flag.t_s:.1f} s {flag.state} {flag.reason}".rstrip() + "\n"
            for flag in result.seen.flags
        )
    indent(root)
    document: bytes = tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"
