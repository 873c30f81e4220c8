"""Scoring the detector against labels: detections, seconds to alarm, false alarms per hour."""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import pairwise
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixguard.errors import FixguardError
from fixguard.manifest import Label, Row
from fixguard.model import Model
from fixguard.parallel import Workers
from fixguard.scan import ProgressSink, Scan, scan
from fixguard.verdict import State

MIN_TRUSTED_SHARE = 0.7
CONFIDENCE = 0.95
OWN_DESCRIPTORS = ("/dev/stdin", "/dev/fd/", "/proc/self/")  # No other process can open them.


@dataclass(frozen=True)
class Outcome:
    row: Row
    scan: Scan | None
    error: str | None = None

    @property
    def alarm_s(self) -> float | None:
        return self.scan.alarm.t_s if self.scan and self.scan.alarm else None

    @property
    def harmless_until_s(self) -> float:
        if self.row.label in (Label.CLEAN, Label.JAMMED):
            return math.inf
        return (self.row.clean_until_s or 0.0) if self.row.label is Label.SPOOFED else 0.0

    @property
    def false_alarm(self) -> bool:
        return self.alarm_s is not None and self.alarm_s < self.harmless_until_s

    @property
    def harmless_s(self) -> float:
        """Time in which a false alarm could have been raised: the latch allows only one."""
        if not self.scan:
            return 0.0
        until_s = min(self.harmless_until_s, math.inf if self.alarm_s is None else self.alarm_s)
        return float(self.scan.recorded_s([min(until_s, self.scan.end_s)])[0])

    @property
    def delay_s(self) -> float | None:
        if self.row.label is not Label.SPOOFED or self.alarm_s is None or self.false_alarm:
            return None
        return round(self.alarm_s - self.harmless_until_s, 6)

    @property
    def failure(self) -> str | None:
        if not self.scan:
            return self.error
        if self.false_alarm:
            return f"false alarm at {self.alarm_s:.1f} s"
        deadline_s = self.row.alarm_by_s if self.row.label is Label.SPOOFED else None
        if deadline_s is not None and (self.alarm_s is None or self.alarm_s > deadline_s):
            return f"no alarm by {deadline_s:g} s"
        states = {event.state for event in self.scan.events}
        if self.row.label is Label.JAMMED and State.DEGRADED not in states:
            return "never degraded"
        return None

    def to_json(self) -> dict[str, Any]:
        return {
            "type": "recording",
            "path": str(self.row.path),
            "group": self.row.group,
            "label": self.row.label.value,
            "passed": self.failure is None,
            "failure": self.failure,
            "alarm_s": self.alarm_s,
            "seconds_to_alarm": self.delay_s,
        }


def try_scan(
    path: Path, model: Model | None, on_progress: ProgressSink = lambda _: None
) -> Scan | str:
    """The scan, or why there is none."""
    try:
        return scan(path, model, on_progress=on_progress)
    except FixguardError as error:
        return str(error)


def as_given(result: Scan | str, path: Path) -> Scan | str:
    """A worker judged the absolute path; the user knows it as `path`."""
    if isinstance(result, str):
        return result.replace(str(path.absolute()), str(path), 1)
    return replace(result, path=path)


def scan_many(paths: list[Path], model: Model | None, pool: Workers) -> Iterator[Scan | str]:
    """Results name each recording as it was given, wherever it was judged."""
    if any(str(path).startswith(OWN_DESCRIPTORS) for path in paths):
        pool = Workers()
    results = pool.map(partial(try_scan, model=model), [path.absolute() for path in paths])
    for result, path in zip(results, paths, strict=True):
        yield as_given(result, path)


def judge_rows(rows: list[Row], model: Model | None, pool: Workers) -> Iterator[Outcome]:
    for result, row in zip(scan_many([row.path for row in rows], model, pool), rows, strict=True):
        yield Outcome(row, None, result) if isinstance(result, str) else Outcome(row, result)


@dataclass(frozen=True)
class WindowCounts:
    """The model's own score on each window, with no rule, run or latch behind it."""

    attacked: int = 0  # From `alarm_by_s` on.
    missed: int = 0  # Those in which it was inactive too.
    harmless: int = 0  # Those in which it was active.
    false_alarms: int = 0

    def __add__(self, other: "WindowCounts") -> "WindowCounts":
        return WindowCounts(*map(add, astuple(self), astuple(other)))


