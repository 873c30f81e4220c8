"""The operator's two commands, from a ground station or from the command line."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path

from pymavlink.dialects.v20 import all as mavlink

from fixguard.errors import FixguardError

ANSWER_S = 5.0
REPLY_BYTES = 1 << 14


class Order(StrEnum):
    CLEAR = "clear"
    RESTORE = "restore"
    STATUS = "status"


# Unmerged ArduPilot changes have claimed MAV_CMD_USER_1.
MAVLINK_ORDERS = {mavlink.MAV_CMD_USER_2: Order.CLEAR, mavlink.MAV_CMD_USER_3: Order.RESTORE}


@contextmanager
def _address(folder: Path) -> Iterator[str]:
    """By way of the open folder, because a socket's path may be only 107 bytes long."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/control"
    finally:
        os.close(descriptor)


class Listener:
    """Only whoever may write to the socket in the state folder can give orders."""

    def __init__(self, folder: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        (folder / "control").unlink(missing_ok=True)
        with _address(folder) as address:
            self._socket.bind(address)
        self._sender = None

    def poll(self) -> Order | None:
        with suppress(BlockingIOError, ValueError):
            word, self._sender = self._socket.recvfrom(64)
            return Order(word.decode())
        return None

    def answer(self, reply: bytes) -> None:
        if self._sender:
            with suppress(OSError):
                self._socket.sendto(reply, self._sender)

    def close(self) -> None:
        self._socket.close()


def ask(folder: Path, order: Order) -> bytes | None:
    """The daemon's reply; None if none is running."""
    try:
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client,
            _address(folder) as address,
        ):
            client.bind("")
            client.settimeout(ANSWER_S)
            client.sendto(order.encode(), address)
            return client.recv(REPLY_BYTES)
    except (FileNotFoundError, ConnectionRefusedError):
        return None
    except TimeoutError:
        raise FixguardError(f"{folder}: the daemon does not answer") from None
    except PermissionError:
        raise FixguardError(f"{folder}: permission denied; run this as the daemon's user") from None


def notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            target = "\0" + address[1:] if address.startswith("@") else address
            manager.sendto(state.encode(), socket.MSG_DONTWAIT, target)
