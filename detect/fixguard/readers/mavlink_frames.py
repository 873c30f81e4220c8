"""Splits bytes into MAVLink 1 and 2 frames, several times faster than pymavlink decodes them."""

import re
import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fastcrc.crc16 import mcrf4xx
from pymavlink.dialects.v20 import all as mavlink

from fixguard.readers.recording import Damage

V2 = 0xFD
SIGNATURE_BYTES = 13
_START = re.compile(b"[\xfd\xfe]")
_V1_HEAD = struct.Struct("<xBxBBB")  # Length, system, component, id.
_V2_HEAD = struct.Struct("<xBBxxBBHB")  # Length, flags, system, component, id in two parts.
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
    """`gap_bytes` lie between frames by design, as a tlog's stamps do.

    Every frame is checked, but only those with `wanted` ids are given out.
    """

    def __init__(self, gap_bytes: int = 0, wanted: Iterable[int] | None = None) -> None:
        self.damage = Damage()
        self._gap_bytes = gap_bytes
        self._wanted = _CRC_EXTRA if wanted is None else frozenset(wanted)
        self.pending = b""  # The start of an unfinished frame.
        self._skipped = 0  # Since the last good frame, up to `pending`.

    def feed(self, piece: bytes, *, last: bool = False) -> Iterator[Frame]:
        """A message that pymavlink does not know cannot be checked, and counts as damage."""
        size = len(self.pending) + len(piece)
        data = self.pending + piece + bytes(_V2_HEAD.size)  # So that any head can be unpacked.
        at, good_end, unfinished = 0, -self._skipped, size
        search, gap_bytes, wanted = _START.search, self._gap_bytes, self._wanted
        while match := search(data, at):
            start = match.start()
            if data[start] == V2:
                length, flags, system, component, low, high = _V2_HEAD.unpack_from(data, start)
                message_id, payload_at = low + (high << 16), start + 10
                end = payload_at + length + (2 + SIGNATURE_BYTES if flags & 1 else 2)
            else:
                length, system, component, message_id = _V1_HEAD.unpack_from(data, start)
                payload_at = start + 6
                end = payload_at + length + 2
            extra, crc_at, at = _CRC_EXTRA.get(message_id), payload_at + length, start + 1
            if end > size:
                if not last and (extra or payload_at > size):
                    unfinished = start
                    break
            # The checksum of a message and its own checksum is zero.
            elif extra and not mcrf4xx(data[at:crc_at] + extra + data[crc_at : crc_at + 2]):
                if start - good_end > gap_bytes:
                    self._count(start - good_end - gap_bytes)
                at = good_end = end
                if message_id in wanted:
                    payload = data[payload_at:crc_at]
                    yield Frame(system, component, message_id, payload, data[start:end])
        self._skipped, self.pending = unfinished - good_end, data[unfinished:size]
        if last and self._skipped:
            self._count(self._skipped)
            self._skipped = 0

    def _count(self, skipped: int) -> None:
        self.damage.bytes += skipped
        self.damage.places += 1
