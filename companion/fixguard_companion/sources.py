"""Where the daemon's receiver observations come from: a live link or a replayed recording."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fixguard.observations import Batch
from fixguard.readers import open_recording
from fixguard.readers.receiver import ReceiverStream
from fixguard.scan import LOGGING_GAP_US
from fixguard_companion.links import Link, make_link


class LiveReceiver:
    """UBX and NMEA. It only listens."""

    ended = False

    def __init__(self, link: Link) -> None:
        self.link = link
        self._stream = ReceiverStream()

    def poll(self, now_s: float) -> list[Batch]:
        return list(self._stream.feed(self.link.poll(now_s), host_us=round(now_s * 1e6)))


class Replay:
    """A recording at `speed` times its own pace, without its logging gaps."""

    link = None

    def __init__(self, path: Path, speed: float) -> None:
        self._batches: Iterator[Batch] = iter(open_recording(path))
        self._batch = next(self._batches, None)
        self._speed = speed
        self._start_s: float | None = None
        self._skipped_us = 0.0

    @property
    def ended(self) -> bool:
        return self._batch is None

    def poll(self, now_s: float) -> list[Batch]:
        if self._batch is None:
            return []
        self._start_s = now_s if self._start_s is None else self._start_s
        until_us = (now_s - self._start_s) * self._speed * 1e6 + self._skipped_us
        reports, signals = self._batch.reports, self._batch.signals
        if reports["t_us"][0] - until_us > LOGGING_GAP_US:
            self._skipped_us += reports["t_us"][0] - until_us
        due = int(np.searchsorted(np.maximum.accumulate(reports["t_us"]), until_us, side="right"))
        rest = reports[due:]
        self._batch = Batch(rest, signals) if len(rest) else next(self._batches, None)
        return [Batch(reports[:due], signals)] if due else []


def make_source(spec: str, speed: float) -> LiveReceiver | Replay:
    path = Path(spec)
    names_link = ":" in spec or "," in spec or spec.startswith("/dev/")
    if path.is_file() or path.is_dir() or not (names_link or path.exists()):
        return Replay(path, speed)
    return LiveReceiver(make_link(spec))
