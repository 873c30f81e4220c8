"""Serial, TCP and UDP links that never block and reconnect with back-off."""

import errno
import logging
import os
import select
import socket
from abc import ABC, abstractmethod
from io import FileIO
from pathlib import Path

import serial

from fixguard.errors import FixguardError, describe

log = logging.getLogger(__name__)

DEFAULT_BAUD = 115_200
FIRST_RETRY_S = 0.25
MAX_RETRY_S = 4.0
CONNECT_TIMEOUT_S = 5.0
READ_BYTES = 1 << 13  # For one read, so that a flood cannot starve the other links.
DATAGRAM_BYTES = 1 << 16
MAX_UNSENT_BYTES = 1 << 12  # A flag that has waited longer than this takes to send is old news.
MAX_UDP_PEERS = 8


class Link(ABC):
    """Call poll() whenever `waits_on` is readable, and at least a few times a second."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.up = False
        self.baud: int | None = None  # None if the line's speed is no limit.
        self.problem: str | None = None
        self.greeting = b""  # Sent on each connection.
        self._retry_at_s = 0.0
        self._retry_s = FIRST_RETRY_S
        self._now_s = 0.0
        self._unsent = b""

    @property
    @abstractmethod
    def waits_on(self) -> list[int]: ...

    @abstractmethod
    def _open(self) -> bool:
        """False while a connection is under way."""

    @abstractmethod
    def _read(self) -> bytes: ...

    @abstractmethod
    def _write(self, data: bytes) -> int: ...

    @abstractmethod
    def close(self) -> None: ...

    def poll(self, now_s: float) -> bytes:
        self._now_s = now_s
        try:
            if not self.up and now_s >= self._retry_at_s and self._open():
                self.up, self._unsent = True, self.greeting
            if not self.up:
                return b""
            self._flush()
            data = self._read()
        except BlockingIOError:
            return b""
        except OSError as error:
            self._fail(error)
            return b""
        if data:
            # Only data proves a link: a port that accepts and hangs up must still be backed off.
            self._retry_s = FIRST_RETRY_S
            if self.problem:
                log.info("%s: connected", self.name)
            self.problem = None
        return data

    def send(self, frame: bytes) -> None:
        """A frame that cannot be sent is dropped whole."""
        if self.up and len(self._unsent) < MAX_UNSENT_BYTES:
            self._unsent += frame
            try:
                self._flush()
            except OSError as error:
                self._fail(error)

    def _flush(self) -> None:
        if self._unsent:
            try:
                self._unsent = self._unsent[self._write(self._unsent) :]
            except BlockingIOError:
                return

    def _fail(self, error: OSError) -> None:
        problem = os.strerror(error.errno) if error.errno and error.errno > 0 else describe(error)
        if problem != self.problem:
            log.warning("%s: %s; retrying", self.name, problem)
        self.problem, self.up = problem, False
        self.close()
        self._retry_at_s = self._now_s + self._retry_s
        self._retry_s = min(self._retry_s * 2, MAX_RETRY_S)


class DeviceLink(Link):
    _file: serial.Serial | FileIO | None = None

    @property
    def waits_on(self) -> list[int]:
        return [self._file.fileno()] if self._file else []

    def _read(self) -> bytes:
        if not select.select(self.waits_on, [], [], 0)[0]:
            return b""
        if data := os.read(self.waits_on[0], READ_BYTES):
            return data
        raise OSError("the other end has gone")

    def _write(self, data: bytes) -> int:
        return os.write(self.waits_on[0], data)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


class SerialLink(DeviceLink):
    def __init__(self, name: str, device: str, baud: int) -> None:
        super().__init__(name)
        self.baud = baud
        self.device = device

    def _open(self) -> bool:
        try:
            # Two readers of one port would each get a part of its bytes, and both go blind.
            self._file = serial.Serial(
                self.device, self.baud or DEFAULT_BAUD, timeout=0, exclusive=True
            )
        except ValueError as error:
            raise OSError(str(error)) from error
        except serial.SerialException as error:
            if error.errno == errno.EWOULDBLOCK:
                raise OSError("in use, perhaps by the fixguard service") from error
            raise
        return True


class FifoLink(DeviceLink):
    """Only for reading. `name` is its path."""

    def _open(self) -> bool:
        self._file = FileIO(os.open(self.name, os.O_RDONLY | os.O_NONBLOCK))
        return True


class SocketLink(Link):
    def __init__(self, name: str, host: str, port: int) -> None:
        super().__init__(name)
        self._address = (host, port)
        self._socket: socket.socket | None = None

    @property
    def waits_on(self) -> list[int]:
        return [self._socket.fileno()] if self._socket and self.up else []

    def _create(self, kind: socket.SocketKind) -> socket.socket:
        self._socket = socket.socket(socket.AF_INET, kind)
        self._socket.setblocking(False)
        return self._socket

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None


class TcpClient(SocketLink):
    _started_s = 0.0

    def _open(self) -> bool:
        connection = self._socket
        if connection is None:
            connection = self._create(socket.SOCK_STREAM)
            _tune(connection)
            self._started_s = self._now_s
            status = connection.connect_ex(self._address)
            if status not in (0, errno.EINPROGRESS):
                raise OSError(status, os.strerror(status))
        if not select.select([], [connection], [], 0)[1]:
            if self._now_s - self._started_s > CONNECT_TIMEOUT_S:
                raise TimeoutError("no answer")
            return False
        if status := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(status, os.strerror(status))
        return True

    def _read(self) -> bytes:
        assert self._socket
        if data := self._socket.recv(READ_BYTES):
            return data
        raise OSError("the other end closed the connection")

    def _write(self, data: bytes) -> int:
        assert self._socket
        return self._socket.send(data)


def _tune(connection: socket.socket) -> None:
    """Sends at once, and notices within ten seconds a peer that has lost power."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in [("TCP_KEEPIDLE", 5), ("TCP_KEEPINTVL", 1), ("TCP_USER_TIMEOUT", 10_000)]:
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class TcpServer(TcpClient):
    """Serves one peer at a time."""

    _listener: socket.socket | None = None

    @property
    def waits_on(self) -> list[int]:
        if self._listener and not self.up and self._now_s >= self._retry_at_s:
            return [self._listener.fileno()]
        return super().waits_on

    def _open(self) -> bool:
        if self._listener is None:
            self._listener = socket.create_server(self._address)
            self._listener.setblocking(False)
        self._socket, _ = self._listener.accept()
        self._socket.setblocking(False)
        _tune(self._socket)
        self._listener.close()
        self._listener = None
        return True

    def close(self) -> None:
        super().close()
        if self._listener:
            self._listener.close()
        self._listener = None


