"""Builds the shipped model from seeded scenarios, in memory. `make model` runs it."""

import argparse
import math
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
from fixguard_codegen import convert
from fixguard_hil.campaign import random_scenario, under_cover
from fixguard_hil.scenario import Scenario
from fixguard_hil.simulate import Form, batches, label_row
from fixguard_train.budget import Budget
from fixguard_train.candidates import choose, one_thread
from fixguard_train.card import write_card
from fixguard_train.dataset import Take, WindowLog, from_takes
from fixguard_train.levels import DB, LEVELS, SHARE, Use
from fixguard_train.search import Plan, unit_scores
from fixguard_train.thresholds import FalseAlarms, alarm_levels
from fixguard_train.training import Training, adopt, datasets, digest, fit

SEED = 1
# Those whose score cannot fall as evidence grows.
FAMILIES = ("logistic", "mlp", "tree-24", "boosting-8x4")
VETO = "mlp-12"
# What the veto reads besides: whether any channel sinks, and how good the sky was before.
EMERGING = {
    "prompt_rise_db": Use(0, 5 * DB),
    "prompt_fall_db": Use(0, 5 * DB),
    "prompt_change_db": Use(-6 * DB, 12 * DB),
    "prompt_level_db": Use(30 * DB, 55 * DB),
    "faded_share": Use(0, SHARE),
    "risen_share": Use(0, SHARE),
    "cn0_top_db": Use(35 * DB, 56 * DB, optional=True),
    "cn0_change_db": Use(-6 * DB, 12 * DB, optional=True),
    "cn0_top_rise_db": Use(-12 * DB, 6 * DB, optional=True),
    "cn0_top_jitter_db": Use(0, 2 * DB, optional=True),
}
NEAR = 3.0  # Log-odds under the threshold: the veto learns only from windows that come so near.
VETO_HARMLESS_WEIGHT = 3


@dataclass(frozen=True)
class Member:
    level: str
    form: Form
    harmless: int  # Scenarios.
    attacks: int
    flash_bytes: int
    false_alarms_per_hour: float
    unvetoed_share: float = 1.0  # Of the harmless scenarios, a third of which start under cover.
    kept_s: float = math.inf  # Of an attack, after its deadline: less favours the first seconds.
    families: tuple[str, ...] = FAMILIES


MEMBERS = (
    Member("taps", Form.TAPS, 3000, 1650, 3 * 1024, 0.002, 0.002, 10),
    Member("correlator", Form.DUMPS, 1800, 660, 3 * 1024, 0.01, 0.003),
    # Most users fly this one, on receivers that no simulation has met: hence the margin, and
    # a straight line.
    Member("signal", Form.UBX, 900, 330, 2 * 1024, 0.00001, families=("logistic",)),
)


def widened(scenario: Scenario, form: Form) -> Scenario:
    """Half start under cover. Receivers that speak UBX also differ widely in C/N0."""
    rng = np.random.default_rng([scenario.seed, 1])
    receiver = replace(
        scenario.receiver,
        zenith_cn0_dbhz=rng.uniform(38, 56),
        horizon_loss_db=rng.uniform(1, 16),
        ripple_db=rng.uniform(0.1, 2.5),
    )
    covered = under_cover(scenario, rng)
    scenario = covered if rng.random() < 0.5 else scenario
    return replace(scenario, receiver=receiver) if form is Form.UBX else scenario


def take(scenario: Scenario, member: Member) -> Take:
    log = WindowLog()
    detector = Detector(None, log.add)
    for batch in batches(scenario, scenario.seed, member.form):
        detector.observe(batch)
    whole = log.take(label_row(scenario, Path(f"scenario-{scenario.seed}")))
    kept = whole.t_s < (whole.row.alarm_by_s or math.inf) + member.kept_s
    return replace(whole, t_s=whole.t_s[kept], features=whole.features[kept])


def takes(scenarios: list[Scenario], member: Member, pool: Workers) -> Iterator[Take]:
    with counting(f"Simulating for the {member.level} level", len(scenarios)) as done:
        for result in pool.map(partial(take, member=member), scenarios):
            done()
            yield result


def search(member: Member, recorded: list[Take], pool: Workers) -> Training:
    plan = Plan(
        Budget(flash_bytes=member.flash_bytes),
        FalseAlarms(member.false_alarms_per_hour, per_hour=True),
        tuple(choose(member.families)),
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
        return search(member, [*takes(everything, member, pool)], pool)
    # Coming out from under cover lifts the peaks as a takeover does. One model that must pass it
    # too misses the quiet takeovers, so a second learns that one difference, and has a veto.
    recorded = [*takes(harmless + attacks, member, pool)]
    covered = [wide for s in harmless if (wide := widened(s, member.form)) != s]
    main = search(member, recorded, pool)
    return with_veto(main, member, [*takes(covered, member, pool), *recorded])


def with_veto(main: Training, member: Member, recorded: list[Take]) -> Training:
    data, uses = from_takes(recorded, member.level, EMERGING), LEVELS[member.level] | EMERGING
    scores = unit_scores(main.model, data.x[:, main.searches[0].selected.columns])
    rows = (scores > -NEAR) & (data.weight > 0)
    x, attack, weight = data.x[rows], data.attack[rows], data.weight[rows]
    weight[attack] *= (~attack).sum() / weight[attack].sum() / VETO_HARMLESS_WEIGHT
    with one_thread():
        estimator, _ = choose((VETO,))[0].fit(x, attack, weight, SEED, None)
    optional = {name for name, use in uses.items() if use.optional}
    veto = convert(estimator, x, features=data.names, optional=optional, min_agreement=0)

    recording = data.recording[data.harmless]
    unless_vetoed = np.where(scores > 0, veto.scores(data.x), -np.inf)[data.harmless]
    starts = np.flatnonzero(np.diff(recording, prepend=-1))
    peaks = np.maximum.reduceat(alarm_levels(unless_vetoed, recording), starts)
    level = np.quantile(peaks, 1 - member.unvetoed_share, method="higher")
    provenance = {"estimator": VETO, "recordings": len(recorded), "data_sha256": digest(data)}
    veto = replace(veto.with_threshold(int(level)), provenance=provenance)
    return replace(main, model=vetoed(main.model, veto))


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
