"""A receiver's byte stream, from a file or a live link: UBX or SBF, NMEA and RTCM, mixed."""

from collections.abc import Iterator

import numpy as np

from fixguard._core import ffi, lib
from fixguard.observations import REPORT, SIGNAL, Batch, dtype_of, join
from fixguard.readers.nmea import NmeaDecoder
from fixguard.readers.recording import Damage
from fixguard.readers.sbf import SbfDecoder, find_runs
from fixguard.readers.timeline import Timeline

SENTENCE = dtype_of("fg_sentence_t")
MAX_BATCH_REPORTS = 1 << 13
MAX_BATCH_SIGNALS = 1 << 15
FIRST_LOOK_BYTES = 1 << 14  # Shows a UBX file for what it is, which spares it the search for SBF.


class ReceiverStream:
    """Takes bytes in pieces of any size and gives the same observations however they are cut."""

    def __init__(self) -> None:
        self._ubx = ffi.new("fg_ubx_t *")
        self._timeline = Timeline()
        self._nmea = NmeaDecoder()
        self._sbf = SbfDecoder()
        self._is_sbf = False
        self._unsorted = b""  # May begin an SBF block.
        self._pending = b""  # Is not SBF.

    @property
    def format(self) -> str | None:
        if self._is_sbf:
            return "sbf"
        if self._ubx.epoch_version:
            return "fgo"
        if self._ubx.framer.ubx_frames:
            return "ubx"
        return "nmea" if self._ubx.framer.nmea_sentences else None

    @property
    def too_new(self) -> bool:
        return bool(self._ubx.epoch_version > lib.FG_UBX_EPOCH_VERSION)

    @property
    def damage(self) -> Damage:
        framer = self._ubx.framer
        return Damage(
            framer.damaged_bytes + self._sbf.malformed_bytes,
            framer.damaged_spans + self._ubx.malformed + self._sbf.malformed,
        )

    def feed(
        self, data: bytes, *, last: bool = False, host_us: int = lib.FG_NO_HOST_TIME
    ) -> Iterator[Batch]:
        """`last` gives up on an unfinished frame. `host_us` is a live link's monotonic clock."""
        if self.format is None and len(data) > FIRST_LOOK_BYTES and b"@" in data:
            yield from self.feed(data[:FIRST_LOOK_BYTES], host_us=host_us)
            data = data[FIRST_LOOK_BYTES:]
        data, self._unsorted = self._unsorted + data, b""
        # No receiver speaks both, and UBX that looked like the start of a block would be held up.
        if self.format in ("ubx", "fgo"):
            yield from self._frames(data, last, host_us)
            return
        runs, sorted_bytes = find_runs(data, last)
        self._unsorted = data[sorted_bytes:]
        at = row = 0
        if runs:
            self._is_sbf = True
            batch = self._sbf.decode(data, [block for run in runs for block in run.blocks])
        for run in runs:
            yield from self._frames(data[at : run.start], True, host_us)
            self._ubx.framer.context = 0  # A good block ends any damage, as the framer's own do.
            reports = batch.reports[row : row + len(run.blocks)]
            at, row = run.end, row + len(reports)
            if len(reports):
                self._timeline.place(reports, host_us)
                yield Batch(reports, batch.signals)
        yield from self._frames(data[at:sorted_bytes], last, host_us)

    def _frames(self, data: bytes, last: bool, host_us: int) -> Iterator[Batch]:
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
                self._timeline.place(reports, host_us)
                yield Batch(reports, signals)
