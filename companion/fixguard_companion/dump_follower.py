"""Follows the tracking dumps that GNSS-SDR is writing into a folder, as files or FIFOs."""

import math
import os
import re
import stat
from pathlib import Path

from fixguard.readers.gnss_sdr import RECORD_SIZES
from fixguard.readers.gnss_sdr_live import PIECE_BYTES, frame
from fixguard_companion.links import Link

# As GNSS-SDR names them. Reading any other FIFO would take its data from whoever it is meant for.
DUMP_NAME = re.compile(r".*\d\.dat")
MAX_DUMPS = 256
LISTING_S = 0.25
MAX_ROUNDS = 32  # For one read, so that a flood cannot starve the other links.
# A file that is found no longer than this is taken from its start, and a longer one from its end.
YOUNG_BYTES = 8 * PIECE_BYTES
WHOLE_RECORDS_BYTES = math.lcm(*RECORD_SIZES)


class _Dump:
    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        status = os.fstat(self.descriptor)
        self.identity = (status.st_dev, status.st_ino)
        self.has_writer = False
        self._is_fifo = stat.S_ISFIFO(status.st_mode)
        self._begin(status.st_size)

    def _begin(self, size: int) -> None:
        self._size, self._growing = size, False
        self._offset = 0 if size <= YOUNG_BYTES else size - size % WHOLE_RECORDS_BYTES

    def read(self) -> bytes | None:
        """None if there is nothing new; empty, once, when what was being read has ended."""
        return self._read_fifo() if self._is_fifo else self._read_file()

    def _read_fifo(self) -> bytes | None:
        try:
            piece = os.read(self.descriptor, PIECE_BYTES)
        except BlockingIOError:
            self.has_writer = True
            return None
        had_writer, self.has_writer = self.has_writer, bool(piece)
        return piece if piece or had_writer else None

    def _read_file(self) -> bytes | None:
        size = os.fstat(self.descriptor).st_size
        if size < self._size:
            self._begin(size)
            return b""
        # Only growth shows that a dump is not left over from an earlier flight.
        self._size, self._growing = size, self._growing or size > self._size
        if not self._growing or size <= self._offset:
            return None
        piece = os.pread(self.descriptor, PIECE_BYTES, self._offset)
        self._offset += len(piece)
        return piece or None


class DumpFollower(Link):
    """poll() returns what `LiveDumps` takes. Files cannot be waited on, so poll it regularly."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder))
        self._folder = Path(folder)
        self._dumps: dict[str, _Dump] = {}
        self._channels: dict[str, int] = {}  # Kept by name, so that a restart can be recognised.
        self._listed_s = -math.inf

    @property
    def waits_on(self) -> list[int]:
        # A FIFO that its writer has left is always readable.
        return [dump.descriptor for dump in self._dumps.values() if dump.has_writer]

    def _open(self) -> bool:
        self._listed_s = -math.inf
        return True

    def _read(self) -> bytes:
        frames = []
        busy = list(self._dumps)
        for _ in range(MAX_ROUNDS):
            pieces = {name: self._dumps[name].read() for name in busy}
            frames += [frame(self._channels[n], p) for n, p in pieces.items() if p is not None]
            busy = [name for name, piece in pieces.items() if piece]
            if not busy:
                break
        if self._now_s - self._listed_s >= LISTING_S:
            self._listed_s = self._now_s
            frames += [frame(channel, b"") for channel in self._list()]
        return b"".join(frames)

    def _list(self) -> list[int]:
        """Opens the new dumps. Returns the channels whose dump has been removed or replaced."""
        found = {}
        for path in sorted(self._folder.iterdir()):
            try:
                if DUMP_NAME.fullmatch(path.name) and (path.is_file() or path.is_fifo()):
                    status = path.stat()
                    found[path.name] = (status.st_dev, status.st_ino)
            except FileNotFoundError:
                continue
        ended = []
        for name, dump in list(self._dumps.items()):
            if found.get(name) != dump.identity:
                os.close(self._dumps.pop(name).descriptor)
                ended.append(self._channels[name])
        if len(self._channels) >= MAX_DUMPS:
            self._channels = {name: self._channels[name] for name in self._dumps}
        for name in [name for name in found if name not in self._dumps]:
            if name not in self._channels:
                if len(self._channels) >= MAX_DUMPS:
                    raise OSError(f"the folder holds more than {MAX_DUMPS} dumps")
                self._channels[name] = min(set(range(MAX_DUMPS)) - set(self._channels.values()))
            try:
                self._dumps[name] = _Dump(self._folder / name)
            except FileNotFoundError:
                continue
        return ended

    def _write(self, data: bytes) -> int:
        return len(data)  # Nobody listens.

    def close(self) -> None:
        for dump in self._dumps.values():
            os.close(dump.descriptor)
        self._dumps = {}
