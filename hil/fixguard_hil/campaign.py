"""Many random scenarios at once, for training and for measuring the detector."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from fixguard.manifest import Row, save_manifest
from fixguard_hil.scenario import (
    Attack,
    Banking,
    Event,
    GainStep,
    Jamming,
    Multipath,
    Obstruction,
    Receiver,
    Scenario,
)
from fixguard_hil.simulate import simulate

MANIFEST = "MANIFEST.tsv"
DURATION_S = 80.0


def _receiver(rng: np.random.Generator) -> Receiver:
    extended = rng.random() < 0.35
    return Receiver(
        channels=int(rng.integers(6, 13)),
        zenith_cn0_dbhz=rng.uniform(46, 52),
        horizon_loss_db=rng.uniform(5, 11),
        ripple_db=rng.uniform(0.1, 0.9),
        gain_db=rng.uniform(-12, 12),
        agc=rng.random() < 0.4,
        integration_ms=20 if extended else 1,
        record_hz=int(rng.choice([50, 50, 50, 50, 25, 10, 5])),
        spacing_chips=float(rng.choice([0.5, 0.5, 0.25, 0.15])),
        pll_hz=rng.uniform(8, 12) if extended else rng.uniform(15, 35),
        dll_hz=rng.uniform(0.5, 1.5) if extended else rng.uniform(1, 2.5),
    )


def _harmless(rng: np.random.Generator, kind: int, start_s: float, channels: int) -> Event:
    duration_s = rng.uniform(4, 25)
    events: list[Event] = [
        Multipath(start_s, int(rng.integers(1, channels * 3 // 8 + 1)), rng.uniform(-12, -5)),
        GainStep(start_s, rng.uniform(2, 10) * rng.choice([-1, 1])),
        Banking(start_s, duration_s, rng.uniform(10, 45)),
        Obstruction(start_s, duration_s, rng.uniform(3, 12)),
        Jamming(start_s, duration_s, rng.uniform(7, 14)),
    ]
    return events[kind]


def _attack(rng: np.random.Generator, kind: int) -> Attack:
    start_s = rng.uniform(25, 40)
    if kind == 0:
        ramp_s = rng.uniform(10, 20)
        pull_off_s, rate_m_s = ramp_s + rng.uniform(1, 4), rng.uniform(1, 3)
        return Attack(start_s, ramp_s, 0, 0, pull_off_s, rate_m_s, False, True, True)
    locked = kind > 1 or rng.random() < 0.3
    ramp_s = rng.uniform(0.5, 5)
    return Attack(
        start_s,
        ramp_s,
        advantage_db=rng.uniform(4, 12) if kind == 1 else rng.uniform(0.3, 3),
        frequency_error_hz=rng.uniform(0.005, 0.06) if locked else rng.uniform(0.5, 10),
        pull_off_after_s=ramp_s + rng.uniform(5, 15),
        pull_rate_m_s=rng.uniform(2, 15),
        pushes_position=rng.random() < 0.5,
        code_only=locked and rng.random() < 0.5,
    )


def random_scenario(seed: int, number: int) -> Scenario:
    """Odd numbers are attacks. Receivers and harmless events are drawn alike for both."""
    rng = np.random.default_rng([seed, number])
    receiver = _receiver(rng)
    attacked = number % 2 == 1
    kinds = rng.permutation(5)[: rng.integers(0, 2) if attacked else rng.integers(1, 4)]
    events = [_harmless(rng, kind, rng.uniform(12, 60), receiver.channels) for kind in kinds]
    if attacked:
        events.append(_attack(rng, number // 2 % 4))
    speed_m_s = rng.uniform(3, 20) if rng.random() < 0.5 else 0.0
    return Scenario(DURATION_S, speed_m_s, receiver, tuple(events))


def simulate_campaign(
    folder: Path, count: int, seed: int, on_done: Callable[[], None] = lambda: None
) -> Path:
    """Writes `count` recordings under `folder`, and returns the path of their manifest."""

    def run(number: int) -> Row:
        noise_seed = seed * 1_000_003 + number
        row = simulate(random_scenario(seed, number), noise_seed, folder / f"rec{number:04}")
        on_done()
        return row

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        save_manifest(list(pool.map(run, range(count))), folder / MANIFEST)
    return folder / MANIFEST