class UdpLink(SocketLink):
    """Listening, it answers whoever has lately spoken; otherwise it talks to one address."""

    def __init__(self, name: str, host: str, port: int, *, listens: bool) -> None:
        super().__init__(name, host, port)
        self._listens = listens
        self.framed = False  # Whether to put each datagram's length, as a uint32, before it.
        self._peers: dict[tuple[str, int], None] = {}

    def _open(self) -> bool:
        connection = self._create(socket.SOCK_DGRAM)
        if self._listens:
            connection.bind(self._address)
        else:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            self._peers = {(socket.gethostbyname(self._address[0]), self._address[1]): None}
        return True

    def _read(self) -> bytes:
        assert self._socket
        datagrams = []
        room = READ_BYTES
        try:
            while room > 0:
                data, peer = self._socket.recvfrom(DATAGRAM_BYTES)
                datagrams.append(len(data).to_bytes(4, "little") + data if self.framed else data)
                room -= len(data) + 32
                if self._listens:
                    self._peers.pop(peer, None)
                    self._peers[peer] = None
                    if len(self._peers) > MAX_UDP_PEERS:
                        del self._peers[next(iter(self._peers))]
        except BlockingIOError:
            pass
        return b"".join(datagrams)

    def _write(self, data: bytes) -> int:
        assert self._socket
        for peer in self._peers:
            self._socket.sendto(data, peer)
        return len(data)


def _address(spec: str, text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise FixguardError(f"{spec}: expected HOST:PORT, with a port from 1 to 65535")
    try:
        host.encode("idna")
    except UnicodeError as error:
        raise FixguardError(f"{spec}: {host!r} is not a host name") from error
    return host or "127.0.0.1", int(port)


def make_link(spec: str) -> Link:
    """`spec` as pymavlink spells it. With no host, it is the loopback."""
    scheme, colon, rest = spec.partition(":")
    match scheme.lower() if colon else "":
        case "tcp":
            return TcpClient(spec, *_address(spec, rest))
        case "tcpin":
            return TcpServer(spec, *_address(spec, rest))
        case "udp" | "udpin":
            return UdpLink(spec, *_address(spec, rest), listens=True)
        case "udpout" | "udpbcast":
            return UdpLink(spec, *_address(spec, rest), listens=False)
    device, comma, baud = spec.partition(",")
    if "/" not in scheme or (comma and not (baud.isdecimal() and 0 < int(baud) <= 20_000_000)):
        raise FixguardError(
            f"{spec}: expected /dev/DEVICE[,BAUD], or tcp:, tcpin:, udpin: or udpout: and HOST:PORT"
        )
    if Path(device).is_file():
        raise FixguardError(f"{spec}: it is a file, not a port; give recordings to 'fixguard scan'")
    return SerialLink(spec, device, int(baud) if comma else DEFAULT_BAUD)
