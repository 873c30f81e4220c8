"""GNSS-SDR tracking dumps while they are being written: every channel's bytes in one stream."""

import struct
from collections.abc import Iterator

import numpy as np

from fixguard._core import lib
from fixguard.errors import FixguardError
from fixguard.observations import SIGNAL, Batch, Records, ReportHas, join
from fixguard.readers.gnss_sdr import (
    EPOCH_US,
    MAX_CHANNELS,
    RECORD,
    RECORD_SIZES,
    SAMPLES,
    ChannelDecoder,
    DumpStream,
    Timed,
    find_record_size,
    infer_sample_rate_hz,
    interleave,
    magnitude_scale,
    split_at,
)
from fixguard.readers.recording import Damage

SYNC = b"\xf5trk"
HEADER = struct.Struct("<4sHH")  # Sync, channel, length.
PIECE_BYTES = 8192  # As GNSS-SDR writes them, and the most that a frame holds.
SIZING_BYTES = 4 * max(RECORD_SIZES)  # Enough to tell the record sizes apart.
LEARNING_RECORDS = 256
# A piece holds 1.7 s of records. A channel that is quiet for longer has lost its satellite.
MAX_LAG_US = 2_200_000
# Replayed faster than real time, live channels drift further apart. This bounds what is held.
MAX_HELD_US = 30_000_000
# A restarted channel falls back further than this; one that acquires anew, by a code period.
RESTART_SAMPLES = 1_000_000
NOTHING: Timed = (np.zeros(0, np.int64), np.zeros(0, SIGNAL))


def frame(channel: int, piece: bytes) -> bytes:
    """An empty piece says that the channel's file has ended; another may follow."""
    return HEADER.pack(SYNC, channel, len(piece)) + piece


class _File:
    """One dump's bytes as records. Until it shows one, it may be some other kind of file."""

    def __init__(self) -> None:
        self.stream: DumpStream | None = None
        self._head = b""

    def feed(self, piece: bytes) -> Records:
        """An empty piece is the end."""
        if self.stream:
            return self.stream.feed(piece, last=not piece)
        self._head = self._head[-2 * SIZING_BYTES :] + piece
        # A record is only measured by those that follow it.
        if not (find_record_size(self._head[:-SIZING_BYTES]) and piece):
            return np.zeros(0, RECORD)
        self.stream = DumpStream(find_record_size(self._head) or RECORD.itemsize)
        return self.stream.feed(self._head)


class _Channel:
    """One channel within one run of GNSS-SDR."""

    def __init__(self) -> None:
        self.records = np.zeros(0, RECORD)  # Waiting for the sample rate.
        self.decoder: ChannelDecoder | None = None
        self.held = NOTHING
        self.samples = 0
        self.latest_us = 0
        self.host_us = 0
        self.ended = False


