"""Flash, RAM and instructions of the core on emulated Cortex-M, for epochs of 96 signals."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fixguard._core import ffi, lib
from fixguard.observations import REPORT, SIGNAL, Batch, FixType, ReportHas, SignalHas, Stamp
from fixguard_codegen.emulator import Emulator
from fixguard_codegen.toolchain import FIRMWARE, link
from harness import print_table

SIGNALS = 96
RATE_HZ = 20  # Fast enough for every part of the correlator features to run.
DURATION_S = 24
FUNCTIONS = [
    "fg_monitor_observe",
    "fg_monitor_init",
    "fg_signal_set_taps",
    "fg_monitor_due",
    "fg_monitor_end_epoch",
    "fg_monitor_end_stream",
    "fg_monitor_close",
    "fg_timeline_init",
    "fg_timeline_place",
    "fg_check",
    "fg_evidence_add_score",
    "fg_judge_init",
    "fg_judge_weigh",
    "fg_judge_wait",
    "fg_judge_set_on_ground",
    "fg_judge_set_blind",
    "fg_judge_restore",
    "fg_judge_clear",
]
STATE = ["fg_timeline_t", "fg_monitor_t", "fg_features_t", "fg_evidence_t", "fg_judge_t"]
SKIES = ["primary", "dual-band", "colliding", "replaced"]
BUILDS = [("cortex-m4", "-Os"), ("cortex-m4", "-O2"), ("cortex-m0plus", "-Os")]


@dataclass(frozen=True)
class CoreCost:
    flash_bytes: int
    state_bytes: int
    static_bytes: int
    stack_bytes: int
    instructions: dict[str, int]  # The worst epoch under each sky.

    @property
    def ram_bytes(self) -> int:
        return self.state_bytes + self.static_bytes + self.stack_bytes


def epochs(sky: str) -> Iterator[Batch]:
    """Every field of every signal present, which no real receiver manages."""
    rng = np.random.default_rng(0)
    index = np.arange(SIGNALS)
    cn0_dbhz = np.sort(rng.uniform(36, 50, SIGNALS))  # Rising order is the dearest to rank.
    for epoch in range(DURATION_S * RATE_HZ + 1):
        signals = np.zeros(SIGNALS, SIGNAL)
        signals["system"] = np.array([0, 2, 3, 6])[index % 4]
        signals["satellite"] = index // 4 + 1
        if sky in ("dual-band", "replaced"):
            signals["satellite"] = index % 48 // 4 + 1
            signals["band"] = index // 48 * 2
        if sky == "replaced" and epoch >= 20 * RATE_HZ:
            signals["satellite"], signals["band"] = index // 4 + 100, 0
        if sky == "colliding":  # As few hash buckets as primary signals can share.
            signals["system"] = index % 8
            signals["satellite"] = (index // 16 - 185 * (index % 8)) % 128 + index // 8 % 2 * 128
        signals["present"] = sum(SignalHas)
        signals["cn0_dbhz_q8"] = cn0_dbhz * 256
        signals["elevation_deg"] = 10 + index % 70
        signals["range_rate_mm_s"] = 400_000
        signals["carrier_mm"] = 400_000 * epoch // RATE_HZ
        signals["range_mm"] = 2e10 + signals["carrier_mm"] + rng.normal(0, 500, SIGNALS)
        signals["lock_ms"] = lib.FG_LOCK_HELD_MS
        signals["integration_ms"] = 1
        for field, share in [("early", 0.5), ("prompt", 1), ("late", 0.5)]:
            noise = rng.normal(0, 22, SIGNALS)
            signals[field] = np.abs(share * 10 ** (cn0_dbhz / 20) + noise) * 20_000
        report = np.zeros(1, REPORT)
        report["stamp"] = Stamp.NAVIGATION
        report["t_us"] = epoch * 1_000_000 // RATE_HZ
        report["present"] = (ReportHas.CLOCK_RESET - 1) & ~ReportHas.ECEF
        report["fix_type"], report["satellites"] = FixType.THREE_D, 20
        report["position"] = (500_000_000, 100_000_000 + epoch, 0)
        report["agc"] = report["noise"] = 100
        report["signal_count"], report["listed_systems"] = SIGNALS, 0xFF
        yield Batch(report, signals)


def _steps(state: list[Any], reports: Any, signals: Any, baselines: int) -> list[tuple[Any, ...]]:
    """The calls for an epoch that ends a window; others stop after the first two."""
    timeline, monitor, features, evidence, judge = state
    return [
        ("fg_timeline_place", timeline, reports, 1, 0),
        ("fg_monitor_observe", monitor, reports, 1, signals),
        ("fg_monitor_end_epoch", monitor),
        ("fg_monitor_close", monitor, baselines, features),
        ("fg_check", features, evidence),
        ("fg_evidence_add_score", evidence, -1),
        ("fg_judge_weigh", judge, evidence),
    ]


def _worst_epoch(emulator: Emulator, sky: str) -> tuple[int, int]:
    """The host runs every epoch. The emulator repeats those that end a window, and must agree."""
    state = [ffi.new(f"{name} *") for name in STATE]
    lib.fg_timeline_init(state[0])
    lib.fg_monitor_init(state[1])
    sizes = [*map(ffi.sizeof, STATE), REPORT.itemsize, SIGNALS * SIGNAL.itemsize]
    addresses = [emulator.allocate(size) for size in sizes]
    worst = stack_bytes = 0
    for number, batch in enumerate(epochs(sky)):
        reports = ffi.from_buffer("fg_report_t[]", batch.reports)
        signals = ffi.from_buffer("fg_signal_t[]", batch.signals)
        baselines = state[-1].verdict.baselines
        closes = number % RATE_HZ == 0
        if closes:
            for address, item in zip(addresses, [*state, reports, signals], strict=True):
                emulator.write(address, bytes(ffi.buffer(item)))
            steps = _steps(addresses[:-2], addresses[-2], addresses[-1], baselines)
            # The timeline's 64-bit host time goes on the stack, where zeros lie ready.
            calls = [emulator.call(*step) for step in steps]
            worst = max(worst, sum(call.instructions for call in calls))
            stack_bytes = max(stack_bytes, *(call.stack_bytes for call in calls))
        for name, *arguments in _steps(state, reports, signals, baselines)[: None if closes else 2]:
            getattr(lib, name)(*arguments)
        for address, item, name in zip(addresses, state, STATE, strict=False):
            if closes and emulator.read(address, ffi.sizeof(name)) != bytes(ffi.buffer(item)):
                raise AssertionError(f"{name} differs between host and target, epoch {number}")
    return worst, stack_bytes


def measure(target: str, optimization: str = "-Os") -> CoreCost:
    with tempfile.TemporaryDirectory() as scratch:
        sources = sorted((FIRMWARE / "core").glob("*.c"))
        image = link(sources, FUNCTIONS, target, Path(scratch), optimization)
    emulator = Emulator(image)
    worst = {sky: _worst_epoch(emulator, sky) for sky in SKIES}
    return CoreCost(
        image.flash_bytes,
        sum(map(ffi.sizeof, STATE)),
        image.static_ram_bytes,
        max(stack_bytes for _, stack_bytes in worst.values()),
        {sky: instructions for sky, (instructions, _) in worst.items()},
    )


def row(target: str, optimization: str) -> list[str]:
    cost = measure(target, optimization)
    figures = (cost.flash_bytes, cost.ram_bytes, max(cost.instructions.values()))
    return [f"`{target}`, `{optimization}`", *(f"{figure:,}" for figure in figures)]


if __name__ == "__main__":
    print_table(
        ["Target", "Flash (B)", "RAM (B)", "Worst epoch, instructions"],
        (row(*build) for build in BUILDS),
    )
