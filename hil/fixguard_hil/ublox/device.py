"""A virtual u-blox receiver: epochs and commands in, bytes out. It has no clock and does no I/O."""

import re
from contextlib import suppress

from fixguard_companion.ubx import ACK_ACK, ACK_NAK, BITS_PER_BYTE, parse, split, ubx_frame
from fixguard_hil.epochs import Epochs
from fixguard_hil.ublox.framing import Frames
from fixguard_hil.ublox.messages import MESSAGES
from fixguard_hil.ublox.navigation import Navigation, Navigator
from fixguard_hil.ublox.sentences import SENTENCES
from fixguard_hil.ublox.settings import MODELS, NAMES, PORTS, Model, Refused, Settings, rate_key

BUFFER_BYTES = 8192
CFG_CLASS = 0x06
HARDWARE_RESETS = (b"\x00", b"\x04")  # CFG-RST's modes that lose RAM.
SET_PORT = re.compile(rb"PUBX,41,(\d),([0-9A-F]{4}),([0-9A-F]{4}),(\d{1,7}),[01]")


class VirtualUblox:
    """One port of a receiver, as it leaves the factory.

    Time passes only in `advance` and `wait`. A UART carries no more than its baud rate allows, and
    whole messages are dropped when its buffer is full. Give `write` and `read` the other end's
    `baud` if it has one: at any rate but the receiver's, nothing gets through.
    """

    def __init__(self, model: Model = MODELS["f9"], port: str = "UART1") -> None:
        self.model, self.port = model, port
        self.settings = Settings(model, port)
        self.dropped_messages = 0
        self._navigator = Navigator()
        self._now_s = 0.0
        self._epochs = 0
        self._polled: set[str] = set()
        self._received = b""
        self._queued = bytearray()
        self._part_bytes = 0.0  # Of the byte that is on the line.
        self._sent: list[tuple[int | None, bytes]] = []

    @property
    def baud(self) -> int | None:
        """None if the port is not a UART."""
        return self.settings.ram.get(f"CFG_{self.port}_BAUDRATE")

    @property
    def interval_ms(self) -> int:
        return self.settings.ram["CFG_RATE_MEAS"] * self.settings.ram["CFG_RATE_NAV"]

    @property
    def rates(self) -> dict[str, int]:
        """Navigation epochs from one to the next, of each message that it is sending."""
        names = [*MESSAGES] * self._speaks("OUT", "UBX") + [*SENTENCES] * self._speaks(
            "OUT", "NMEA"
        )
        rates = {name: self.settings.ram.get(rate_key(name, self.port), 0) for name in names}
        return {name: rate for name, rate in rates.items() if rate}

    def set_up(self, rates: dict[str, int], interval_ms: int, baud: int) -> None:
        """Saves a configuration, as its owner would: UBX only, and only what the model has."""
        self.settings.set_port(PORTS.index(self.port), 0x23, 0x01, baud)
        known = {name: rate for name, rate in rates.items() if name not in self.model.lacks}
        values = {rate_key(name, self.port): rate for name, rate in known.items()}
        self.settings.change(values | {"CFG_RATE_MEAS": interval_ms, "CFG_RATE_NAV": 1})
        self.settings.change(dict(self.settings.ram), layers=0x07)

    def write(self, data: bytes, baud: int | None = None) -> None:
        frames, self._received = split(self._received + data)
        for kind, payload in map(parse, frames):
            if not self._matches(baud, self.baud):
                self._received = b""
            elif kind != b"$" and self._speaks("IN", "UBX"):
                self._obey(kind, payload)
            elif self._speaks("IN", "NMEA") and (found := SET_PORT.fullmatch(payload)):
                with suppress(Refused):
                    masks = int(found[2], 16), int(found[3], 16)
                    self.settings.set_port(int(found[1]), *masks, int(found[4]))

    def read(self, baud: int | None = None) -> bytes:
        """What has left the port since the last call."""
        sent, self._sent = self._sent, []
        return b"".join(data if self._matches(baud, at) else bytes(len(data)) for at, data in sent)

    def advance(self, epochs: Epochs) -> None:
        """Time passes up to the last of these epochs."""
        nav = self._navigator.pick(epochs, self.interval_ms)
        rendered: dict[str, Frames] = {}
        for row, t_s in enumerate(nav.heads["t_s"].tolist()):
            self.wait(t_s - self._now_s)
            due = {name for name, rate in self.rates.items() if self._epochs % rate == 0}
            for name in (*MESSAGES, *SENTENCES):
                if name in due or name in self._polled:
                    self._send(_render(name, nav, row, rendered))
            self._epochs += 1
            self._polled.clear()
        if len(epochs.heads):
            self.wait(float(epochs.heads["t_s"][-1]) - self._now_s)

    def wait(self, duration_s: float) -> None:
        """Time passes with no epochs: only the line works."""
        count = len(self._queued)
        if self.baud:
            room = self._part_bytes + max(duration_s, 0) * self.baud / BITS_PER_BYTE
            count, self._part_bytes = (count, 0) if room >= count else (int(room), room % 1)
        if count:
            self._sent.append((self.baud, bytes(self._queued[:count])))
            del self._queued[:count]
        self._now_s += max(duration_s, 0)

    def power_cycle(self) -> None:
        """Forgets what was not saved. The epochs decide when there is a fix again."""
        self.settings.restart()
        self._queued.clear()
        self._received = b""

    @staticmethod
    def _matches(theirs: int | None, ours: int | None) -> bool:
        return theirs is None or ours is None or theirs == ours

    def _speaks(self, way: str, protocol: str) -> bool:
        return bool(self.settings.ram[f"CFG_{self.port}{way}PROT_{protocol}"])

    def _send(self, message: bytes) -> None:
        if len(self._queued) + len(message) > BUFFER_BYTES:
            self.dropped_messages += 1
        else:
            self._queued += message
        self.wait(0)

    def _reply(self, kind: bytes, payload: bytes) -> None:
        if self._speaks("OUT", "UBX"):
            self._send(ubx_frame(kind, payload))

    def _obey(self, kind: bytes, payload: bytes) -> None:
        name = NAMES.get(kind, "")
        if name == "CFG-RST":  # It is never acknowledged.
            if payload[2:3] in HARDWARE_RESETS:
                self.power_cycle()
        elif kind[0] == CFG_CLASS:
            try:
                if (answer := self.settings.answer(name, payload)) is not None:
                    self._reply(kind, answer)
                self._reply(ACK_ACK, kind)  # After a change of baud rate, at the new one.
            except Refused:
                self._reply(ACK_NAK, kind)
        elif payload or name in self.model.lacks:
            return
        elif name == "MON-VER":
            self._reply(kind, _version(self.model))
        elif name == "MON-COMMS":
            port = (PORTS.index(self.port) + 1) * self.model.names_port
            self._reply(kind, bytes([0, 0, port << 2, 0, 0, 1, 5, 0xFF]))
        elif name in MESSAGES and self._speaks("OUT", "UBX"):
            self._polled.add(name)


def _render(name: str, nav: Navigation, row: int, rendered: dict[str, Frames]) -> bytes:
    if name in SENTENCES:
        return SENTENCES[name](nav, row)
    if name not in rendered:
        rendered[name] = MESSAGES[name](nav)
    rows, sizes = rendered[name]
    return bytes(rows[row, : sizes[row]])


def _version(model: Model) -> bytes:
    extensions = [f"PROTVER={model.protocol}", f"MOD={model.module}", "GPS"]
    fields = [(model.software, 30), (model.hardware, 10), *((text, 30) for text in extensions)]
    return b"".join(text.encode().ljust(size, b"\0") for text, size in fields)
