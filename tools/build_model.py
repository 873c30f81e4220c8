"""Builds the shipped model from seeded scenarios, in memory. `make model` runs it."""

import argparse
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import model_scenarios as scenarios
from fixguard.detector import Detector
from fixguard.model import combine
from fixguard.model_file import DEFAULT_MODEL, save_model
from fixguard.parallel import Workers, workers
from fixguard_cli.options.judging import add_workers
from fixguard_cli.output import counting, say
from fixguard_cli.train import Outcome, show_outcome
from fixguard_hil.campaign import deadline_s
from fixguard_hil.scenario import JUMP_DEADLINE_S, Scenario
from fixguard_hil.simulate import Form, batches, label_row
from fixguard_train.budget import Budget
from fixguard_train.candidates import choose
from fixguard_train.card import write_card
from fixguard_train.dataset import Take, WindowLog
from fixguard_train.search import Plan
from fixguard_train.thresholds import FalseAlarms
from fixguard_train.training import Training, adopt, datasets, fit
from model_scenarios import QUIET, SEED, attacks, harmless, lifts_twice
from model_veto import fit_veto, joined, levels

FLASH_BYTES = 8 * 1024
FIRST_FLASH_BYTES = 1536  # For each member, before its veto.


@dataclass(frozen=True)
class Member:
    level: str
    form: Form
    harmless: int  # Scenarios.
    attacks: int
    false_alarms_per_hour: float  # Before any veto, and with hard scenarios among them.
    families: tuple[str, ...] = ("logistic", "mlp")  # Their score cannot fall as evidence grows.


TAPS = Member("taps", Form.TAPS, 3000, 3300, 1.0)
CORRELATOR = Member("correlator", Form.DUMPS, 2400, 1650, 0.06)
# Most users fly this one, on receivers that no simulation has met: hence the margin, and a
# straight line.
SIGNAL = Member("signal", Form.UBX, 900, 330, 0.00001, ("logistic",))
QUIET_ATTACKS = 400


def take(scenario: Scenario, form: Form) -> Take:
    log = WindowLog()
    detector = Detector(None, log.add)
    for batch in batches(scenario, scenario.seed, form):
        detector.observe(batch)
    row = label_row(scenario, Path(f"scenario-{scenario.seed}"))
    attack = scenario.attack
    if attack and form is Form.TAPS and (by_s := deadline_s(scenario)) < math.inf:
        # That receiver's fix can move before an attack shows in full, and a quiet one never does.
        shown_s = math.inf if attack.name == QUIET else row.alarm_by_s or math.inf
        row = replace(row, alarm_by_s=min(max(by_s, attack.start_s + JUMP_DEADLINE_S), shown_s))
    return log.take(row)


def takes(series: Iterable[Scenario], count: int, form: Form, pool: Workers) -> list[Take]:
    recorded = []
    with counting(f"Simulating {form}", count) as done:
        for result in pool.map(partial(take, form=form), islice(series, count), count):
            recorded.append(result)
            done()
    return recorded


def search(member: Member, recorded: list[Take], pool: Workers) -> Training:
    plan = Plan(
        Budget(flash_bytes=FIRST_FLASH_BYTES),
        FalseAlarms(member.false_alarms_per_hour, per_hour=True),
        tuple(choose(member.families)),
        SEED,
        pool,
        counting,
    )
    return fit(datasets(recorded, [member.level]), plan)


def fit_first(member: Member, more: list[Take], pool: Workers) -> tuple[Training, list[Take]]:
    """The first network, and all that its veto learns from."""
    run, count = partial(takes, form=member.form, pool=pool), member.harmless
    recorded = run(harmless(), count) + run(filter(lifts_twice, harmless(1)), count)
    recorded += run(attacks(), member.attacks) + more
    first = search(member, recorded, pool)
    # One network that had to pass these too would miss the quiet takeovers.
    recorded += run(map(scenarios.covered, harmless(2)), count // 2)
    recorded += run(map(scenarios.over_water, harmless(3)), count // 6)
    return first, recorded


def fit_taps(pool: Workers) -> Training:
    """The first network flags freely, and the veto draws the line, on scenarios it has not seen."""
    run = partial(takes, form=TAPS.form, pool=pool)
    quiet = run(map(scenarios.quietened, filter(scenarios.is_drag, attacks(1))), QUIET_ATTACKS)
    first, recorded = fit_first(TAPS, quiet, pool)
    veto = fit_veto(first.model, recorded, urgent=True)
    unseen = run(harmless(4), TAPS.harmless)
    unseen += run(filter(lifts_twice, harmless(5)), 2 * TAPS.harmless)
    return replace(first, model=joined(first.model, veto, *levels(first.model, veto, unseen)))


def fit_correlator(pool: Workers) -> Training:
    """Others' receivers give these features, so the first network draws the line.

    The veto stops only what it holds more likely harmless. No score is gross, since a step of gain
    or of integration time can spoil one window.
    """
    first, recorded = fit_first(CORRELATOR, [], pool)
    veto = fit_veto(first.model, recorded, urgent=False)
    return replace(first, model=joined(first.model, veto, 0, None))


def fit_signal(pool: Workers) -> Training:
    run = partial(takes, form=SIGNAL.form, pool=pool)
    recorded = run(map(scenarios.with_any_antenna, harmless()), SIGNAL.harmless)
    recorded += run(map(scenarios.with_any_antenna, attacks()), SIGNAL.attacks)
    return search(SIGNAL, recorded, pool)


def join(parts: list[Training]) -> Training:
    whole = adopt(combine([part.model for part in parts]), Budget(flash_bytes=FLASH_BYTES))
    return replace(whole, searches=[found for part in parts for found in part.searches])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=DEFAULT_MODEL)
    parser.add_argument("--card", type=Path, default=Path("build/model.html"))
    add_workers(parser)
    args = parser.parse_args()
    with workers(args.cluster, args.jobs) as pool:
        training = join([fit_taps(pool), fit_correlator(pool), fit_signal(pool)])
    notes = [
        f"Fitted to random scenarios of seed {SEED}, and to no recording.",
        "The rates for taps and correlators are those of their first networks, before the veto.",
    ]
    save_model(training.model, args.out)
    write_card(training, [], notes, args.card)
    show_outcome(Outcome(training, notes))
    say(f"Wrote {args.out} and {args.card}")


if __name__ == "__main__":
    main()
