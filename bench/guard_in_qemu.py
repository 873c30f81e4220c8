"""The real image in QEMU, fed recordings over its UARTs, beside the host's verdicts."""

import gzip
import lzma
import shutil
import tempfile
from bisect import bisect
from itertools import accumulate
from pathlib import Path
from typing import Any

from pymavlink.dialects.v20 import all as mavlink

from fixguard.model_file import load_model
from fixguard.scan import scan_bytes
from fixguard.verdict import State
from fixguard_codegen.firmware.image import Settings, build_guard
from fixguard_companion.ubx import split
from fixguard_hil.rig.emulated import EmulatedGuard, Fifos, boot
from harness import CORPUS, fixguard, need, need_corpus, print_table

RECORDED = {
    "Jammertest 2024": "jammertest-vaara/ublox_2024-09-12T101914.ubx.xz",
    "Spoofed from the first epoch": "gps-sdr-sim-rx/base.ubx",
    "Clean, M8P": "galway-m8p/rover-20181004-1237.ubx.gz",
    "Clean, F9P": "gpsd/ublox-zed-f9p_hpg1.11.log",
    "Clean, M8T": "gpsd/u-blox-m8t-time.log",
    "Clean, 40 minutes": "lassitos/220114_0045.ubx",
}
MAX_BYTES = 3_000_000  # Of each, for QEMU is slow. Jammertest's attack has begun well before.
PIECE_BYTES = 1 << 15
CLEAR, RESTORE = mavlink.MAV_CMD_USER_2, mavlink.MAV_CMD_USER_3

Change = tuple[int, State, int]  # Milliseconds, state, and a bit for each reason.


def command(number: int, first: float = 0, system: int = 0, component: int = 191) -> bytes:
    codec = mavlink.MAVLink(None, 255, 190)
    return codec.command_long_encode(system, component, number, 0, first, *[0] * 6).pack(codec)


REPORT = command(mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_AUTOPILOT_VERSION)


class Station:
    """Reads the guard's MAVLink with pymavlink, which refuses any byte that is out of place."""

    def __init__(self) -> None:
        self._codec = mavlink.MAVLink(None)
        self.texts: list[str] = []
        self.changes: list[Change] = []
        self.numbers: dict[str, int] = {}
        self.last: dict[str, Any] = {}

    def hear(self, data: bytes) -> None:
        for message in self._codec.parse_buffer(data) or []:
            self.last[message.get_type()] = message
            if isinstance(message, mavlink.MAVLink_statustext_message):
                self.texts.append(message.text)
            elif isinstance(message, mavlink.MAVLink_named_value_int_message):
                self.numbers[message.name] = message.value
                if message.name == "FG_STATE":
                    state, reasons = list(State)[message.value], self.numbers["FG_REASONS"]
                    self.changes.append((message.time_boot_ms, state, reasons))

    @property
    def states(self) -> list[State]:
        return [state for _, state, _ in self.changes]


def host_changes(data: bytes) -> list[Change]:
    """What `fixguard scan` says of these bytes."""
    return [
        (round(event.t_s * 1e6) // 1000, event.state, sum(1 << c.id for c in event.causes))
        for event in scan_bytes(Path("flight"), [data], load_model()).events[1:]
    ]


def ubx_frames(path: Path) -> list[bytes]:
    opener: Any = {".xz": lzma.open, ".gz": gzip.open}.get(path.suffix, open)
    with opener(path, "rb") as stream:
        return [frame for frame in split(stream.read())[0] if frame[0] == 0xB5]


def play(guard: EmulatedGuard, line: Fifos, data: bytes) -> None:
    for at in range(0, len(data), PIECE_BYTES):
        line.write(data[at : at + PIECE_BYTES])
        guard.deliver()


def ask(guard: EmulatedGuard, station: Station) -> dict[str, int]:
    """Its numbers. It answers only when it has dealt with all that came before."""

    def answered() -> bool:
        station.hear(guard.mavlink.read())
        return "AUTOPILOT_VERSION" in station.last and "FG_BYTES" in station.numbers

    guard.deliver()
    station.hear(guard.mavlink.read())
    station.last.clear()
    station.numbers.pop("FG_BYTES", None)  # The last of them.
    guard.mavlink.write(REPORT)
    guard.process.wait_until(answered)
    return station.numbers


def judge(image: Path, data: bytes, folder: Path) -> tuple[list[Change], bytes]:
    """The guard's changes of verdict, and what it has sent to the autopilot."""
    station = Station()

    def lapsed() -> bool:
        station.hear(guard.mavlink.read())
        return station.states[-1:] in ([State.UNKNOWN], [State.SPOOFED])

    with boot(image, folder) as guard:
        play(guard, guard.mavlink if data[2] == 0x66 else guard.receiver, data)
        numbers = ask(guard, station)
        assert numbers["FG_OVERRUN"] == numbers["FG_MISSED"] == numbers["FG_FAULT"] == 0, numbers
        guard.process.wait_until(lapsed)  # Only then is a last, short window judged.
        changes = [change for change in station.changes if change[0] <= numbers["FG_TIME"]]
        return changes, guard.autopilot.read()


def replayed(folder: Path, scenario: str, *options: str, channels: int = 12) -> bytes:
    """A scenario's I/Q, through the replay receiver, as frames of taps."""
    iq, taps = folder / "iq", folder / "replayed.fgo"
    fixguard(f"simulate {scenario} --level iq", *options, "--out", iq)
    fixguard(f"replay --channels {channels} --out", taps, f"{iq}.sigmf-data", statuses=(0, 1))
    return taps.read_bytes()


def opening(path: Path) -> bytes:
    frames = ubx_frames(path)
    ends = list(accumulate(map(len, frames)))
    return b"".join(frames[: bisect(ends, MAX_BYTES)])


def row(title: str, data: bytes, scratch: Path) -> list[str]:
    changes, passed = judge(scratch / "fixguard.elf", data, Path(tempfile.mkdtemp(dir=scratch)))
    alarm_ms = next((t_ms for t_ms, state, _ in changes if state is State.SPOOFED), None)
    return [
        title,
        f"{len(data):,}",
        "None" if alarm_ms is None else f"{alarm_ms / 1000:.0f}",
        f"{len(changes)}, {'as' if changes == host_changes(data) else '**not as**'} on the host",
        {data: "Unchanged", b"": "None"}.get(passed, "**Changed**"),
    ]


def main(scratch: Path) -> None:
    need_corpus()
    need(shutil.which("qemu-system-arm"), "qemu-system-arm")
    build_guard(load_model(), Settings(), scratch)
    inputs = {
        f"{title}, recorded": opening(CORPUS / "receiver" / name)
        for title, name in RECORDED.items()
    }
    taps = replayed(scratch, "matched", "--rate", "2.6e6", "--duration", "70")
    inputs["Taps replayed from simulated I/Q of `matched`"] = taps
    print_table(
        ["Input", "Bytes", "Alarm (s)", "Changes of verdict", "Bytes passed on"],
        (row(title, data, scratch) for title, data in inputs.items()),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
