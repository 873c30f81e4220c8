"""Splits bytes into MAVLink 1 and 2 frames, several times faster than pymavlink decodes them."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pymavlink.dialects.v20 import all as mavlink

from fixguard.readers.recording import Damage

V2 = 0xFD
SIGNATURE_BYTES = 13
_START = re.compile(b"[\xfd\xfe]")
_CRC_EXTRA = {number: bytes([kind.crc_extra]) for number, kind in mavlink.mavlink_map.items()}


class Frame(NamedTuple):
    system: int
    component: int
    message_id: int
    payload: bytes
    raw: bytes

    @property
    def fields(self) -> tuple[Any, ...]:
        """In wire order."""
        unpacker = mavlink.mavlink_map[self.message_id].unpacker
        return unpacker.unpack_from(self.payload + bytes(unpacker.size))

    @property
    def signed(self) -> bool:
        return self.raw[0] == V2 and bool(self.raw[2] & 1)


class Framer:
    """`gap_bytes` lie between frames by design, as a tlog's stamps do."""

    def __init__(self, gap_bytes: int = 0) -> None:
        self.damage = Damage()
        self._gap_bytes = gap_bytes
        self.pending = b""  # The start of an unfinished frame.
        self._skipped = 0

    def feed(self, piece: bytes, *, last: bool = False) -> Iterator[Frame]:
        """A message that pymavlink does not know cannot be checked, and counts as damage."""
        data = self.pending + piece
        size, at = len(data), 0
        while match := _START.search(data, at):
            start = match.start()
            v2 = data[start] == V2
            payload_at, end = start + (10 if v2 else 6), size + 1
            if payload_at <= size:
                ids = start + (5 if v2 else 3)
                message_id = int.from_bytes(data[ids + 2 : payload_at], "little")
                extra = _CRC_EXTRA.get(message_id, b"")
                crc_at = payload_at + data[start + 1]
                end = crc_at + 2 + v2 * (data[start + 2] & 1) * SIGNATURE_BYTES if extra else start
            if end > size and not last:
                self._skipped += start - at
                self.pending = data[start:]
                return
            if start < end <= size and mavlink.x25crc(data[start + 1 : crc_at] + extra).crc == (
                data[crc_at] | data[crc_at + 1] << 8
            ):
                if (skipped := self._skipped + start - at) > self._gap_bytes:
                    self._count(skipped - self._gap_bytes)
                self._skipped, at = 0, end
                yield Frame(
                    data[ids], data[ids + 1], message_id, data[payload_at:crc_at], data[start:end]
                )
            else:
                self._skipped += start + 1 - at
                at = start + 1
        self._skipped, self.pending = self._skipped + size - at, b""
        if last and self._skipped:
            self._count(self._skipped)
            self._skipped = 0

    def _count(self, skipped: int) -> None:
        self.damage.bytes += skipped
        self.damage.places += 1
