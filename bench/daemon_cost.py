"""CPU, memory and latency of `fixguard watch`, with a 50 Hz IMU over UDP and 10 Hz UBX on a pty.

The vehicle and the receiver are simulated. Pass a number of hours to change the accelerated run.
"""

import os
import pty
import select
import socket
import subprocess
import sys
import tempfile
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from fixguard_companion.control import Order, ask
from fixguard_hil.injection import Injection, Kind
from harness import FIXGUARD, from_tests, print_table

flights, vehicles = from_tests("flights"), from_tests("vehicles")

REAL_TIME_S = 30
ALARMS = 100
ALARM_STEPS = 300
LOOP_S = 1800
LONG_HOURS = 6
ALARM_TEXT = b"GNSS SPOOFED"


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.vehicle, self.flight = vehicles.Vehicle(), flights.Flight(10)
        self.receiver, port = pty.openpty()
        tty.setraw(port)
        self.link = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.link.bind(("127.0.0.1", 0))
        options = ["--mavlink", f"udpout:127.0.0.1:{self.link.getsockname()[1]}"]
        options += ["--receiver", os.ttyname(port), "--state-dir", str(folder)]
        command = [*FIXGUARD, "watch", *options]
        self.daemon = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self.link.connect(self.link.recvfrom(4096)[1])

    def cpu_s(self) -> float:
        tasks = Path(f"/proc/{self.daemon.pid}/task").glob("*/schedstat")
        return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9

    def resident_mb(self) -> float:
        status = Path(f"/proc/{self.daemon.pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) * 1024 / 1e6

    def send_epoch(self, epoch: bytes) -> None:
        while epoch:
            epoch = epoch[os.write(self.receiver, epoch) :]

    def heard(self, text: bytes, timeout_s: float) -> bool:
        deadline_s = time.perf_counter() + timeout_s
        while select.select([self.link], [], [], max(deadline_s - time.perf_counter(), 0))[0]:
            if text in self.link.recv(4096):
                return True
        return False

    def steps(self) -> Iterator[tuple[bytes, bytes]]:
        """Each tenth of a second's MAVLink and UBX."""
        while True:
            yield self.vehicle.fly(0.1), self.flight.cruise(0.1).epochs.pop()


@contextmanager
def running() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        try:
            yield bench
        finally:
            bench.daemon.terminate()
            bench.daemon.wait()


def real_time() -> Iterator[tuple[str, str]]:
    with running() as bench:
        start_s, start_cpu_s = time.monotonic(), bench.cpu_s()
        for step in range(REAL_TIME_S * 50):
            time.sleep(max(start_s + step / 50 - time.monotonic(), 0))
            # One datagram for each message, as an autopilot sends them.
            for message in vehicles.mavlink.MAVLink(None).parse_buffer(bench.vehicle.step()):
                bench.link.send(message.get_msgbuf())
            if step % 5 == 0:
                bench.send_epoch(bench.flight.cruise(0.1).epochs.pop())
        share = (bench.cpu_s() - start_cpu_s) / (time.monotonic() - start_s)
        assert b"trusted" in (ask(bench.folder, Order.STATUS) or b"")
        yield "CPU", f"{share:.1%} of one core"
        yield "Resident memory", f"{bench.resident_mb():.0f} MB"


def latency() -> Iterator[tuple[str, str]]:
    """From writing the message that decides to reading the STATUSTEXT."""
    for source in ("MAVLink", "UBX"):
        with running() as bench:
            delays_ms: list[float] = []
            steps = bench.steps()
            for number in range(ALARMS):
                for _ in range(140):
                    messages, epoch = next(steps)
                    bench.link.send(messages)
                    bench.send_epoch(epoch)
                    bench.heard(b"\xff" * 9, 0.0005)
                if source == "UBX":
                    bench.flight.north_m += 100
                else:
                    bench.vehicle.attack = Injection(Kind.JUMP, 0, 100 * (number + 1))
                for _ in range(ALARM_STEPS):
                    messages, epoch = next(steps)
                    start_s = time.perf_counter()
                    bench.link.send(messages)
                    bench.send_epoch(epoch)
                    if bench.heard(ALARM_TEXT, 0.03):
                        delays_ms.append((time.perf_counter() - start_s) * 1e3)
                        break
                else:
                    sys.exit(f"jump {number} in {source} raised no alarm")
                ask(bench.folder, Order.CLEAR)
        median, worst = np.percentile(delays_ms, [50, 99])
        yield (
            f"From the deciding {source} byte to the flag, {ALARMS} alarms",
            f"Median {median:.1f} ms; 99th percentile {worst:.1f} ms",
        )


def long_run(hours: float) -> Iterator[tuple[str, str]]:
    """Half an hour over and over, so that the autopilot and the receiver seem to restart."""
    with running() as bench:
        steps = bench.steps()
        seconds = [[next(steps) for _ in range(10)] for _ in range(LOOP_S)]
        blocks = [(b"".join(m for m, _ in s), b"".join(e for _, e in s)) for s in seconds]
        sizes_mb = []
        for _ in range(round(hours * 3600 / LOOP_S)):
            for messages, epochs in blocks:
                bench.link.send(messages)
                bench.send_epoch(epochs)  # It blocks, which paces the rest.
            sizes_mb.append(bench.resident_mb())
    yield (
        f"Memory over {hours:g} h of accelerated input",
        f"{sizes_mb[0]:.0f} MB after half an hour; {max(sizes_mb):.0f} MB at most",
    )


if __name__ == "__main__":
    hours = float(sys.argv[1]) if sys.argv[1:] else LONG_HOURS
    print_table(["What", "Measured"], chain(real_time(), long_run(hours), latency()))
