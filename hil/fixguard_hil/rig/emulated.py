"""The guard's image in QEMU, as the device under test."""

import fcntl
import os
import shutil
import termios
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard_hil.rig.devices import Device
from fixguard_hil.rig.lines import Line
from fixguard_hil.rig.processes import Process
from fixguard_hil.rig.suite import Case, Level, Skip

QEMU = "qemu-system-arm"
PORTS = ("receiver", "autopilot", "mavlink")  # USART1 to USART3.
BOOT_S = 20.0


def _unread_bytes(descriptor: int) -> int:
    return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), "little")


class Fifos(Line):
    """QEMU's `pipe` device. It writes single bytes, of which a socket would hold only hundreds."""

    def __init__(self, path: Path) -> None:
        self._ends = []
        for suffix in (".in", ".out"):
            os.mkfifo(path.with_suffix(suffix))
            self._ends.append(os.open(path.with_suffix(suffix), os.O_RDWR))
        super().__init__(self._ends[0], f"the guard's {path.name} port")
        self._output = Line(self._ends[1])
        self._heard = b""

    def peek(self) -> bytes:
        self._heard += self._output.read()
        return self._heard

    def read(self) -> bytes:
        heard, self._heard = self.peek(), b""
        return heard

    def delivered(self) -> bool:
        """Whether the guard has taken all that was written. Call it until it has."""
        self.write(b"")
        self.peek()
        return not _unread_bytes(self._ends[0])

    def close(self) -> None:
        for descriptor in self._ends:
            os.close(descriptor)


class EmulatedGuard:
    def __init__(self, process: Process, lines: Sequence[Fifos]) -> None:
        self.process = process
        self.receiver, self.autopilot, self.mavlink = self._lines = lines
        self._t_s, self._wall_s = 0.0, time.monotonic()

    def deliver(self) -> None:
        self.process.wait_until(lambda: sum(not line.delivered() for line in self._lines) == 0)

    def run_until(self, t_s: float) -> None:
        """The guard's clock is the wall's. It can bear a rig that is slower, but not a faster."""
        self.deliver()
        time.sleep(max(self._wall_s + t_s - self._t_s - time.monotonic(), 0))
        self._t_s, self._wall_s = t_s, time.monotonic()


@contextmanager
def boot(image: Path, folder: Path, options: Sequence[object] = ()) -> Iterator[EmulatedGuard]:
    """Yields once the guard has given its version; bytes sent earlier would be lost."""
    if not shutil.which(QEMU):
        raise FixguardError(f"{QEMU} is not installed")
    with image.open("rb") as stream:
        if stream.read(4) != b"\x7fELF":
            raise FixguardError(f"{image}: give the .elf that `fixguard firmware build` wrote")
    shutil.copy(image, folder / "guard.elf")  # QEMU's options cannot hold every path.
    command: list[object] = [QEMU, "-M", "netduinoplus2", "-nodefaults", "-display", "none"]
    command += ["-kernel", "guard.elf", *options]
    with ExitStack() as stack:
        lines = [stack.enter_context(closing(Fifos(folder / port))) for port in PORTS]
        for port in PORTS:
            command += ["-serial", f"pipe:{port}"]
        process = stack.enter_context(closing(Process("qemu", command, folder, {})))
        deadline_s = time.monotonic() + BOOT_S
        process.wait_until(lambda: b" model " in lines[-1].peek() or time.monotonic() > deadline_s)
        if b" model " not in lines[-1].peek():
            raise FixguardError(f"{image} does not start in QEMU, which has only the stm32f405")
        yield EmulatedGuard(process, lines)


@contextmanager
def emulated(case: Case, folder: Path, image: Path) -> Iterator[Device]:
    if case.level is Level.MAVLINK:
        raise Skip("the guard does not judge MAVLink")
    with boot(image, folder) as guard:
        if f" {case.action} model ".encode() not in guard.mavlink.peek():
            raise Skip(f"the image was not built with --action {case.action}")
        taps = guard.mavlink if case.level.has_correlators else None
        # Taps alone are judged, unless an autopilot needs the receiver's fix.
        receiver = guard.receiver if case.autopilot or not taps else None
        yield Device(
            guard.run_until, guard.mavlink, receiver, taps, guard.autopilot, hears_autopilot=False
        )
