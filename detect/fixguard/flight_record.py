"""The flight recorder's format: every input of a Session, with the time at which it came.

A run is a folder of numbered files. Each is MAGIC and then records, of which the first is a HEADER.
"""

import json
import struct
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from enum import IntEnum
from pathlib import Path

from fixguard.detector import FeatureSink
from fixguard.errors import FixguardError
from fixguard.model import Model
from fixguard.readers.mavlink_frames import Framer
from fixguard.readers.recording import FLIGHT_RECORD_MAGIC, FLIGHT_RECORD_SUFFIX, Source
from fixguard.session import ReceiverKind, Session, Setup
from fixguard.trace import Trace
from fixguard.verdict import Verdict

VERSION = 1
MARK = b"\xf6\x52"
HEAD = struct.Struct("<2sIBIq")  # Mark, CRC-32 of all that follows it, kind, length, host time.
MAX_PAYLOAD_BYTES = 1 << 22


class Kind(IntEnum):
    HEADER = 0
    MAVLINK = 1
    RECEIVER = 2
    TICK = 3
    CLEAR = 4


def pack(kind: Kind, host_us: int, payload: bytes = b"") -> bytes:
    body = HEAD.pack(MARK, 0, kind, len(payload), host_us)[6:] + payload
    return MARK + zlib.crc32(body).to_bytes(4, "little") + body


def opening(setup: Setup, host_us: int) -> bytes:
    header = json.dumps({"version": VERSION, **asdict(setup)}).encode()
    return FLIGHT_RECORD_MAGIC + pack(Kind.HEADER, host_us, header)


def _setup(payload: bytes) -> Setup:
    try:
        header = json.loads(payload)
        if header["version"] != VERSION:
            raise FixguardError(f"its format version {header['version']} needs a newer fixguard")
        receiver = header["receiver"] and ReceiverKind(header["receiver"])
        return Setup(receiver, header["system"], tuple(header["alarm"]))
    except (ValueError, KeyError, TypeError) as error:
        raise FixguardError(f"the recording's header is damaged: {error!r}") from error


class FlightRecord(Source):
    """A run's folder, or one of its files."""

    def __init__(self, path: Path) -> None:
        super().__init__("fixguard")
        self._files = sorted(path.glob(f"*{FLIGHT_RECORD_SUFFIX}*")) if path.is_dir() else [path]
        self.session: Session | None = None

    def _records(self, path: Path) -> Iterator[tuple[int, int, bytes]]:
        pending = b""
        chunks = self._chunks(path)
        at = len(FLIGHT_RECORD_MAGIC)
        while (chunk := next(chunks, b"")) or pending:
            data = pending + chunk
            while at < len(data):
                end = len(data) + 1
                if at + HEAD.size <= len(data):
                    mark, crc, kind, length, host_us = HEAD.unpack_from(data, at)
                    plausible = mark == MARK and length <= MAX_PAYLOAD_BYTES
                    end = at + HEAD.size + length if plausible else at
                if end > len(data) and chunk:
                    break
                if at < end <= len(data) and zlib.crc32(data[at + 6 : end]) == crc:
                    yield kind, host_us, data[at + HEAD.size : end]
                    self.damage.end_skip()
                    at = end
                    continue
                found = data.find(MARK, at + 1)
                resume = max(len(data) - bool(chunk), at + 1) if found < 0 else found
                self.damage.skip(resume - at)
                at = resume
            pending, at = data[at:], 0

    def replay(
        self, model: Model | None, on_features: FeatureSink | None, trace: Trace | None = None
    ) -> Iterator[list[Verdict]]:
        """The changes of verdict for each record, as the daemon saw them."""
        framer = Framer()
        for path in self._files:
            for kind, host_us, payload in self._records(path):
                session = self.session
                if session is None:
                    if kind != Kind.HEADER:
                        raise FixguardError("the recording's header is damaged")
                    self.session = Session(_setup(payload), model, on_features, trace)
                elif kind == Kind.MAVLINK:
                    yield session.take_frames(framer.feed(payload, last=True), host_us)
                elif kind == Kind.RECEIVER:
                    yield session.take_receiver_bytes(payload, host_us)
                elif kind == Kind.TICK:
                    yield session.tick(host_us)
                elif kind == Kind.CLEAR:
                    yield session.clear_alarm()
