"""Judging a recording from start to end."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixguard.detector import Detector, FeatureSink
from fixguard.errors import FixguardError, describe
from fixguard.model import Model
from fixguard.readers import open_recording
from fixguard.readers.recording import Damage
from fixguard.verdict import Check, State, Verdict

# Shorter dropouts are part of the recording, and count as time that was not trusted.
LOGGING_GAP_US = 30_000_000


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


def scan(
    path: Path,
    model: Model | None,
    *,
    on_progress: Callable[[float], None] | None = None,
    on_features: FeatureSink | None = None,
) -> Scan:
    """With no model, the rules judge alone. Raises FixguardError, which names the path."""
    detector = Detector(model, on_features)
    events = [detector.verdict]
    gaps: list[tuple[float, float]] = []
    end_us = 0
    try:
        recording = open_recording(path)
        for batch in recording:
            t_us = np.maximum.accumulate(np.append(end_us, batch.reports["t_us"]))
            end_us = int(t_us[-1])
            for at in np.flatnonzero(np.diff(t_us) > LOGGING_GAP_US):
                gaps.append((float(t_us[at] / 1e6), float(t_us[at + 1] / 1e6)))
            events += detector.observe(batch)
            if on_progress:
                on_progress(recording.progress)
        events += detector.end_stream()
        if not detector.window_count:
            raise FixguardError(
                f"it is {recording.format}, but has no message with a fix, signals or RF state"
            )
    except OSError as error:
        named = error.filename is not None
        raise FixguardError(describe(error) if named else f"{path}: {describe(error)}") from error
    except FixguardError as error:
        raise FixguardError(f"{path}: {error}") from error
    return Scan(
        path,
        recording.format,
        end_us / 1e6,
        gaps,
        detector.used_checks,
        events,
        recording.damage,
        detector.dropped_signals,
    )
