"""Recordings in, observations out. The format comes from the content, never the name."""

from collections.abc import Iterator
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard.observations import Batch
from fixguard.readers.receiver import ReceiverStream
from fixguard.readers.recording import Recording

KNOWN_FORMATS = "UBX, NMEA, a folder of GNSS-SDR tracking dumps or a folder of TEXBAT observables"
# So that a video or an I/Q file is refused at once.
MAX_LEADING_JUNK_BYTES = 16 << 20


class ReceiverLog(Recording):
    def __init__(self, path: Path) -> None:
        super().__init__("unknown")
        self._path = path

    def __iter__(self) -> Iterator[Batch]:
        stream = ReceiverStream()
        size = 0
        for chunk in self._chunks(self._path):
            size += len(chunk)
            yield from stream.feed(chunk)
            if stream.format is None and size > MAX_LEADING_JUNK_BYTES:
                break
        yield from stream.feed(b"", last=True)
        if stream.format is None:
            if self.damage.cut_short:
                raise FixguardError("the compressed data is damaged before its first message")
            if size == 0:
                raise FixguardError("the file is empty")
            raise FixguardError(f"unknown format: expected {KNOWN_FORMATS}")
        self.format = stream.format
        self.damage.bytes, self.damage.places = stream.damage.bytes, stream.damage.places


def open_recording(path: Path) -> Recording:
    """Raises FixguardError or OSError, here or while iterating, if it cannot be read."""
    if not path.is_dir():
        return ReceiverLog(path)
    from fixguard.readers import gnss_sdr, texbat

    if (path / texbat.CHANNELS).is_file():
        return texbat.Observables(path)
    return gnss_sdr.TrackingDumps(path)
