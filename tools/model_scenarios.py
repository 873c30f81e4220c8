"""What the shipped model learns from: the campaign's scenarios, with more of the rare ones."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from fixguard_hil.campaign import DURATION_S, random_scenario, under_cover
from fixguard_hil.scenario import Banking, Multipath, Scenario, Scintillation

SEED = 1
QUIET = "quiet"
APART = 10**6  # Between the numbers of one series and the next, so that none shares a scenario.


def _series(first: int) -> Iterator[Scenario]:
    return (random_scenario(SEED, number) for number in count(first, 2))


def harmless(series: int = 0) -> Iterator[Scenario]:
    return _series(series * APART)


def attacks(series: int = 0) -> Iterator[Scenario]:
    return _series(series * APART + 1)


def lifts_twice(scenario: Scenario) -> bool:
    """One of these lifts a few peaks. Two at once can lift as many as a takeover does.

    Such scenarios are a sixth of the campaign's, and most of the highest scores with taps.
    """
    lifting = Multipath | Scintillation | Banking
    return sum(isinstance(event, lifting) for event in scenario.events) >= 2


def covered(scenario: Scenario) -> Scenario:
    return under_cover(scenario, np.random.default_rng([scenario.seed, 2]))


def with_any_antenna(scenario: Scenario) -> Scenario:
    """Receivers that speak UBX differ widely in C/N0. Half start under cover."""
    rng = np.random.default_rng([scenario.seed, 1])
    receiver = replace(
        scenario.receiver,
        zenith_cn0_dbhz=rng.uniform(38, 56),
        horizon_loss_db=rng.uniform(1, 16),
        ripple_db=rng.uniform(0.1, 2.5),
    )
    sheltered = under_cover(scenario, rng)
    return replace(sheltered if rng.random() < 0.5 else scenario, receiver=receiver)


def over_water(scenario: Scenario) -> Scenario:
    """Every satellite is reflected, at up to half its amplitude."""
    rng = np.random.default_rng([scenario.seed, 3])
    fading_hz = rng.choice([2, 20])
    mirror = Multipath(rng.uniform(12, 60), math.inf, 32, rng.uniform(-14, -6), fading_hz)
    return replace(scenario, events=(*scenario.events[1:], mirror))


def is_drag(scenario: Scenario) -> bool:
    return scenario.attack is not None and scenario.attack.name == "drag-off"


def quietened(scenario: Scenario) -> Scenario:
    """Its takeover adds power over as much as five minutes, or cancels the authentic signals."""
    rng, attack = np.random.default_rng([scenario.seed, 4]), scenario.attack
    assert attack
    ramp_s, loss_db = (10 * 30 ** rng.random(), 0) if rng.random() < 0.5 else (0, rng.uniform(2, 8))
    quiet = replace(
        attack,
        name=QUIET,
        ramp_s=ramp_s,
        advantage_db=0 if loss_db else attack.advantage_db,
        authentic_loss_db=loss_db,
        alignment_m=rng.uniform(0.5, 3),
        pull_off_after_s=ramp_s + rng.uniform(0, 10),
        pull_rate_m_s=rng.uniform(0.4, 2),
    )
    events = tuple(quiet if event is attack else event for event in scenario.events)
    return replace(scenario, duration_s=DURATION_S + ramp_s, events=events)
