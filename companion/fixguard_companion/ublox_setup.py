"""Asks a u-blox receiver for the messages that the detector uses: in RAM, and on our port only."""

import struct
from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeVar

from fixguard_companion.ubx import ACK_ACK, ACK_NAK, BITS_PER_BYTE, parse, split, ubx_frame

T = TypeVar("T")
Steps = Generator[bytes, None, T]  # Yields what to send, and goes on at the next poll.

LISTEN_S = 3.0
ANSWER_S = 1.5  # u-blox promises a second, and the answer queues behind an epoch's messages.
TRIES = 3
# The rest is for traffic that grows with the satellites in view.
LINE_SHARE = 0.8

CFG_PRT, CFG_MSG, CFG_RATE = b"\x06\x00", b"\x06\x01", b"\x06\x08"
CFG_VALSET, CFG_VALGET, MON_COMMS = b"\x06\x8a", b"\x06\x8b", b"\x0a\x36"
GET_FROM_RAM, SET_IN_RAM = bytes([0, 0, 0, 0]), bytes([0, 1, 0, 0])
RATE_MEAS, RATE_NAV = 0x30210001, 0x30210002
PORTS = ["I2C", "UART1", "UART2", "USB", "SPI"]  # As CFG-PRT numbers them, and keys follow.


@dataclass(frozen=True)
class Message:
    name: str
    kind: bytes
    first_key: int  # CFG-MSGOUT's, for I2C.
    size_bytes: int  # Of the frame, under a full sky.
    m8_size_bytes: int = 0  # Where fewer signals make it smaller.


NAV_PVT = Message("NAV-PVT", b"\x01\x07", 0x20910006, 100)
# Most valuable first. Of each group, the first that the receiver knows.
WANTED = [
    [NAV_PVT],
    [Message("NAV-SAT", b"\x01\x35", 0x20910015, 16 + 12 * 56, 16 + 12 * 36)],
    [Message("NAV-STATUS", b"\x01\x03", 0x2091001A, 24)],
    [Message("NAV-CLOCK", b"\x01\x22", 0x20910065, 28)],
    [
        Message("MON-RF", b"\x0a\x38", 0x20910359, 84),
        Message("MON-HW", b"\x0a\x09", 0x209101B4, 76),
    ],
    [Message("SEC-SIG", b"\x27\x09", 0x20910634, 44)],
    [Message("RXM-RAWX", b"\x02\x15", 0x209102A4, 24 + 32 * 72, 24 + 32 * 32)],
]


class _GivingUp(Exception):
    pass


