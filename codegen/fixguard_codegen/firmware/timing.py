"""Counts the guard's instructions, in an emulator, for epochs that are built to be dear."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fixguard._core import lib
from fixguard.errors import FixguardError
from fixguard_codegen.emulator import Emulator
from fixguard_codegen.toolchain import FIRMWARE, RAM_ADDRESS, link

SIGNALS = lib.FG_MAX_SIGNALS
TAP_CHANNELS = lib.FG_MAX_TAP_CHANNELS
TAPS_HZ = 20  # Fast enough for every part of the correlator features to run.
WARM_UP_S = 20  # By then every baseline has matured.
COUNTED_S = 2
SKIES = ("primary", "dual-band", "replaced")
RECEIVER, MAVLINK = 0, 2
PIECE_BYTES = 500
FUNCTIONS = ("fg_timed_start", "fg_timed_interrupts", "fg_timed_turn", "fg_seal")

Message = tuple[int, int, bytes]  # Port, class and id, payload.


def _signals(sky: str, second: int) -> list[tuple[int, int, int, int]]:
    """System, satellite, sigId and C/N0. Rising C/N0 is the dearest order to rank."""
    replaced = sky == "replaced" and second >= WARM_UP_S
    satellites = SIGNALS if sky == "primary" or replaced else SIGNALS // 2
    systems = [(0, 3), (2, 6), (3, 2), (6, 2)]  # With the sigId of a second band.
    return [
        (
            systems[i % 4][0],
            i % satellites // 4 + 1 + 99 * replaced,
            systems[i % 4][1] * (i >= satellites),
            36 + 14 * i // SIGNALS,
        )
        for i in range(SIGNALS)
    ]


def _burst(sky: str, second: int, rng: np.random.Generator) -> Iterator[Message]:
    """All that the guard asks of a receiver."""
    signals = _signals(sky, second)
    stamp = struct.pack("<I", second * 1000)
    listed = [signal for signal in signals if signal[2] == 0]
    raw = b"".join(
        struct.pack(
            "<ddf4BH6B",
            2e7 + rng.normal(0, 0.5),
            1e8,
            0.0,
            *signal[:3],
            7,
            64_500,
            signal[3],
            *(1, 1, 1, 3, 0),
        )
        for signal in signals
    )
    sat = b"".join(struct.pack("<3BbH6x", s[0], s[1], s[3], 10 + s[1] % 70, 90) for s in listed)
    for kind, payload in [
        (0x0215, struct.pack("<dHbBBBH", second, 2300, 18, SIGNALS, 1, 1, 0) + raw),
        (0x0107, stamp + struct.pack("<16x4B2i8xI48x", 3, 1, 0, 20, 10**8, 5 * 10**8, 900)),
        (0x0135, stamp + bytes([1, len(listed), 0, 0]) + sat),
        (0x0103, stamp + struct.pack("<4B4xI", 3, 1, 0, 8, second * 1000)),
        (0x0122, stamp + struct.pack("<2i2I", 0, 0, 5, 200)),
        (0x0A38, bytes([0, 1, 0, 0, 0, 1]) + struct.pack("<10x2H8x", 90, 5000)),
        (0x2709, bytes([2, 0x1B, 0, 0])),
    ]:
        yield RECEIVER, kind, payload


def _taps(sky: str, second: int, rng: np.random.Generator) -> Message:
    peak = np.outer(1 - abs(np.linspace(-1, 1, lib.FG_TAPS)), [1, 0]).ravel()
    channels = b"".join(
        struct.pack("<3Bb28x", system, satellite, 0x20, -30)
        + (peak * 10 ** (cn0_dbhz / 20) * 10 + rng.normal(0, 50, peak.size)).astype("<i2").tobytes()
        for system, satellite, _, cn0_dbhz in _signals(sky, second)[:TAP_CHANNELS]
    )
    head = struct.pack("<4x2B50x", lib.FG_UBX_EPOCH_VERSION, TAP_CHANNELS)
    return MAVLINK, lib.FG_UBX_EPOCH, head + channels


def _feed(emulator: Emulator, frame: int, messages: Sequence[Message]) -> tuple[int, float, int]:
    """The main loop's instructions, the interrupts' for each byte, and the signals held."""
    loop = interrupts = total_bytes = signals = 0
    for port, kind, payload in messages:
        emulator.write(frame + 6, payload)
        size = emulator.call("fg_seal", frame, kind, len(payload)).result
        total_bytes += size
        for at in range(0, size, PIECE_BYTES):
            piece = port, frame + at, min(PIECE_BYTES, size - at)
            interrupts += emulator.call("fg_timed_interrupts", *piece).instructions
            turn = emulator.call("fg_timed_turn")
            loop, signals = loop + turn.instructions, turn.result
    return loop, interrupts / total_bytes, signals


def time_guard(objects: Sequence[Path], target: str, scratch: Path) -> tuple[int, int]:
    """The main loop's instructions for the dearest epoch, and the interrupts' for each byte.

    An epoch is a receiver's whole burst and one frame of taps, from framing to MAVLink.
    """
    image = link([*objects, FIRMWARE / "boards/stopwatch.c"], FUNCTIONS, target, scratch, "-Os")
    quick, counting = Emulator(image, counting=False), Emulator(image)
    frame = quick.allocate(lib.FG_MAX_FRAME_BYTES)
    rng = np.random.default_rng(0)
    epochs = []
    for sky in SKIES:
        quick.write(RAM_ADDRESS, bytes(image.static_ram_bytes))
        if not quick.call("fg_timed_start").result:
            raise FixguardError(f"the model fails its self-test when compiled for {target}")
        for second in range(WARM_UP_S + COUNTED_S):
            taps = [_taps(sky, second, rng) for _ in range(TAPS_HZ)]
            epoch = [taps[0], *_burst(sky, second, rng)]
            if second >= WARM_UP_S:
                counting.write(RAM_ADDRESS, quick.read(RAM_ADDRESS, image.static_ram_bytes))
                epochs.append(_feed(counting, frame, epoch))
            _feed(quick, frame, epoch + taps[1:])
    loop, interrupts, signals = zip(*epochs, strict=True)
    assert set(signals) == {SIGNALS}, "the detector has not taken these epochs"
    return max(loop), round(max(interrupts))