def count_windows(row: Row, model: Model) -> WindowCounts:
    """The baselines stop learning as they do in flight, once anything is disturbed."""
    score, until_s = model.window_scorer(), Outcome(row, None).harmless_until_s
    from_s = row.alarm_by_s if row.label is Label.SPOOFED else None
    attacked: list[bool] = []
    harmless: list[bool] = []

    def note(t_s: float, window: NDArray[np.int16]) -> None:
        value = score(window.tolist())
        if from_s is not None and t_s >= from_s:
            attacked.append((value or 0) > 0)
        elif t_s < until_s and value is not None:
            harmless.append(value > 0)

    scan(row.path, model, on_features=note)
    return WindowCounts(len(attacked), attacked.count(False), len(harmless), sum(harmless))


@dataclass(frozen=True)
class CleanGroup:
    """Trusting nothing avoids all false alarms, so clean recordings must be trusted too."""

    name: str
    hours: float
    trusted_share: float
    suspect_episodes: int

    @property
    def allowed_episodes(self) -> int:
        return math.ceil(self.hours)

    @property
    def passed(self) -> bool:
        return (
            self.trusted_share >= MIN_TRUSTED_SHARE
            and self.suspect_episodes <= self.allowed_episodes
        )


def _clean_group(name: str, scans: list[Scan]) -> CleanGroup:
    duration_s = sum(result.duration_s for result in scans)
    trusted_s = sum(result.seconds_in(State.TRUSTED) for result in scans)
    episodes = sum(
        after.state is State.SUSPECT and before.state is not State.SUSPECT
        for result in scans
        for before, after in pairwise(result.events)
    )
    return CleanGroup(
        name, duration_s / 3600, trusted_s / duration_s if duration_s else 0, episodes
    )


def poisson_upper_bound(count: int) -> float:
    """The highest mean that would give `count` or fewer with probability 1 - CONFIDENCE."""
    low, high = float(count), count + 10 * math.sqrt(count + 1)
    for _ in range(50):
        mean = (low + high) / 2
        terms = (math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in range(count + 1))
        low, high = (mean, high) if sum(terms) > 1 - CONFIDENCE else (low, mean)
    return high


@dataclass(frozen=True)
class Summary:
    passed: bool
    recordings: int
    failed: int
    unreadable: int
    attacks: int
    detections: int
    median_seconds_to_alarm: float | None
    max_seconds_to_alarm: float | None
    harmless_hours: float
    false_alarms: int
    false_alarms_per_hour: float | None
    false_alarms_per_hour_upper_95: float | None
    clean_groups: list[CleanGroup]


def summarise(outcomes: list[Outcome]) -> Summary:
    clean: dict[str, list[Scan]] = {}
    for outcome in outcomes:
        if outcome.scan and outcome.row.label is Label.CLEAN:
            clean.setdefault(outcome.row.group, []).append(outcome.scan)
    groups = [_clean_group(name, scans) for name, scans in clean.items()]
    delays_s = [outcome.delay_s for outcome in outcomes if outcome.delay_s is not None]
    hours = sum(outcome.harmless_s for outcome in outcomes) / 3600
    false_alarms = sum(outcome.false_alarm for outcome in outcomes)
    failed = sum(outcome.failure is not None for outcome in outcomes)
    return Summary(
        passed=failed == 0 and all(group.passed for group in groups),
        recordings=len(outcomes),
        failed=failed,
        unreadable=sum(outcome.scan is None for outcome in outcomes),
        attacks=sum(outcome.row.label is Label.SPOOFED for outcome in outcomes),
        detections=len(delays_s),
        median_seconds_to_alarm=float(np.median(delays_s)) if delays_s else None,
        max_seconds_to_alarm=max(delays_s, default=None),
        harmless_hours=hours,
        false_alarms=false_alarms,
        false_alarms_per_hour=false_alarms / hours if hours else None,
        false_alarms_per_hour_upper_95=poisson_upper_bound(false_alarms) / hours if hours else None,
        clean_groups=groups,
    )
