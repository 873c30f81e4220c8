"""`fixguard train --inject`: joins hil's injector to training, for those with no attack."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from fixguard.detector import Detector
from fixguard.errors import FixguardError
from fixguard.flight_record import FlightRecord
from fixguard.manifest import Label, Row
from fixguard.model import Model
from fixguard.observations import Batch
from fixguard.readers import is_flight_record, open_recording
from fixguard.verdict import Verdict
from fixguard_hil.injection import Kind, Takeover, excerpt, found, spread
from fixguard_train.dataset import Take, WindowLog
from fixguard_train.limits import Peaks, motion_peaks
from fixguard_train.search import Plan

SETTLE_S, MIN_SETTLE_S = 60.0, 20.0  # For the baselines, before the attack.
ATTACK_S = 20.0
SHOWS_S = 3.0  # After the counterfeit has reached its power.
# About half of what the stock limits find.
MOTION_ATTACKS = {
    Kind.JUMP: (2.5, "m"),
    Kind.POSITION_DRIFT: (0.35, "m/s"),
    Kind.VELOCITY_STEP: (1.5, "m/s"),
    Kind.HEIGHT_DRIFT: (0.75, "m/s"),
}


@dataclass(frozen=True)
class Gain:
    """Of the attacks injected into the flights, how many raise the alarm within ten seconds."""

    attack: str
    injected: int
    found_stock: int
    found_fitted: int


def _heard(path: Path) -> Iterator[Batch]:
    """What the daemon's detector was given, when it made this recording."""
    record = FlightRecord(path)
    heard: list[Batch] = []

    def listen(batch: Batch) -> list[Verdict]:
        heard.append(replace(excerpt([batch], -np.inf, np.inf), motion=list(batch.motion)))
        return []

    for _ in record.replay(None, None):
        assert record.session
        record.session.detector.observe = listen  # type: ignore[method-assign]
        yield from heard
        heard.clear()


def _whole(row: Row) -> Batch:
    batches = list(_heard(row.path) if is_flight_record(row.path) else open_recording(row.path))
    motion = [sample for batch in batches for sample in batch.motion]
    return replace(excerpt(batches, -np.inf, np.inf), motion=motion)


def _attack(job: tuple[int, Take], count: int, seed: int) -> tuple[list[Take], Peaks]:
    number, clean = job
    whole, rng = _whole(clean.row), np.random.default_rng([seed, number])
    t_s = clean.t_s[clean.has_signals]
    room_s = t_s[(t_s >= t_s[:1].sum() + MIN_SETTLE_S) & (t_s <= t_s[-1:].sum() - ATTACK_S / 2)]
    takes = []
    for place in np.linspace(0, len(room_s) - 1, count if len(room_s) else 0).astype(int):
        attack = Takeover.draw(room_s[place] + rng.random(), rng)
        batch = excerpt([whole], attack.start_s - SETTLE_S, attack.start_s + ATTACK_S)
        attack.apply(batch)
        log = WindowLog()
        Detector(None, log.add).observe(batch)
        deadline_s = attack.start_s + attack.ramp_s + SHOWS_S
        take = log.take(Row(clean.row.path, Label.SPOOFED, attack.name, attack.start_s, deadline_s))
        after = take.t_s >= attack.start_s  # The rest is in the clean take already.
        takes.append(Take(take.row, take.t_s[after], take.features[after], clean.source))
    return takes, motion_peaks(whole.motion)


def add_attacks(takes: list[Take], count: int, plan: Plan) -> tuple[list[Take], dict[Row, Peaks]]:
    """Attacked copies of the clean takes, and the motion checks' peaks in those that have any."""
    clean = [take for take in takes if take.row.label is Label.CLEAN]
    if not clean:
        raise FixguardError("--inject needs recordings that are labelled clean")
    attacked, flights = [], {}
    with plan.progress("Adding attacks", len(clean)) as done:
        results = plan.pool.map(partial(_attack, count=count, seed=plan.seed), enumerate(clean))
        for (copies, peaks), take in zip(results, clean, strict=True):
            attacked += copies
            if peaks and take.source == take.row.path:
                flights[take.row] = peaks
            done()
    return attacked, flights


def _try_limits(row: Row, model: Model, count: int) -> list[tuple[int, ...]]:
    samples = list(_whole(row).motion)
    stock = replace(model, limits={})
    return [
        (
            len(attacks),
            *(sum(found(samples, attack, m) for attack in attacks) for m in (stock, model)),
        )
        for kind, (size, _) in MOTION_ATTACKS.items()
        for attacks in [spread(samples, kind, size, -(-count // len(MOTION_ATTACKS)))]
    ]


def try_limits(rows: list[Row], model: Model, count: int, plan: Plan) -> list[Gain]:
    totals = np.zeros((len(MOTION_ATTACKS), 3), np.int64)
    with plan.progress("Trying the limits", len(rows)) as done:
        for counts in plan.pool.map(partial(_try_limits, model=model, count=count), rows):
            totals += counts
            done()
    return [
        Gain(f"{kind} of {size:g} {unit}", *counts)
        for (kind, (size, unit)), counts in zip(
            MOTION_ATTACKS.items(), totals.tolist(), strict=True
        )
    ]
