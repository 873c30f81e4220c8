"""Recordings in, observations out. The format comes from the content, never the name."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard.observations import Batch
from fixguard.readers import dataflash, rinex
from fixguard.readers.receiver import ReceiverStream
from fixguard.readers.recording import (
    FLIGHT_RECORD_MAGIC,
    FLIGHT_RECORD_SUFFIX,
    Recording,
    Stream,
    read_head,
)

KNOWN_FORMATS = (
    "UBX, NMEA, SBF, RINEX, tlog, ULog, DataFlash, fixguard's recording or observations,"
    " or a folder of GNSS-SDR tracking dumps or TEXBAT observables"
)
# So that a video or an I/Q file is refused at once.
MAX_LEADING_JUNK_BYTES = 16 << 20
OBSERVATIONS = "observations.fgo"  # In a folder that `simulate` wrote.
ULOG_MAGIC = b"ULog\x01\x12\x35"


class ReceiverLog(Recording):
    """A receiver's bytes, from a file or as they are made."""

    def __init__(self, source: Path | Iterable[bytes], stream: Stream) -> None:
        super().__init__("unknown")
        self._source = source
        self._stream = stream

    def __iter__(self) -> Iterator[Batch]:
        source, stream, size = self._source, self._stream, 0
        for chunk in self._chunks(source) if isinstance(source, Path) else source:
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
            if isinstance(source, Path) and source.is_fifo():
                raise FixguardError("unknown format: a pipe can carry only UBX, NMEA, SBF or fgo")
            raise FixguardError(f"unknown format: expected {KNOWN_FORMATS}")
        if isinstance(stream, ReceiverStream) and stream.too_new:
            raise FixguardError("these observations were written by a newer fixguard")
        self.format = stream.format
        self.damage.bytes, self.damage.places = stream.damage.bytes, stream.damage.places


def _mostly_receiver_data(head: bytes) -> bool:
    stream = ReceiverStream()
    for _ in stream.feed(head):
        pass
    return stream.format is not None and stream.damage.bytes * 4 < len(head)


def is_flight_record(path: Path) -> bool:
    """These hold the daemon's inputs with their timing; fixguard.flight_record replays them."""
    if path.is_dir():
        return any(path.glob(f"*{FLIGHT_RECORD_SUFFIX}*"))
    return read_head(path).startswith(FLIGHT_RECORD_MAGIC)


def open_recording(path: Path) -> Recording:
    """Raises FixguardError or OSError, here or while iterating, if it cannot be read.

    Readers with heavy imports are loaded only for their own files.
    """
    if (path / OBSERVATIONS).is_file():
        return ReceiverLog(path / OBSERVATIONS, ReceiverStream())
    if path.is_dir():
        from fixguard.readers import gnss_sdr, texbat

        if (path / texbat.CHANNELS).is_file():
            return texbat.Observables(path)
        return gnss_sdr.TrackingDumps(path)
    head = read_head(path)
    if head.startswith(ULOG_MAGIC):
        from fixguard.readers.ulog import FlightLog

        return FlightLog(path)
    if dataflash.is_dataflash(head):
        return dataflash.DataFlashLog(path)
    if rinex.is_rinex(head):
        return rinex.RinexLog(path)
    if head and not _mostly_receiver_data(head):
        from fixguard.readers import gnss_sdr_monitor, mavlink

        if gnss_sdr_monitor.is_monitor_capture(head):
            return ReceiverLog(path, gnss_sdr_monitor.MonitorStream())
        if mavlink.is_tlog(head):
            return mavlink.TelemetryLog(path)
    return ReceiverLog(path, ReceiverStream())
