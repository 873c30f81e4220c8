"""Builds the shipped model from seeded scenarios, in memory. `make model` runs it."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from fixguard.detector import Detector
from fixguard.model import combine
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
from fixguard_train.search import Plan
from fixguard_train.thresholds import FalseAlarms
from fixguard_train.training import Training, adopt, datasets, fit

SEED = 1
# Those whose score cannot fall as evidence grows.
FAMILIES = ("logistic", "mlp", "tree-24", "boosting-8x4")


@dataclass(frozen=True)
class Member:
    level: str
    form: Form
    harmless: int  # Scenarios.
    attacks: int
    flash_bytes: int
    false_alarms_per_hour: float


MEMBERS = (
    Member("taps", Form.TAPS, 1800, 660, 3 * 1024, 0.002),
    Member("correlator", Form.DUMPS, 1800, 660, 3 * 1024, 0.01),
    # Most users fly this one, on receivers that no simulation has met: hence the margin.
    Member("signal", Form.UBX, 900, 330, 2 * 1024, 0.00001),
)


def widened(scenario: Scenario) -> Scenario:
    """Receivers in the field differ far more in C/N0 than one kind does, and many are switched on
    in a hangar, under trees or beside a jammer, and only then see the sky."""
    rng = np.random.default_rng([scenario.seed, 1])
    receiver = replace(
        scenario.receiver,
        zenith_cn0_dbhz=rng.uniform(38, 56),
        horizon_loss_db=rng.uniform(1, 16),
        ripple_db=rng.uniform(0.1, 2.5),
    )
    cover = [Obstruction, Shadow, Jamming][rng.integers(3)]
    start = [cover(-10, rng.uniform(25, 75), rng.uniform(3, 20))] * (rng.random() < 0.5)
    return replace(scenario, receiver=receiver, events=(*scenario.events, *start))


def take(number: int, form: Form) -> Take:
    scenario = random_scenario(SEED, number)
    scenario = widened(scenario) if form is Form.UBX else scenario
    log = WindowLog()
    detector = Detector(None, log.add)
    for batch in batches(scenario, scenario.seed, form):
        detector.observe(batch)
    return log.take(label_row(scenario, Path(f"scenario-{number}")))


def takes(member: Member, pool: Workers) -> Iterator[Take]:
    numbers = [*range(0, 2 * member.harmless, 2), *range(1, 2 * member.attacks, 2)]
    with counting(f"Simulating for the {member.level} level", len(numbers)) as done:
        for result in pool.map(partial(take, form=member.form), numbers):
            done()
            yield result


def fit_member(member: Member, recorded: list[Take], pool: Workers) -> Training:
    plan = Plan(
        Budget(flash_bytes=member.flash_bytes),
        FalseAlarms(member.false_alarms_per_hour, per_hour=True),
        tuple(choose(FAMILIES)),
        SEED,
        pool,
        counting,
    )
    return fit(datasets(recorded, [member.level]), plan)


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
        training = join([fit_member(member, [*takes(member, pool)], pool) for member in MEMBERS])
    notes = [f"Fitted to random scenarios of seed {SEED}, and to no recording."]
    save_model(training.model, args.out)
    write_card(training, [], notes, args.card)
    show_outcome(Outcome(training, notes))
    say(f"Wrote {args.out} and {args.card}")


if __name__ == "__main__":
    main()
