"""What every kind of recording offers, and reading a file that may be compressed or cut short."""

import gzip
import lzma
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedIOBase, BufferedReader
from pathlib import Path

from fixguard.observations import Batch

CHUNK_BYTES = 1 << 19
# A decompressor that fails loses the piece that it was working on.
PIECE_BYTES = 1 << 15


@dataclass
class Damage:
    """What had to be skipped."""

    bytes: int = 0
    places: int = 0
    cut_short: bool = False  # A compressed file broke off, so the loss cannot be counted.

    def __bool__(self) -> bool:
        return self.places > 0 or self.cut_short


def _unpacked(raw: BufferedReader) -> BufferedIOBase:
    magic = raw.peek(6)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=raw)
    return lzma.LZMAFile(raw) if magic.startswith(b"\xfd7zXZ\x00") else raw


class Recording(ABC):
    """Read once, by iterating. `format` and `damage` are final only at the end."""

    def __init__(self, format: str) -> None:
        self.format = format
        self.damage = Damage()
        self.progress = 0.0

    @abstractmethod
    def __iter__(self) -> Iterator[Batch]: ...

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
            except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error):
                self.damage.cut_short = True
            if chunk:
                yield bytes(chunk)
