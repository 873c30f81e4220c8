"""Single UBX frames, for talking to a receiver."""

import re
import struct
from itertools import accumulate

from fixguard._core import ffi, lib

ACK_NAK, ACK_ACK = b"\x05\x00", b"\x05\x01"
BITS_PER_BYTE = 10
_START = re.compile(rb"[\xb5$]")


def ubx_frame(kind: bytes, payload: bytes) -> bytes:
    body = kind + struct.pack("<H", len(payload)) + payload
    sums = list(accumulate(body))
    return b"\xb5\x62" + body + bytes([sums[-1] % 256, sum(sums) % 256])


def parse(frame: bytes) -> tuple[bytes, bytes]:
    """Its class and id, and its payload. An NMEA sentence is of the kind `$`."""
    return (b"$", frame[1:-3]) if frame[:1] == b"$" else (frame[2:4], frame[6:-2])


def split(data: bytes) -> tuple[list[bytes], bytes]:
    """The good UBX frames and NMEA sentences, and the start of an unfinished one."""
    framer, length = ffi.new("fg_framer_t *"), ffi.new("size_t *")
    pointer = ffi.from_buffer("uint8_t[]", data)
    frames: list[bytes] = []
    at = 0
    while start := _START.search(data, at):
        at = start.start()
        kind = lib.fg_frame_next(framer, pointer + at, len(data) - at, False, length)
        if kind == lib.FG_FRAME_INCOMPLETE:
            return frames, data[at:]
        if kind != lib.FG_FRAME_OTHER:
            frames.append(data[at : at + length[0]])
        at += length[0]
    return frames, b""
