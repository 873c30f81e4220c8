"""Counts the guard's instructions, in an emulator, for epochs that are built to be dear."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np

from fixguard._core import lib
from fixguard.errors import FixguardError
from fixguard_codegen.emulator import Emulator
from fixguard_codegen.toolchain import RAM_ADDRESS, Image

SIGNALS = lib.FG_MAX_SIGNALS
TAP_CHANNELS = lib.FG_MAX_TAP_CHANNELS
TAPS_HZ = 20  # Fast enough for every part of the correlator features to run.
WARM_UP_S = 20  # By then every baseline has matured.
COUNTED_S = 2
SKIES = ("primary", "dual-band", "replaced", "colliding")
RECEIVER, MAVLINK = 0, 2
PIECE_BYTES = 500
FUNCTIONS = ("fg_timed_start", "fg_timed_interrupts", "fg_timed_turn", "fg_timed_judged", "fg_seal")

Message = tuple[int, int, bytes]  # Port, class and id, payload.


def _signals(sky: str, second: int) -> list[tuple[int, int, int, int]]:
    """System, satellite, sigId and C/N0. Rising C/N0 is the dearest order to rank."""
    levels_dbhz = [36 + 14 * i // SIGNALS for i in range(SIGNALS)]
    if sky == "colliding":  # In as few of the core's hash buckets as a u-blox can put them.
        names = [
            (system, (bucket - 185 * system) % 128 + half)
            for bucket in range(1, 9)
            for system in (0, 1, 2, 3, 5, 6)
            for half in (0, 128)
        ]
        return [(*name, 0, level) for name, level in zip(names, levels_dbhz, strict=True)]
    replaced = sky == "replaced" and second >= WARM_UP_S
    satellites = SIGNALS if sky == "primary" or replaced else SIGNALS // 2
    systems = [(0, 3), (2, 6), (3, 2), (6, 2)]  # With the sigId of a second band.
    return [
        (
            systems[i % 4][0],
            i % satellites // 4 + 1 + 99 * replaced,
            systems[i % 4][1] * (i >= satellites),
            levels_dbhz[i],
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


def _feed(emulator: Emulator, frame: int, messages: Sequence[Message]) -> tuple[int, float]:
    """The main loop's instructions, and the interrupts' for each byte."""
    loop = interrupts = total_bytes = 0
    for port, kind, payload in messages:
        emulator.write(frame + 6, payload)
        size = emulator.call("fg_seal", frame, kind, len(payload)).result
        total_bytes += size
        for at in range(0, size, PIECE_BYTES):
            piece = port, frame + at, min(PIECE_BYTES, size - at)
            interrupts += emulator.call("fg_timed_interrupts", *piece).instructions
            loop += emulator.call("fg_timed_turn").instructions
    return loop, interrupts / total_bytes


def time_guard(image: Image) -> tuple[int, int]:
    """The main loop's instructions for the dearest epoch, and the interrupts' for each byte.

    An epoch is a receiver's whole burst and the frame of taps that ends the window, from framing
    to MAVLink. `image` is the guard on firmware/boards/stopwatch.c.
    """
    quick, counting = Emulator(image, counting=False), Emulator(image)
    frame = quick.allocate(lib.FG_MAX_FRAME_BYTES)
    rng = np.random.default_rng(0)

    def play(messages: Sequence[Message]) -> bytes:
        """Returns the RAM from before."""
        ram = quick.read(RAM_ADDRESS, image.static_ram_bytes)
        _feed(quick, frame, messages)
        return ram

    def count(ram: bytes, messages: Sequence[Message]) -> tuple[int, float]:
        counting.write(RAM_ADDRESS, ram)
        return _feed(counting, frame, messages)

    epochs = []
    for sky in SKIES:
        quick.write(RAM_ADDRESS, bytes(image.static_ram_bytes))
        if not quick.call("fg_timed_start").result:
            raise FixguardError("the compiled model fails its self-test")
        for second in range(WARM_UP_S + COUNTED_S):
            burst = list(_burst(sky, second, rng))
            before, closing = play(burst), None
            for _ in range(TAPS_HZ):
                ram = play(taps := [_taps(sky, second, rng)])
                if not closing and quick.call("fg_timed_judged", second).result == SIGNALS:
                    closing = ram, taps
            if second >= WARM_UP_S:
                assert closing, "the detector has not judged this epoch"
                loop, interrupts = count(before, burst)
                epochs.append((loop + count(*closing)[0], interrupts))
    return max(loop for loop, _ in epochs), round(max(each for _, each in epochs))
