"""Many random scenarios, for training and for measuring the detector."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fixguard.files import check_room
from fixguard.manifest import Row, save_manifest
from fixguard.parallel import Workers
from fixguard_hil.correlators import Simulator
from fixguard_hil.gps.orbits import Floats
from fixguard_hil.scenario import (
    JUMP_DEADLINE_S,
    MOVED_M,
    Attack,
    Banking,
    Event,
    GainStep,
    Jamming,
    Multipath,
    Obstruction,
    Receiver,
    Scenario,
    Scintillation,
    Shadow,
    Vibration,
    Wander,
)
from fixguard_hil.simulate import Form, simulate

MANIFEST = "MANIFEST.tsv"
DURATION_S = 80.0
RECORDING_BYTES = 4_000_000  # At most.
LOOK_ALIKES = 10
ATTACKS = (
    "overpowered",
    "matched",
    "carrier-aligned",
    "drag-off",
    "intermediate",
    "sophisticated",
    "switch",
    "simplistic",
    "meaconing",
    "jam-then-spoof",
    "subset",
)
MOVED_FIXES = 5  # Half a second: less is a glitch of one channel.


def _receiver(rng: np.random.Generator) -> Receiver:
    extended = rng.random() < 0.35
    return Receiver(
        channels=int(rng.integers(6, 13)),
        zenith_cn0_dbhz=rng.uniform(47, 53),
        horizon_loss_db=rng.uniform(9, 17),  # Recorded open skies spread by 3 to 6 dB.
        ripple_db=rng.uniform(0.1, 0.9),
        gain_db=rng.uniform(-12, 12),
        agc=rng.random() < 0.4,
        sample_rate_hz=float(rng.choice([2.6e6, 4e6, 5e6, 12e6, 25e6])),
        integration_ms=20 if extended else 1,
        record_hz=int(rng.choice([50, 50, 50, 50, 25, 10, 5])),
        spacing_chips=float(rng.choice([0.5, 0.5, 0.25, 0.15])),
        pll_hz=rng.uniform(8, 12) if extended else rng.uniform(15, 35),
        dll_hz=rng.uniform(0.5, 1.5) if extended else rng.uniform(1, 2.5),
    )


def _look_alike(rng: np.random.Generator, kind: int, start_s: float, channels: int) -> Event:
    span_s = rng.uniform(4, 25)
    some = int(rng.integers(1, channels * 3 // 8 + 1))
    fading_hz = rng.choice([2, 20])
    events: list[Event] = [
        Multipath(start_s, math.inf, some, rng.uniform(-12, -5), fading_hz),
        Multipath(start_s, span_s, 32, rng.uniform(-24, -14), fading_hz),  # From the ground.
        GainStep(start_s, rng.uniform(2, 10) * rng.choice([-1, 1])),
        Banking(start_s, span_s, rng.uniform(10, 45)),
        Shadow(start_s, span_s, rng.uniform(5, 25)),
        Obstruction(start_s, span_s, rng.uniform(3, 12)),
        Jamming(start_s, span_s, rng.uniform(7, 30)),
        Scintillation(start_s, 3 * span_s, some + 1, rng.uniform(0.2, 0.8), rng.uniform(0.4, 2)),
        Wander(start_s, 2 * span_s, rng.uniform(5, 60)),
        Vibration(
            start_s, 2 * span_s, rng.uniform(20, 200), rng.uniform(5, 35), rng.uniform(0, 0.3)
        ),
    ]
    return events[kind]


def _attack(rng: np.random.Generator, name: str, channels: int) -> list[Event]:
    uniform = rng.uniform
    start_s, ramp_s = uniform(25, 40), uniform(0.5, 5)
    base = Attack(
        start_s,
        name,
        ramp_s,
        advantage_db=uniform(0.3, 3),
        frequency_error_hz=uniform(0.005, 0.06),
        pull_off_after_s=ramp_s + uniform(5, 15),
        pull_rate_m_s=uniform(2, 15),
        pull_acceleration_m_s2=uniform(0.5, 4),
        pushes_position=rng.random() < 0.5,
    )
    jumping = replace(base, ramp_s=uniform(0, 0.5), pull_rate_m_s=0, advantage_db=uniform(10, 25))
    aligned_s, jammed_s = uniform(10, 20), uniform(3, 12)
    attack = {
        "overpowered": replace(
            base, advantage_db=uniform(4, 12), frequency_error_hz=uniform(0, 10)
        ),
        "matched": replace(base, code_only=rng.random() < 0.5),
        "carrier-aligned": replace(
            base,
            ramp_s=aligned_s,
            advantage_db=0,
            pull_off_after_s=aligned_s + uniform(1, 4),
            pull_rate_m_s=uniform(0.5, 1.5),
            carrier_aligned=True,
            estimates_bits=rng.random() < 0.5,
            code_only=True,
        ),
        "drag-off": replace(
            base,
            pull_rate_m_s=uniform(0.5, 3),
            pull_acceleration_m_s2=uniform(0.05, 0.5),
            pushes_position=True,
        ),
        "intermediate": replace(
            base,
            advantage_db=uniform(2, 6),
            frequency_error_hz=uniform(1, 10),
            alignment_m=uniform(5, 20),
        ),
        "sophisticated": replace(base, advantage_db=uniform(0.3, 1.5), alignment_m=0.5),
        "switch": replace(
            jumping, advantage_db=uniform(0, 3), authentic_loss_db=100, jump_m=uniform(100, 2000)
        ),
        "simplistic": replace(
            jumping,
            flat_power=True,
            frequency_error_hz=uniform(50, 1000),
            jump_m=uniform(500, 20_000),
            delay_m=uniform(0, 100_000),
            follows_vehicle=False,
        ),
        "meaconing": replace(
            jumping,
            noise_rise_db=jumping.advantage_db - uniform(0, 6),
            alignment_m=0,
            jump_m=uniform(20, 500),
            delay_m=uniform(200, 3000),
            follows_vehicle=False,
        ),
        "jam-then-spoof": replace(
            jumping,
            advantage_db=uniform(3, 15),
            jump_m=uniform(300, 5000),
            delay_m=uniform(0, 3000),
        ),
        "subset": replace(
            base, advantage_db=uniform(1, 8), satellites=int(rng.integers(4, channels))
        ),
    }[name]
    if name == "jam-then-spoof":
        return [Jamming(start_s - jammed_s, jammed_s, uniform(25, 45)), attack]
    return [attack]


def random_scenario(seed: int, number: int) -> Scenario:
    """Odd numbers are attacks. Receivers and harmless events are drawn alike for both."""
    rng = np.random.default_rng([seed, number])
    receiver = _receiver(rng)
    attacked = number % 2 == 1
    kinds = rng.permutation(LOOK_ALIKES)[: rng.integers(0, 2) if attacked else rng.integers(1, 4)]
    events = [_look_alike(rng, kind, rng.uniform(12, 60), receiver.channels) for kind in kinds]
    if attacked:
        events += _attack(rng, ATTACKS[number // 2 % len(ATTACKS)], receiver.channels)
    return Scenario(
        DURATION_S,
        rng.uniform(3, 20) if rng.random() < 0.5 else 0.0,
        receiver,
        tuple(events),
        rng.uniform(-65, 65),
        rng.uniform(-180, 180),
        seed=int(rng.integers(2**62)),
    )


def under_cover(scenario: Scenario, rng: np.random.Generator) -> Scenario:
    """Switched on in a hangar, under trees or beside a jammer, and only then in the open."""
    cover = [Obstruction, Shadow, Jamming][rng.integers(3)]
    start = cover(-10, rng.uniform(25, 75), rng.uniform(3, 20))
    return replace(scenario, events=(*scenario.events, start))


def _solution(scenario: Scenario) -> tuple[Floats, Floats]:
    simulator = Simulator(scenario, scenario.seed)
    heads = simulator.run(simulator.steps).heads
    heads = heads[heads["solved"]]
    solution_m = np.column_stack([heads["ecef_m"], heads["clock_bias_m"]])
    return heads["t_s"], np.where(heads["satellites"][:, None] > 0, solution_m, np.nan)


def deadline_s(scenario: Scenario) -> float:
    """When the attack has moved our receiver's position or clock by 10 m, or 2 s after it jumped.

    That is measured against the same scenario with no attack, and is infinite if it never does. A
    misaligned takeover that moves it so far before any pull-off counts as a jump.
    """
    attack = scenario.attack
    assert attack is not None
    t_s, attacked_m = _solution(scenario)
    if len(t_s) < MOVED_FIXES:
        return math.inf
    harmless = tuple(event for event in scenario.events if event is not attack)
    moved_m = attacked_m - _solution(replace(scenario, events=harmless))[1]
    far = np.maximum(np.linalg.norm(moved_m[:, :3], axis=1), np.abs(moved_m[:, 3])) >= MOVED_M
    lasting = np.convolve(far & (t_s > attack.start_s), np.ones(MOVED_FIXES), "valid")
    moved_s = t_s[: len(lasting)][lasting == MOVED_FIXES].min(initial=math.inf)
    jumped = attack.jumps or moved_s < attack.start_s + attack.pull_off_after_s
    return float(moved_s) + (JUMP_DEADLINE_S if jumped else 0)


def _write(folder: Path, seed: int, forms: tuple[Form, ...], number: int) -> Row:
    scenario, form = random_scenario(seed, number), forms[number // 2 % len(forms)]
    name = f"rec{number:04}" + (".ubx" if form is Form.UBX else "")
    return simulate(scenario, scenario.seed, folder / name, form)


def simulate_campaign(
    folder: Path,
    count: int,
    seed: int,
    on_done: Callable[[], None] = lambda: None,
    forms: tuple[Form, ...] = (Form.DUMPS, Form.TAPS),
    pool: Workers | None = None,
) -> Path:
    """Writes `count` recordings under `folder`, and returns the path of their manifest."""
    check_room(folder / MANIFEST, count * RECORDING_BYTES)
    rows = []
    for row in (pool or Workers()).map(
        partial(_write, folder.resolve(), seed, forms), range(count)
    ):
        rows.append(row)
        on_done()
    save_manifest(rows, folder.resolve() / MANIFEST)
    return folder / MANIFEST
