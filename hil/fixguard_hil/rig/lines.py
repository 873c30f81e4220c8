"""The rig's end of a pseudo-terminal, a socket or a serial port. Nothing here blocks."""

import fcntl
import os
import struct
import tty
from contextlib import suppress

import serial

from fixguard.errors import FixguardError
from fixguard_companion.links import SerialLink, make_link

READ_BYTES = 1 << 16
MAX_UNSENT_BYTES = 1 << 18
TCGETS2 = 0x802C542A  # Unlike tcgetattr, it tells any rate as a number.
TERMIOS2 = struct.Struct("=40xI")


class Line:
    """It does not own `descriptor`. What the other end has no room for yet is kept."""

    def __init__(self, descriptor: int, name: str = "a line") -> None:
        self.name = name
        self._descriptor = descriptor
        self._unsent = b""
        os.set_blocking(descriptor, False)

    @property
    def baud(self) -> int | None:
        """The other end's, if the rig can know it."""
        return None

    def follow(self, baud: int | None) -> None:
        """Takes the rate of the part that the rig is playing."""

    def read(self) -> bytes:
        pieces = []
        with suppress(BlockingIOError, ConnectionError):
            while piece := os.read(self._descriptor, READ_BYTES):
                pieces.append(piece)
        return b"".join(pieces)

    def write(self, data: bytes) -> None:
        self._unsent += data
        with suppress(BlockingIOError, ConnectionError):
            while self._unsent:
                self._unsent = self._unsent[os.write(self._descriptor, self._unsent) :]
        if len(self._unsent) > MAX_UNSENT_BYTES:
            raise FixguardError(f"{self.name} is too slow for this case, or nothing reads it")


class Pty(Line):
    """A serial port at `path`, for another process to open."""

    def __init__(self, name: str = "a pseudo-terminal") -> None:
        # The far end stays open here too, or reading would fail until it has been opened.
        master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.path = os.ttyname(self._slave)
        super().__init__(master, name)

    @property
    def baud(self) -> int:
        [baud] = TERMIOS2.unpack(fcntl.ioctl(self._slave, TCGETS2, bytes(TERMIOS2.size)))
        return int(baud)

    def close(self) -> None:
        os.close(self._descriptor)
        os.close(self._slave)


class SerialPort(Line):
    """A real one, as DEVICE[,BAUD]."""

    def __init__(self, spec: str) -> None:
        link = make_link(spec)
        if not isinstance(link, SerialLink):
            raise FixguardError(f"{spec}: expected /dev/DEVICE[,BAUD]")
        try:
            self._port = serial.Serial(link.device, link.baud or 0, timeout=0, exclusive=True)
        except (OSError, ValueError) as error:
            code = getattr(error, "errno", None)
            raise FixguardError(f"{spec}: {os.strerror(code) if code else error}") from error
        super().__init__(self._port.fileno(), spec)

    @property
    def baud(self) -> int:
        return self._port.baudrate

    def follow(self, baud: int | None) -> None:
        if baud and baud != self.baud:
            self._port.flush()
            self._port.baudrate = baud

    def close(self) -> None:
        self._port.close()
