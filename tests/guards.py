"""Builds of the guard for tests, and the guard on its simulated board."""

import struct
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pymavlink.dialects.v20 import all as mavlink

from conftest import ROOT, SANITIZERS
from fixguard.model_file import load_model
from fixguard_codegen.firmware.image import Settings, compile_guard, link_guard
from fixguard_codegen.firmware.library import PARTS, write_sources
from fixguard_codegen.toolchain import WARNINGS
from flights import Flight, ubx
from guard_in_qemu import REPORT, Station

RECEIVER, AUTOPILOT, MAVLINK = range(3)
PLAIN_RESET, CRASH, WATCHDOG, POWER_CYCLE = 0, 2, 3, 9
PVT = ubx(0x0107, bytes(20) + b"\x03\x83" + bytes(70))
SCRATCH = TemporaryDirectory()


@cache
def _host_library():
    folder = Path(SCRATCH.name, "host")
    folder.mkdir()
    sources = write_sources(load_model(), folder, parts=(*PARTS, "guard"))
    flags = [*WARNINGS, "-pedantic", *SANITIZERS, "-DFG_PORTABLE", f"-I{folder}"]
    subprocess.run(["cc", *flags, "-c", *sources, ROOT / "tests/c/board.c"], cwd=folder, check=True)
    subprocess.run(["ar", "rcs", "all.a", *folder.glob("*.o")], cwd=folder, check=True)
    return [*flags, folder / "all.a"]


@cache
def host_program(name):
    """tests/c/`name`.c with the firmware that it needs, under ASan and UBSan."""
    program = Path(SCRATCH.name, name)
    subprocess.run(["cc", ROOT / f"tests/c/{name}.c", *_host_library(), "-o", program], check=True)
    return program


@cache
def objects(board):
    folder = Path(SCRATCH.name, board)
    folder.mkdir()
    return compile_guard(load_model(), Settings(board), folder)


@cache
def image(board="stm32f405", action="deny-gnss", crystal_mhz=8):
    """The .elf, without the build's measurements."""
    elf = Path(SCRATCH.name, f"{board}-{action}-{crystal_mhz}.elf")
    link_guard(objects(board), Settings(board, action, crystal_mhz), elf)
    return elf


def heartbeat(armed, system=1):
    codec = mavlink.MAVLink(None, system, 1)
    return codec.heartbeat_encode(2, 3, 128 * armed, 0, 4).pack(codec)


def takeover():
    flight = Flight(1, per_system=5).cruise(20)
    flight.code_drift_m_s = 1.0
    return flight.cruise(12)


class HostGuard:
    """Time passes only in `run`. `sent` has each port's rows of microseconds, baud and byte."""

    def __init__(self):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(host_program("guard"), stdin=pipe, stdout=pipe)
        self.now_us = 0

    def power_on(self, action="warn"):
        self._denies = action == "deny-gnss"
        self.sent = [[np.zeros((0, 3), np.uint32)] for _ in range(3)]
        self.reset(POWER_CYCLE)
        return self

    def _order(self, letter, *numbers, data=b""):
        numbers = (*numbers, 0, 0)[:3]
        self._process.stdin.write(struct.pack("<4I", ord(letter), *numbers) + data)

    def reset(self, cause):
        self._order("X", cause, self._denies)
        self.station = Station()

    def set_turn(self, duration_s):
        self._order("T", round(duration_s * 1e6))

    def send(self, port, data, baud=0):
        self._order("S", port, baud, len(data), data=data)

    def run(self, duration_s):
        """Returns the rows of this span."""
        self._order("R", round(duration_s * 1e6))
        self._process.stdin.flush()
        answer = b""
        while len(answer) % 16 or answer[-16:-12] != b"\x03\0\0\0":
            piece = self._process.stdout.read1()
            assert piece, "the guard has stopped"
            answer += piece
        records = np.frombuffer(answer, np.uint32).reshape(-1, 4)
        _, self.resets, self.baud, pins = map(int, records[-1])
        self.alarm, self.led = bool(pins & 1), bool(pins & 2)
        self.now_us += round(duration_s * 1e6)
        rows = [records[records[:, 0] == port, 1:] for port in range(3)]
        for port in range(3):
            self.sent[port].append(rows[port])
        self.station.hear(as_bytes(rows[MAVLINK]))
        return rows

    def take(self, port):
        """The bytes that it has sent there since the last call."""
        rows, self.sent[port] = np.concatenate(self.sent[port]), self.sent[port][:1]
        return as_bytes(rows)

    def play(self, epochs, interval_s, port=RECEIVER):
        for epoch in epochs:
            self.send(port, epoch)
            self.run(interval_s)

    def tell(self, message):
        self.send(MAVLINK, message)
        self.run(0.02)

    def report(self):
        self.tell(REPORT)
        return self.station.numbers

    def close(self):
        self._process.stdin.close()
        self._process.stdout.close()
        assert self._process.wait() == 0


def as_bytes(rows):
    return rows[:, 2].astype(np.uint8).tobytes()
