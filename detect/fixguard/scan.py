"""Judging a recording from start to end."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixguard.detector import Detector, FeatureSink
from fixguard.errors import FixguardError, describe
from fixguard.model import Model
from fixguard.readers import ReceiverLog, is_flight_record, open_recording
from fixguard.readers.receiver import ReceiverStream
from fixguard.readers.recording import Damage, Recording, Source
from fixguard.trace import Trace
from fixguard.verdict import Check, State, Verdict

# Shorter dropouts are part of the recording, and count as time that was not trusted.
LOGGING_GAP_US = 30_000_000
ProgressSink = Callable[[float], None]


@dataclass(frozen=True)
class Scan:
    path: Path
    format: str
    end_s: float
    gaps: list[tuple[float, float]]  # From and to, in seconds.
    checks: tuple[Check, ...]
    events: list[Verdict]
    damage: Damage
    dropped_signals: int

    @property
    def duration_s(self) -> float:
        """Logging gaps left out."""
        return round(self.end_s - sum(end - start for start, end in self.gaps), 6)

    @property
    def alarm(self) -> Verdict | None:
        return next((event for event in self.events if event.state is State.SPOOFED), None)

    def recorded_s(self, t_s: list[float]) -> NDArray[np.float64]:
        """How much had been recorded by each of these times: logging gaps left out."""
        corners_s = np.append(0, np.ravel(self.gaps))
        lost_s = np.cumsum(np.diff(corners_s, prepend=0) * (np.arange(len(corners_s)) % 2 == 0))
        recorded_s: NDArray[np.float64] = t_s - np.interp(t_s, corners_s, lost_s)
        return recorded_s

    def seconds_in(self, state: State) -> float:
        spans_s = np.diff(self.recorded_s([event.t_s for event in self.events] + [self.end_s]))
        return float(spans_s[[event.state is state for event in self.events]].sum())

    def share_in(self, state: State) -> float:
        return self.seconds_in(state) / self.duration_s if self.duration_s else 0.0

    @property
    def finding(self) -> str:
        if self.alarm:
            return f"SPOOFED from {self.alarm.t_s:.1f} s"
        return f"no alarm, trusted {self.share_in(State.TRUSTED):.0%} of the time"

    @property
    def losses(self) -> list[str]:
        """What of the recording could not be judged, in words."""
        losses = []
        damage = self.damage
        if damage.places:
            count = f"{damage.bytes:,} " if damage.bytes else ""  # pyulog does not say how many.
            places = "1 place" if damage.places == 1 else f"{damage.places:,} places"
            losses.append(f"Skipped {count}damaged bytes in {places}.")
        if damage.cut_short:
            losses.append(
                "The compressed data is damaged or cut short; what follows the break is lost."
            )
        if self.dropped_signals:
            losses.append(
                f"Left out {self.dropped_signals:,} observations of signals beyond the 96 held."
            )
        return losses

    def to_json(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "format": self.format,
            "duration_s": self.duration_s,
            "checks": [check.name for check in self.checks],
            "events": [event.to_json() for event in self.events],
            "damaged_bytes": self.damage.bytes,
            "damaged_places": self.damage.places,
            "cut_short": self.damage.cut_short,
            "dropped_signals": self.dropped_signals,
        }


class _Extent:
    """How far a recording reaches, and where it has gaps."""

    def __init__(self) -> None:
        self.gaps: list[tuple[float, float]] = []
        self.end_us = 0
        self._started = False

    def add(self, times_us: NDArray[np.int64]) -> None:
        if len(times_us):
            start_us = self.end_us if self._started else max(times_us[0], 0)
            t_us = np.maximum.accumulate(np.append(start_us, times_us))
            self.end_us, self._started = int(t_us[-1]), True
            for at in np.flatnonzero(np.diff(t_us) > LOGGING_GAP_US):
                self.gaps.append((float(t_us[at] / 1e6), float(t_us[at + 1] / 1e6)))


def _result(
    path: Path, source: Source, detector: Detector, events: list[Verdict], extent: _Extent
) -> Scan:
    if not any(detector.judgements):
        kind = "undamaged message" if source.damage else "message"
        raise FixguardError(
            f"it is {source.format}, but has no {kind} with a fix, signals or RF state"
        )
    return Scan(
        path,
        source.format,
        max(extent.end_us / 1e6, events[-1].t_s),
        extent.gaps,
        detector.used_checks,
        events,
        source.damage,
        detector.dropped_signals,
    )


def _scan_recording(
    path: Path,
    recording: Recording,
    detector: Detector,
    on_progress: ProgressSink,
) -> Scan:
    extent = _Extent()
    events = [detector.verdict]
    for batch in recording:
        extent.add(batch.times_us)
        events += detector.observe(batch)
        on_progress(recording.progress)
    return _result(path, recording, detector, events + detector.end_stream(), extent)


def _scan_flight_record(
    path: Path,
    model: Model | None,
    on_progress: ProgressSink,
    on_features: FeatureSink | None,
    trace: Trace | None,
) -> Scan:
    from fixguard.flight_record import FlightRecord

    record, extent = FlightRecord(path), _Extent()
    events = [Verdict(0.0, State.UNKNOWN)]
    for count, changes in enumerate(record.replay(model, on_features, trace)):
        events += changes
        if count % 4096 == 0:
            on_progress(record.progress)
    if record.session is None:
        raise FixguardError("the recording holds nothing")
    extent.end_us = record.session.detector.evidence_us
    return _result(path, record, record.session.detector, events, extent)


def scan(
    path: Path,
    model: Model | None,
    *,
    on_progress: ProgressSink = lambda _: None,
    on_features: FeatureSink | None = None,
    trace: Trace | None = None,
) -> Scan:
    """With no model, the rules judge alone. Raises FixguardError, which names the path."""
    try:
        if is_flight_record(path):
            return _scan_flight_record(path, model, on_progress, on_features, trace)
        return _scan_recording(
            path, open_recording(path), Detector(model, on_features, trace), on_progress
        )
    except OSError as error:
        named = error.filename is not None
        raise FixguardError(describe(error) if named else f"{path}: {describe(error)}") from error
    except FixguardError as error:
        raise FixguardError(f"{path}: {error}") from error


def scan_bytes(
    name: Path, chunks: Iterable[bytes], model: Model | None, on_features: FeatureSink | None = None
) -> Scan:
    """Judges a receiver's bytes as they are made, as `scan` would judge a file of them."""
    recording = ReceiverLog(chunks, ReceiverStream())
    return _scan_recording(name, recording, Detector(model, on_features), lambda _: None)
