"""Coverage-guided fuzzing of the guard, the UBX decoder and the core, under ASan and UBSan.

It needs clang with libFuzzer (Debian: clang, libclang-rt-dev). Its argument is the seconds to run.
"""

import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from fixguard.model_file import load_model
from fixguard_codegen.firmware.library import PARTS, write_sources
from guard_in_qemu import CLEAR, REPORT, command
from harness import ROOT, need, print_text

DURATION_S = 120
BYTES, FRAME, RAW_FRAME, WAIT, ANSWER, RESET, BUSY, DECODE = range(8)
RECEIVER, AUTOPILOT, MAVLINK = range(3)
# Of each message that the decoder knows: header size, where the count of records is, record size.
MESSAGES = {
    0x0103: (16, None, 0),
    0x0106: (52, None, 0),
    0x0107: (92, None, 0),
    0x0122: (20, None, 0),
    0x0130: (8, 4, 12),
    0x0135: (8, 5, 12),
    0x0143: (8, 5, 16),
    0x0210: (8, 6, 24),
    0x0215: (16, 11, 32),
    0x0A09: (60, None, 0),
    0x0A38: (4, 1, 24),
    0x2709: (12, None, 0),
    0x6601: (56, 5, 76),
}
KEYS = [0x20910006, 0x20910015, 0x2091001A, 0x20910065, 0x20910359, 0x20910634, 0x209102A4]


def step(kind: int, data: bytes = b"", count: int = 0, port: int = RECEIVER) -> bytes:
    return struct.pack("<BBH", kind + 8 * port, count, len(data)) + data


def message(kind: int, t_ms: int = 0, cn0_dbhz: int = 44, count: int = 8) -> bytes:
    """Class, id and payload. The satellites are all equally strong, which raises the alarm."""
    header_bytes, count_at, record_bytes = MESSAGES[kind]
    header = bytearray(header_bytes)
    header[:4] = t_ms.to_bytes(4, "little")
    for at, byte in {0x0106: {10: 3, 11: 1}, 0x0107: {20: 3, 21: 1}, 0x6601: {4: 1}}.get(
        kind, {}
    ).items():
        header[at] = byte  # A fix, or the version.
    if count_at:
        header[count_at] = count
    records = [
        {
            0x0215: struct.pack(
                "<ddf4BH6B", 2e7, 1e8, 0, 0, n, 0, 0, 9999, cn0_dbhz, 1, 1, 1, 3, 0
            ),
            0x6601: bytes([0, n, 0x3F, 0x80, 0, cn0_dbhz]) + bytes(26) + bytes([0, 4, 9, 0]) * 11,
        }.get(kind, bytes([0, n, cn0_dbhz, 8 * n, 1]).ljust(record_bytes, b"\0")[:record_bytes])
        for n in range(1, count + 1)
    ]
    return kind.to_bytes(2) + header + b"".join(records)


def seeds() -> list[bytes]:
    def value(key: int, number: int) -> bytes:
        return step(ANSWER, struct.pack("<IIH", 1, key, number))

    opening = step(WAIT, count=3) + value(0x30210001, 200) + value(0x30210002, 1)
    opening += step(ANSWER, struct.pack("<B7xI8x", 1, 230_400)) + step(WAIT, count=3)
    set_up = opening * 2 + step(WAIT, count=210)
    set_up += b"".join(value(key + 1, 0) + step(ANSWER) for key in KEYS)
    alarm = step(DECODE, message(0x0135), 20) + step(WAIT, count=1)
    commands = [
        b"\x06\x01\x01\x35\x01",
        b"\x06\x00" + struct.pack("<B7xI8x", 1, 115_200),
        b"\x06\x8a" + struct.pack("<4BII", 0, 1, 0, 0, 0x40520001, 57_600),
        b"\x06\x8b" + struct.pack("<II", 0, KEYS[1] + 1),
        b"\x06\x09" + struct.pack("<3IB", 0, 0x1F, 0, 7),
    ]
    rates = step(FRAME, b"\x06\x01\x01\x03" + bytes([5] * 6))
    return [
        *(step(RAW_FRAME if kind == 0x0215 else DECODE, message(kind), 30) for kind in MESSAGES),
        b"".join(step(DECODE, message(0x6601, 2560 * n), 255) for n in range(6)),
        b"".join(step(DECODE, message(0x0135, 128_000 * n), 127) for n in range(6)),
        alarm + step(BYTES, command(CLEAR), port=MAVLINK) + step(WAIT, count=1),
        *(alarm + step(FRAME, message(kind)) + step(RESET, count=2) for kind in MESSAGES),
        *(
            set_up + rates + step(FRAME, each, port=AUTOPILOT) + step(WAIT, count=9)
            for each in commands
        ),
        set_up + step(FRAME, message(0x0135)) + step(BUSY, count=255) + step(WAIT, count=60),
        alarm + step(BYTES, b"$GNGGA,1,2,N,3,E,1,12*00\r\n") + step(BYTES, REPORT, port=MAVLINK),
        step(BYTES, b"$PUBX,41,1,0023,0001,230400,0*1E\r\n", port=AUTOPILOT) + step(WAIT, count=9),
        step(BYTES, b"\xd3\x00\x00\x47\xea\x4b" * 9, 255) + step(WAIT, count=255),
    ]


def main(duration_s: int, scratch: Path) -> None:
    sources = write_sources(load_model(), scratch, parts=(*PARTS, "guard"))
    flags = ["-g", "-O2", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    ours = [ROOT / "tests/c/fuzz.c", ROOT / "tests/c/board.c"]
    subprocess.run(["clang", *flags, "-I.", *sources, *ours, "-o", "fuzz"], cwd=scratch, check=True)
    (scratch / "corpus").mkdir()
    for number, seed in enumerate(seeds()):
        (scratch / "corpus" / str(number)).write_bytes(seed)
    limits = [f"-max_total_time={duration_s}", "-max_len=12000", "-timeout=20"]
    words = [str(scratch / "fuzz"), *limits, str(scratch / "corpus")]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace")
    if done.returncode:  # The input that failed is in the current folder.
        sys.exit("\n".join(done.stderr.splitlines()[-60:]))
    [(inputs, edges)] = re.findall(r"^#(\d+)\s+DONE\s+cov: (\d+)", done.stderr, re.M)
    print_text(
        f"In {duration_s} s, libFuzzer with ASan and UBSan ran {int(inputs):,} inputs through"
        f" {int(edges):,} edges of the guard, the decoder and the core, with no finding."
    )


if __name__ == "__main__":
    need(shutil.which("clang"), "clang")
    with tempfile.TemporaryDirectory() as name:
        main(int(sys.argv[1]) if sys.argv[1:] else DURATION_S, Path(name))
