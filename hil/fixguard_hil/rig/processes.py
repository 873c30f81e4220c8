"""The programs that the rig starts: each has a log, and none outlives its case."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard_hil.rig import isolate

PATIENCE_S = 60.0  # By the wall clock, for a program that owes an answer.
POLL_S = 0.5


class Process:
    """CHANNEL stands in `command` for the descriptor of the far end of `channel`."""

    CHANNEL = "<channel>"

    def __init__(
        self, name: str, command: Sequence[object], folder: Path, environment: Mapping[str, str]
    ) -> None:
        self.name = name
        self._log = folder / f"{name}.log"
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        words = [str(theirs.fileno() if word is self.CHANNEL else word) for word in command]
        with theirs, self._log.open("wb") as log:
            self._popen = subprocess.Popen(
                words,
                cwd=folder,
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.channel.settimeout(POLL_S)

    def receive(self, source: socket.socket) -> bytes:
        """One message. `source` must time out after POLL_S."""
        for _ in range(round(PATIENCE_S / POLL_S)):
            try:
                if message := source.recv(4096):
                    return message
                self._popen.wait(POLL_S)
            except (TimeoutError, ConnectionError, subprocess.TimeoutExpired):
                pass
            if self._popen.poll() is not None:
                break
        raise self.failure()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            if self._popen.poll() is not None or time.monotonic() > deadline_s:
                raise self.failure()
            time.sleep(0.02)

    def failure(self) -> FixguardError:
        what = "does not answer" if self._popen.poll() is None else "has stopped"
        last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return FixguardError(f"{self.name} {what}: {last or 'its log is empty'}")

    def send_signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def close(self, grace_s: float = 0.0) -> None:
        """It has `grace_s` to end by itself when the channel closes."""
        self.channel.close()
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(grace_s)
        if self._popen.returncode is None:
            os.killpg(self._popen.pid, signal.SIGKILL)
            self._popen.wait()


@contextmanager
def simulator(
    name: str,
    command: Sequence[object],
    folder: Path,
    environment: Mapping[str, str],
    *,
    isolated: bool,
) -> Iterator[tuple[Process, list[socket.socket]]]:
    """The process, and UDP sockets on its network."""
    launcher = [sys.executable, "-I", isolate.__file__, Process.CHANNEL, isolated]
    with ExitStack() as stack:
        process = Process(name, [*launcher, *command], folder, environment)
        stack.callback(process.close)
        process.channel.settimeout(None)
        _, descriptors, _, _ = socket.recv_fds(process.channel, 1, isolate.SOCKETS)
        if not descriptors:
            process.close(PATIENCE_S)
            raise process.failure()
        sockets = [stack.enter_context(socket.socket(fileno=each)) for each in descriptors]
        for each in sockets:
            each.settimeout(POLL_S)
        yield process, sockets
