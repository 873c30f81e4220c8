"""Builds the shipped model from seeded scenarios, in memory. `make model` runs it."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from fixguard.blocks import Block, Dense
from fixguard.detector import Detector
from fixguard.model import Model, combine
from fixguard.model_file import DEFAULT_MODEL, save_model
from fixguard.parallel import Workers, workers
from fixguard_cli.options.judging import add_workers
from fixguard_cli.output import counting, say
from fixguard_cli.train import Outcome, show_outcome
from fixguard_hil.campaign import random_scenario
from fixguard_hil.scenario import Jamming, Obstruction, Scenario, Shadow
from fixguard_hil.simulate import Form, batches, label_row
from fixguard_train.budget import Budget
from fixguard_train.candidates import choose
from fixguard_train.card import write_card
from fixguard_train.dataset import Take, WindowLog
from fixguard_train.levels import DB, LEVELS, SHARE, Use
from fixguard_train.search import Plan
from fixguard_train.thresholds import FalseAlarms, alarm_levels
from fixguard_train.training import Training, adopt, datasets, fit

SEED = 1
# Those whose score cannot fall as evidence grows.
FAMILIES = ("logistic", "mlp", "tree-24", "boosting-8x4")
VETO_FAMILIES = ("mlp-12",)
# Under an open sky no channel sinks for it, and none rises beyond what an antenna can give.
EMERGING = {
    "prompt_fall_db": Use(0, 5 * DB),
    "faded_share": Use(0, SHARE),
    "risen_share": Use(0, SHARE),
    "prompt_level_db": Use(30 * DB, 55 * DB, +1),
}


@dataclass(frozen=True)
class Member:
    level: str
    form: Form
    harmless: int  # Scenarios.
    attacks: int
    flash_bytes: int
    false_alarms_per_hour: float
    unvetoed_share: float = 1.0  # Of the starts under cover.


MEMBERS = (
    Member("taps", Form.TAPS, 1800, 660, 3 * 1024, 0.002, 0.01),
    Member("correlator", Form.DUMPS, 1800, 660, 3 * 1024, 0.01, 0.03),
    # Most users fly this one, on receivers that no simulation has met: hence the margin.
    Member("signal", Form.UBX, 900, 330, 2 * 1024, 0.00001),
)


def widened(scenario: Scenario, form: Form) -> Scenario:
    """Many receivers are switched on in a hangar, under trees or beside a jammer, and only then see
    the sky. Those that speak UBX also differ far more in C/N0 than one kind does."""
    rng = np.random.default_rng([scenario.seed, 1])
    receiver = replace(
        scenario.receiver,
        zenith_cn0_dbhz=rng.uniform(38, 56),
        horizon_loss_db=rng.uniform(1, 16),
        ripple_db=rng.uniform(0.1, 2.5),
    )
    cover = [Obstruction, Shadow, Jamming][rng.integers(3)]
    start = [cover(-10, rng.uniform(25, 75), rng.uniform(3, 20))] * (rng.random() < 0.5)
    receiver = receiver if form is Form.UBX else scenario.receiver
    return replace(scenario, receiver=receiver, events=(*scenario.events, *start))


def take(scenario: Scenario, form: Form) -> Take:
    log = WindowLog()
    detector = Detector(None, log.add)
    for batch in batches(scenario, scenario.seed, form):
        detector.observe(batch)
    return log.take(label_row(scenario, Path(f"scenario-{scenario.seed}")))


def takes(scenarios: list[Scenario], member: Member, pool: Workers) -> Iterator[Take]:
    with counting(f"Simulating for the {member.level} level", len(scenarios)) as done:
        for result in pool.map(partial(take, form=member.form), scenarios):
            done()
            yield result


def search(
    member: Member, recorded: list[Take], families: tuple[str, ...], pool: Workers
) -> Training:
    plan = Plan(
        Budget(flash_bytes=member.flash_bytes),
        FalseAlarms(member.false_alarms_per_hour, per_hour=True),
        tuple(choose(families)),
        SEED,
        pool,
        counting,
    )
    return fit(datasets(recorded, [member.level]), plan)


def vetoed(model: Model, veto: Model) -> Model:
    """`model`'s score, sunk below zero wherever `veto`'s is."""
    inputs = (*model.inputs, *veto.inputs)
    blocks: list[Block] = []
    count, first_input, scores = len(inputs), 0, []
    for part in (model, veto):
        own = len(part.inputs)
        for block in part.blocks:
            reads = [r + first_input if r < own else r - own + count for r in block.reads]
            blocks.append(replace(block, reads=np.array(reads)))
        count += sum(len(block.bias) for block in part.blocks if isinstance(block, Dense))
        first_input += own
        scores.append(count - 1)
    doubt = Dense(np.array(scores[1:]), np.array([[1]]), np.array([veto.offset]), 0, -(2**14), 0)
    total = Dense(np.array([scores[0], count]), np.array([[1, 2**14]]), np.array([0]))
    provenance = model.provenance | {"veto": veto.provenance}
    return replace(model, inputs=inputs, blocks=(*blocks, doubt, total), provenance=provenance)


def fit_member(member: Member, pool: Workers) -> Training:
    harmless = [random_scenario(SEED, 2 * number) for number in range(member.harmless)]
    attacks = [random_scenario(SEED, 2 * number + 1) for number in range(member.attacks)]
    if member.form is Form.UBX:
        everything = [widened(scenario, member.form) for scenario in harmless + attacks]
        return search(member, [*takes(everything, member, pool)], FAMILIES, pool)
    # Coming out from under cover lifts the peaks as a takeover does. One model that must pass it
    # too misses the quiet takeovers, so a second learns that one difference, and has a veto.
    attacked = [*takes(attacks, member, pool)]
    main = search(member, [*takes(harmless, member, pool), *attacked], FAMILIES, pool)
    covered = [wide for s in harmless if (wide := widened(s, member.form)) != s]
    emerging = [*takes(covered, member, pool), *attacked]
    return with_veto(main, member, emerging, pool)


def with_veto(main: Training, member: Member, emerging: list[Take], pool: Workers) -> Training:
    uses = LEVELS[member.level]
    LEVELS[member.level] = uses | EMERGING
    try:
        second = search(member, emerging, VETO_FAMILIES, pool)
    finally:
        LEVELS[member.level] = uses
    data = second.searches[0].data
    recording = data.recording[data.harmless]
    levels = alarm_levels(second.model.scores(data.x[data.harmless]).astype(np.float64), recording)
    peaks = np.maximum.reduceat(levels, np.flatnonzero(np.diff(recording, prepend=-1)))
    veto = second.model.with_threshold(int(np.quantile(peaks, 1 - member.unvetoed_share)))
    return replace(main, model=vetoed(main.model, veto), searches=main.searches + second.searches)


def join(parts: list[Training]) -> Training:
    budget = Budget(flash_bytes=sum(member.flash_bytes for member in MEMBERS))
    whole = adopt(combine([part.model for part in parts]), budget)
    return replace(whole, searches=[found for part in parts for found in part.searches])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=DEFAULT_MODEL)
    parser.add_argument("--card", type=Path, default=Path("build/model.html"))
    add_workers(parser)
    args = parser.parse_args()
    with workers(args.cluster, args.jobs) as pool:
        training = join([fit_member(member, pool) for member in MEMBERS])
    notes = [f"Fitted to random scenarios of seed {SEED}, and to no recording."]
    save_model(training.model, args.out)
    write_card(training, [], notes, args.card)
    show_outcome(Outcome(training, notes))
    say(f"Wrote {args.out} and {args.card}")


if __name__ == "__main__":
    main()