class LiveDumps:
    """Takes `frame`s in pieces of any size. Feed it even when idle, so that it sees time pass."""

    def __init__(self) -> None:
        self.late_signals = 0  # Their time had been given out before they came.
        self._damage = Damage()
        self._pending = b""
        self._files: dict[int, _File] = {}
        self._channels: dict[int, _Channel] = {}
        self._rate_hz: float | None = None
        self._scale = 0.0
        self._leftover_samples: float | None = None  # Set by a restart.
        self._released_us: int | None = None  # In this run's own time.
        self._offset_us = 0
        self._placed: tuple[int, int] | None = None  # The last report's time, and the host's then.
        self._found = False

    @property
    def format(self) -> str | None:
        return "gnss-sdr" if self._found else None

    @property
    def damage(self) -> Damage:
        streams = [file.stream for file in self._files.values() if file.stream]
        return Damage(
            self._damage.bytes + sum(stream.damage.bytes for stream in streams),
            self._damage.places + sum(stream.damage.places for stream in streams),
        )

    def feed(
        self, data: bytes, *, last: bool = False, host_us: int = lib.FG_NO_HOST_TIME
    ) -> Iterator[Batch]:
        """`last` gives out all that is held. `host_us` is a live link's monotonic clock."""
        for number, piece in self._frames(data, last):
            if not piece:
                self._end(number)
                continue
            records = self._files.setdefault(number, _File()).feed(piece)
            falls = np.diff(records[SAMPLES].astype(np.int64)) < -RESTART_SAMPLES
            for part in np.split(records, np.flatnonzero(falls) + 1) if len(records) else []:
                if self._restarted(number, part, host_us):
                    yield from self._restart(host_us)
                self._take(number, part, host_us)
        if last:
            for number in list(self._files):
                self._end(number)
            self._learn()
        yield from self._release(host_us, everything=last)

    def _frames(self, data: bytes, last: bool) -> list[tuple[int, bytes]]:
        data, at, frames = self._pending + data, 0, []
        while at < len(data):
            if len(data) - at >= HEADER.size:
                sync, number, length = HEADER.unpack_from(data, at)
                sound = sync == SYNC and number < MAX_CHANNELS and length <= PIECE_BYTES
            else:
                sound, number, length = True, 0, 0
            end = at + HEADER.size + length
            if sound and end <= len(data):
                frames.append((number, data[at + HEADER.size : end]))
                self._damage.end_skip()
                at = end
            elif sound and not last:
                break
            else:
                found = data.find(SYNC[:1], at + 1)
                resume = len(data) if found < 0 else found
                self._damage.skip(resume - at)
                at = resume
        self._pending = data[at:]
        return frames

    def _end(self, number: int) -> None:
        file = self._files.pop(number, None)
        if file and file.stream:
            file.feed(b"")
            self._damage.bytes += file.stream.damage.bytes
            self._damage.places += file.stream.damage.places
        if number in self._channels:
            self._channels[number].ended = True

    def _restarted(self, number: int, records: Records, host_us: int) -> bool:
        samples = int(records[SAMPLES][0])
        if number in self._channels:
            return samples < self._channels[number].samples - RESTART_SAMPLES
        # A new run may write under other names.
        return (
            self._rate_hz is not None
            and not self._awaited(host_us)
            and samples / self._rate_hz * 1e6 < (self._released_us or 0) - MAX_LAG_US
        )

    def _restart(self, host_us: int) -> Iterator[Batch]:
        yield from self._release(host_us, everything=True)
        if self._rate_hz:
            self._leftover_samples = 2 * MAX_LAG_US / 1e6 * self._rate_hz
        self._channels, self._rate_hz, self._released_us = {}, None, None

    def _take(self, number: int, records: Records, host_us: int) -> None:
        self._found = True
        if number not in self._channels and self._channels and self._leftover_samples:
            newest = max(channel.samples for channel in self._channels.values())
            # The end of the run before can be read after the start of this one.
            if self._released_us is None and records[SAMPLES][0] > newest + self._leftover_samples:
                self.late_signals += len(records)
                return
        channel = self._channels.setdefault(number, _Channel())
        channel.samples = int(records[SAMPLES][-1])
        channel.host_us, channel.ended = host_us, False
        if self._rate_hz:
            self._decode(channel, records, self._rate_hz)
            return
        channel.records = join([channel.records[-LEARNING_RECORDS:], records], RECORD)
        if sum(len(channel.records) for channel in self._channels.values()) >= LEARNING_RECORDS:
            self._learn()

    def _learn(self) -> None:
        if self._rate_hz or not self._channels:
            return
        firsts = [channel.records for channel in self._channels.values()]
        try:
            rate_hz = infer_sample_rate_hz(firsts)
        except FixguardError:
            return
        self._rate_hz, scale = rate_hz, magnitude_scale(firsts)
        # A new scale would look like a change of power, so only a new front end gets one.
        if not scale / 16 < self._scale < scale * 16:
            self._scale = scale
        for channel in self._channels.values():
            self._decode(channel, channel.records, rate_hz)
            channel.records = np.zeros(0, RECORD)

    def _decode(self, channel: _Channel, records: Records, rate_hz: float) -> None:
        channel.decoder = channel.decoder or ChannelDecoder(rate_hz, self._scale)
        late, (t_us, signals) = split_at(channel.decoder.decode(records), self._released_us or 0)
        self.late_signals += len(late[0])
        channel.held = (np.append(channel.held[0], t_us), join([channel.held[1], signals], SIGNAL))
        channel.latest_us = int(t_us[-1]) if len(t_us) else channel.latest_us

    def _awaited(self, host_us: int) -> list[int]:
        """How far each channel has come that is still alive."""
        newest_us = max((channel.latest_us for channel in self._channels.values()), default=0)
        timed = host_us != lib.FG_NO_HOST_TIME
        return [
            channel.latest_us
            for channel in self._channels.values()
            if not channel.ended
            and host_us - channel.host_us <= MAX_LAG_US
            and newest_us - channel.latest_us <= (MAX_HELD_US if timed else MAX_LAG_US)
        ]

    def _release(self, host_us: int, *, everything: bool) -> Iterator[Batch]:
        holding = [channel for channel in self._channels.values() if len(channel.held[0])]
        if not holding:
            return
        oldest_us = min(int(channel.held[0][0]) for channel in holding)
        awaited = [] if everything else self._awaited(host_us)
        horizon_us = min(awaited, default=max(channel.latest_us for channel in holding))
        # At the start of a run, some channels have yet to be heard of.
        starting = self._released_us is None
        if horizon_us < oldest_us + (MAX_LAG_US if starting and awaited else 0):
            return
        due = []
        for channel in holding:
            before, channel.held = split_at(channel.held, horizon_us)
            due.append(before)
        batch = interleave(due)
        if starting and self._placed:
            # This batch ends now, which is as long after the last as the host has waited.
            placed_us, then_us = self._placed
            waited_us = host_us - then_us - (horizon_us - oldest_us)
            self._offset_us = placed_us + max(waited_us, EPOCH_US) - oldest_us
            batch.reports["present"][0] = ReportHas.CLOCK_RESET | ReportHas.TIME_BREAK
        batch.reports["t_us"] += self._offset_us
        self._released_us, self._placed = horizon_us, (horizon_us + self._offset_us, host_us)
        yield batch