class UbloxSetup:
    """`baud` is None where the line sets no limit. Poll it a few times a second until `done`."""

    def __init__(self, baud: int | None) -> None:
        self._baud = baud
        self.reset()

    def reset(self) -> None:
        """Starts again: a receiver that has lost power has forgotten."""
        self.status = "listening to the receiver"
        self.done = False
        self._now_s = 0.0
        self._received = b""
        self._has_keys = False
        self._port = 0
        self._steps = self._run()

    def poll(self, now_s: float, received: bytes) -> bytes:
        """Takes all that the receiver has sent since the last call, and returns what to send it."""
        if self.done:
            return b""
        self._now_s = now_s
        self._received += received
        try:
            return next(self._steps)
        except StopIteration as finished:
            self.status = finished.value
        except _GivingUp as error:
            self.status = f"gave up: {error}"
        self.done, self._received = True, b""
        return b""

    def _run(self) -> Steps[str]:
        traffic_bytes_s = yield from self._listen()
        self.status = "asking the receiver for its settings"
        epoch_ms = yield from self._epoch_ms()
        self._port = yield from self._find_port()
        room_bytes_s = (self._baud or float("inf")) / BITS_PER_BYTE * LINE_SHARE - traffic_bytes_s
        # A message's rate is the number of epochs from one to the next; zero is off.
        wanted = min(max(1000 // epoch_ms, 1), 255)
        outcomes: dict[str, list[str]] = {"on": [], "no room for": [], "not supported": []}
        for group in WANTED:
            outcome = "not supported"
            for message in group:
                self.status = f"setting up {message.name}"
                rate = yield from self._get_rate(message)
                if rate is None:
                    continue
                if 0 < rate <= wanted:
                    outcome = "on"
                    break
                size_bytes = (not self._has_keys and message.m8_size_bytes) or message.size_bytes
                # What it sends now may be too seldom to have been heard, so it is not deducted.
                cost_bytes_s = size_bytes * 1000 / (epoch_ms * wanted)
                if cost_bytes_s > room_bytes_s:
                    outcome = "no room for"
                    break
                if (yield from self._set_rate(message, wanted)):
                    outcome, room_bytes_s = "on", room_bytes_s - cost_bytes_s
                    break
            outcomes[outcome].append(message.name)
        parts = [f"{outcome}: {' '.join(names)}" for outcome, names in outcomes.items() if names]
        return f"{PORTS[self._port]} " + "; ".join(parts)

    def _listen(self) -> Steps[float]:
        """Bytes a second. What had piled up before the first poll is left out."""
        start_s, count = self._now_s, 0
        while self._now_s - start_s < LISTEN_S:
            self._received = b""
            yield b""
            count += len(self._received)
        # Up to one burst may have been missed for the time beyond whole seconds.
        return count / int(self._now_s - start_s)

    def _epoch_ms(self) -> Steps[int]:
        try:
            measurement_ms = yield from self._get(RATE_MEAS)
        except _GivingUp:
            measurement_ms = None  # An older receiver may ignore what it does not know.
        self._has_keys = measurement_ms is not None
        if measurement_ms is not None:
            cycles = yield from self._get(RATE_NAV)
        else:
            answer = (yield from self._ask(CFG_RATE, b"", b"")) or b""
            measurement_ms = int.from_bytes(answer[:2], "little")
            cycles = int.from_bytes(answer[2:4], "little")
        if not (measurement_ms and cycles):
            raise _GivingUp("the receiver does not tell its navigation rate")
        return measurement_ms * cycles

    def _find_port(self) -> Steps[int]:
        # Newer firmware has dropped CFG-PRT, and older does not name the port in MON-COMMS.
        for kind in (CFG_PRT, MON_COMMS):
            try:
                answer = yield from self._ask(kind, b"", b"")
            except _GivingUp:
                continue
            if answer and len(answer) > 2:
                port = answer[0] if kind == CFG_PRT else (answer[2] >> 2 & 7) - 1
                if 0 <= port < len(PORTS):
                    return port
        if self._has_keys:
            uart2 = yield from self._get(NAV_PVT.first_key + PORTS.index("UART2"))
            usb = yield from self._get(NAV_PVT.first_key + PORTS.index("USB"))
            if uart2 is None and usb is None:
                return PORTS.index("UART1")  # An M10 has no other serial port.
        raise _GivingUp("the receiver does not tell which of its ports this is")

    def _get(self, key: int) -> Steps[int | None]:
        name = struct.pack("<I", key)
        answer = yield from self._ask(CFG_VALGET, GET_FROM_RAM + name, b"\x01\x00\x00\x00" + name)
        return int.from_bytes(answer[8:], "little") if answer and len(answer) > 8 else None

    def _get_rate(self, message: Message) -> Steps[int | None]:
        if self._has_keys:
            return (yield from self._get(message.first_key + self._port))
        answer = yield from self._ask(CFG_MSG, message.kind, message.kind)
        return answer[2 + self._port] if answer and len(answer) == 8 else None

    def _set_rate(self, message: Message, rate: int) -> Steps[bool]:
        if self._has_keys:
            setting = struct.pack("<IB", message.first_key + self._port, rate)
            yield from self._ask(CFG_VALSET, SET_IN_RAM + setting, None)
        else:
            yield from self._ask(CFG_MSG, message.kind + bytes([rate]), None)  # For this port.
        # An acknowledgement does not say what it is for, and may be a late one for something else.
        return (yield from self._get_rate(message)) == rate

    def _ask(self, kind: bytes, payload: bytes, opening: bytes | None) -> Steps[bytes | None]:
        """The answer that begins with `opening`, or if that is None the ACK. None for a NAK."""
        for _ in range(TRIES):
            self._received, answer = b"", None
            deadline_s = self._now_s + ANSWER_S
            yield ubx_frame(kind, payload)
            while True:
                frames, self._received = split(self._received)
                for heard, body in map(parse, frames):
                    if heard == kind and opening is not None and body.startswith(opening):
                        answer = body
                        if kind == MON_COMMS:  # Only CFG messages are acknowledged.
                            return answer
                    elif heard == ACK_NAK and body == kind:
                        return None
                    elif heard == ACK_ACK and body == kind and (answer or opening is None):
                        return answer or body
                if self._now_s >= deadline_s:
                    break
                yield b""
            if answer:
                return answer
        raise _GivingUp("no answer; is it a u-blox, with UBX on and its input wired to us?")
