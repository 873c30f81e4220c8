"""Where the daemon's receiver observations come from: a live link or a replayed recording."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fixguard.errors import FixguardError
from fixguard.observations import Batch
from fixguard.readers import is_flight_record, open_recording
from fixguard.scan import LOGGING_GAP_US
from fixguard.session import ReceiverKind
from fixguard_companion.links import FifoLink, Link, UdpLink, make_link

GPSD_ADDRESS = "127.0.0.1:2947"
# Raw level 2 passes on the receiver's own bytes, binary or not.
GPSD_WATCH = b'?WATCH={"enable":true,"raw":2};\n'


class Replay:
    """A receiver's recording at `speed` times its own pace, without its logging gaps."""

    def __init__(self, path: Path, speed: float) -> None:
        try:
            recording = None if is_flight_record(path) else open_recording(path)
            if recording is None or recording.format in ("tlog", "ulog", "dataflash"):
                raise FixguardError("it is not a receiver's recording; give it to 'fixguard scan'")
            self._batches: Iterator[Batch] = (batch for batch in recording if len(batch.reports))
            self._batch = next(self._batches, None)
        except FixguardError as error:
            raise FixguardError(f"{path}: {error}") from error
        self._speed = speed
        self._start_s: float | None = None
        self._skipped_us = 0.0

    @property
    def ended(self) -> bool:
        return self._batch is None

    def poll(self, now_s: float) -> list[Batch]:
        batch = self._batch
        if batch is None:
            return []
        self._start_s = now_s if self._start_s is None else self._start_s
        until_us = (now_s - self._start_s) * self._speed * 1e6 + self._skipped_us
        times_us = np.maximum.accumulate(batch.reports["t_us"])
        if times_us[0] - until_us > LOGGING_GAP_US:
            self._skipped_us += times_us[0] - until_us
        due = int(np.searchsorted(times_us, until_us, side="right"))
        rest = batch.reports[due:]
        self._batch = replace(batch, reports=rest) if len(rest) else next(self._batches, None)
        return [replace(batch, reports=batch.reports[:due])] if due else []


def make_source(spec: str, speed: float) -> tuple[ReceiverKind, Link | Replay]:
    path = Path(spec)
    if path.is_file() or path.is_dir():
        return ReceiverKind.BYTES, Replay(path, speed)
    if path.is_fifo():
        return ReceiverKind.BYTES, FifoLink(spec)
    scheme, _, rest = spec.partition(":")
    if scheme == "gpsd":
        link = make_link(f"tcp:{rest.removeprefix('//') or GPSD_ADDRESS}")
        link.name, link.greeting = spec, GPSD_WATCH
        return ReceiverKind.BYTES, link
    if scheme == ReceiverKind.DUMPS and rest:
        from fixguard_companion.dump_follower import DumpFollower

        return ReceiverKind.DUMPS, DumpFollower(Path(rest))
    if scheme == ReceiverKind.MONITOR:
        link = make_link(f"udpin:{rest}")
        assert isinstance(link, UdpLink)
        link.name, link.framed = spec, True
        return ReceiverKind.MONITOR, link
    # A device may be plugged in later, but a file that is not there is a mistake.
    if path.suffix[1:].isalpha() and not (rest or spec.startswith("/dev/") or path.exists()):
        raise FixguardError(f"{spec}: No such file or directory")
    return ReceiverKind.BYTES, make_link(spec)
