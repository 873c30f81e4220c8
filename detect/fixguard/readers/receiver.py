"""A receiver's byte stream, from a file or a live link: UBX, NMEA and RTCM in any mixture."""

from collections.abc import Iterator

import numpy as np

from fixguard._core import ffi, lib
from fixguard.observations import REPORT, SIGNAL, Batch, dtype_of, join
from fixguard.readers.nmea import NmeaDecoder
from fixguard.readers.recording import Damage

SENTENCE = dtype_of("fg_sentence_t")
MAX_BATCH_REPORTS = 1 << 13
MAX_BATCH_SIGNALS = 1 << 15


class ReceiverStream:
    """Takes bytes in pieces of any size and gives the same observations however they are cut."""

    def __init__(self) -> None:
        self._ubx = ffi.new("fg_ubx_t *")
        self._timeline = ffi.new("fg_timeline_t *")
        lib.fg_timeline_init(self._timeline)
        self._nmea = NmeaDecoder()
        self._pending = b""

    @property
    def format(self) -> str | None:
        if self._ubx.framer.ubx_frames:
            return "ubx"
        return "nmea" if self._ubx.framer.nmea_sentences else None

    @property
    def damage(self) -> Damage:
        framer = self._ubx.framer
        return Damage(framer.damaged_bytes, framer.damaged_spans + self._ubx.malformed)

    def feed(
        self, data: bytes, *, last: bool = False, host_us: int = lib.FG_NO_HOST_TIME
    ) -> Iterator[Batch]:
        """`last` gives up on an unfinished frame. `host_us` is a live link's monotonic clock."""
        self._pending += data
        while self._pending:
            chunk = self._pending
            # No frame or signal record is shorter than eight bytes.
            reports = np.empty(min(len(chunk) // 8 + 1, MAX_BATCH_REPORTS), REPORT)
            room = min(len(chunk) // 8, MAX_BATCH_SIGNALS) + lib.FG_UBX_MAX_SIGNALS
            signals = np.empty(room, SIGNAL)
            sentences = np.empty(len(reports), SENTENCE)
            out = ffi.new("fg_ubx_batch_t *")
            out.reports = ffi.from_buffer("fg_report_t[]", reports)
            out.signals = ffi.from_buffer("fg_signal_t[]", signals)
            out.sentences = ffi.from_buffer("fg_sentence_t[]", sentences)
            out.report_capacity = len(reports)
            out.signal_capacity = len(signals)
            used = lib.fg_ubx_read(self._ubx, chunk, len(chunk), last, out)
            if used == 0:
                return
            self._pending = chunk[used:]
            reports, signals = reports[: out.report_count], signals[: out.signal_count]
            if out.sentence_count:
                spans = sentences[: out.sentence_count]
                listed = self._nmea.decode(chunk[:used], spans, reports, len(signals))
                signals = join([signals, listed], SIGNAL)
            if len(reports):
                lib.fg_timeline_place(self._timeline, out.reports, len(reports), host_us)
                yield Batch(reports, signals)
