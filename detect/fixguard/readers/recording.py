"""What every kind of recording offers, and reading a file that may be compressed or cut short."""

import gzip
import lzma
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import Protocol

from fixguard.observations import Batch

CHUNK_BYTES = 1 << 19
# A decompressor that fails loses the piece that it was working on.
PIECE_BYTES = 1 << 15
HEAD_BYTES = 1 << 14
FLIGHT_RECORD_MAGIC = b"fixguard flight record\n"
FLIGHT_RECORD_SUFFIX = ".fgr"
BROKEN_PACKING = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error)


@dataclass
class Damage:
    """What had to be skipped."""

    bytes: int = 0
    places: int = 0
    cut_short: bool = False  # A compressed file broke off, so the loss cannot be counted.
    _skipping: bool = field(default=False, init=False, repr=False, compare=False)

    def skip(self, count_bytes: int) -> None:
        """Skips with nothing good between them are one place, however the input was cut up."""
        if count_bytes:
            self.bytes += count_bytes
            self.places += not self._skipping
            self._skipping = True

    def end_skip(self) -> None:
        self._skipping = False

    def __bool__(self) -> bool:
        return self.places > 0 or self.cut_short


class Stream(Protocol):
    """Takes a live link's or a file's bytes in pieces of any size."""

    @property
    def format(self) -> str | None: ...
    @property
    def damage(self) -> Damage: ...
    def feed(self, data: bytes, *, last: bool = ..., host_us: int = ...) -> Iterator[Batch]: ...


def _unpacked(raw: BufferedReader) -> BufferedIOBase:
    magic = raw.peek(6)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=raw)
    return lzma.LZMAFile(raw) if magic.startswith(b"\xfd7zXZ\x00") else raw


def is_packed(path: Path) -> bool:
    with path.open("rb") as raw:
        return _unpacked(raw) is not raw


def read_head(path: Path) -> bytes:
    """Enough of the content to tell its format. Nothing of a pipe, which can be read only once."""
    if path.is_fifo():
        return b""
    head = b""
    with path.open("rb") as raw, suppress(*BROKEN_PACKING):
        stream = _unpacked(raw)
        while len(head) < HEAD_BYTES and (piece := stream.read1(HEAD_BYTES - len(head))):
            head += piece
    return head


class Source:
    """Files that are read once. `format` and `damage` are final only at the end."""

    def __init__(self, format: str) -> None:
        self.format = format
        self.damage = Damage()
        self.progress = 0.0

    def _chunks(self, path: Path, chunk_bytes: int = CHUNK_BYTES) -> Iterator[bytes]:
        """The file's content, unpacked if it is gzip or xz, up to wherever it breaks off."""
        size = max(path.stat().st_size, 1)
        with path.open("rb") as raw:
            stream = _unpacked(raw)
            chunk = bytearray()
            try:
                while piece := stream.read1(PIECE_BYTES):
                    chunk += piece
                    if len(chunk) >= chunk_bytes:
                        self.progress = min(raw.tell() / size, 1.0) if raw.seekable() else 0.0
                        yield bytes(chunk)
                        chunk.clear()
            except BROKEN_PACKING:
                self.damage.cut_short = True
            if chunk:
                yield bytes(chunk)


class Recording(Source, ABC):
    @abstractmethod
    def __iter__(self) -> Iterator[Batch]: ...
