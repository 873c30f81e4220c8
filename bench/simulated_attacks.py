"""The rules and the shipped model on random scenarios that neither has seen."""

import argparse
import math
from collections import Counter
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np

from fixguard.detector import Detector
from fixguard.model_file import DEFAULT_MODEL, load_model
from fixguard.parallel import Workers, workers
from fixguard.verdict import State, Verdict
from fixguard_hil.campaign import ATTACKS, DURATION_S, deadline_s, random_scenario, under_cover
from fixguard_hil.scenario import JUMP_DEADLINE_S, Scenario
from fixguard_hil.simulate import Form, batches
from harness import print_table, print_text, progress

SEED = 7007  # Neither the model nor any limit was chosen with it in view.
FORMS = {Form.TAPS: "Complex taps", Form.DUMPS: "GNSS-SDR's dumps", Form.UBX: "UBX"}
ADVANTAGE_DB = 3.0  # Twice the power; less than this counts as matched.
model_at = cache(load_model)


@dataclass(frozen=True)
class Run:
    """Times are from the onset."""

    number: int
    form: Form
    name: str
    advantage_db: float
    alarm_s: float  # Infinite with no alarm, and negative for a false one.
    deadline_s: float
    planned_s: float  # The deadline by the spoofer's own offset.
    warned: bool  # Anything but `trusted` at the deadline.

    def alarmed_by(self, t_s: float) -> bool:
        return 0 <= self.alarm_s <= min(t_s, DURATION_S)


def verdicts(scenario: Scenario, form: Form, model: Path) -> list[Verdict]:
    """Up to the alarm, if there is one."""
    detector, changes = Detector(model_at(model)), []
    for batch in batches(scenario, scenario.seed, form):
        changes += detector.observe(batch)
        if detector.verdict.state is State.SPOOFED:
            return changes
    return changes + detector.end_stream()


def alarm(changes: list[Verdict]) -> Verdict | None:
    return next((verdict for verdict in changes if verdict.state is State.SPOOFED), None)


def attacked(number: int, seed: int, model: Path) -> list[Run]:
    scenario = random_scenario(seed, number)
    attack, runs = scenario.attack, []
    assert attack
    onset_s = attack.start_s
    by_s = max(deadline_s(scenario), onset_s + JUMP_DEADLINE_S)
    for form in FORMS:
        changes = verdicts(scenario, form, model)
        found = alarm(changes)
        states = [verdict.state for verdict in changes if verdict.t_s <= by_s]
        runs.append(
            Run(
                number,
                form,
                attack.name,
                attack.advantage_db,
                found.t_s - onset_s if found else math.inf,
                by_s - onset_s,
                attack.moved_s - onset_s,
                states[-1:] != [State.TRUSTED],
            )
        )
    return runs


def false_alarm(job: tuple[int, Form], seed: int, model: Path, covered: bool) -> list[str] | None:
    number, form = job
    scenario = random_scenario(seed, number)
    if covered:
        scenario = under_cover(scenario, np.random.default_rng([seed, number, 1]))
    if not (found := alarm(verdicts(scenario, form, model))):
        return None
    events = ", ".join(type(event).__name__.lower() for event in scenario.events)
    return [FORMS[form], str(number), events, ", ".join(f"`{c.name}`" for c in found.causes)]


def summary(form: Form, runs: list[Run]) -> list[object]:
    medians_s = [
        median(run.alarm_s for run in runs if run.advantage_db > least_db and run.alarm_s >= 0)
        for least_db in (ADVANTAGE_DB, 0)
    ]
    return [
        FORMS[form],
        sum(run.alarmed_by(run.deadline_s) for run in runs),
        sum(run.warned for run in runs),
        sum(run.alarmed_by(run.planned_s) for run in runs),
        sum(run.alarmed_by(math.inf) for run in runs),
        *(f"{s:.1f}" if s < math.inf else "Most never alarm" for s in medians_s),
    ]


def show_attacks(count: int, seed: int, model: Path, pool: Workers) -> None:
    judged = pool.map(partial(attacked, seed=seed, model=model), range(1, 2 * count, 2))
    runs = [run for each in judged for run in each]
    print_table(
        [
            f"Of {count:,}, seen as",
            "Alarm in time",
            "At least not `trusted` by then",
            "Alarm by the spoofer's 10 m",
            "Alarm at all",
            f"Median at over {ADVANTAGE_DB:g} dB (s)",
            "At any advantage (s)",
        ],
        [summary(form, [run for run in runs if run.form is form]) for form in FORMS],
    )
    late = [run for run in runs if not run.alarmed_by(run.deadline_s)]
    counts = Counter((run.name, run.form) for run in late)
    print_table(
        [f"Late or missed, of about {count // len(ATTACKS)}", *FORMS.values(), "Which, with taps"],
        [
            [
                name.capitalize(),
                *(counts[name, form] for form in FORMS),
                " ".join(str(r.number) for r in late if (r.name, r.form) == (name, Form.TAPS)),
            ]
            for name in ATTACKS
        ],
    )


def false_alarms(
    count: int, seed: int, model: Path, pool: Workers, covered: bool
) -> list[list[str]]:
    jobs = [(2 * number, [*FORMS][number % len(FORMS)]) for number in range(count)]
    judged = pool.map(partial(false_alarm, seed=seed, model=model, covered=covered), jobs)
    found = []
    for done, row in enumerate(judged, 1):
        found += [row] if row else []
        if done % 1000 == 0:
            progress(f"{len(found)} false alarms in {done:,} of {count:,} scenarios")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attacks", type=int, default=1000, help="each seen in every form")
    parser.add_argument("--hours", type=float, default=300, help="harmless, the forms in turn")
    parser.add_argument("--starts", type=int, default=200, help="under cover, in each form")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--model", type=Path, default=DEFAULT_MODEL)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    with workers(jobs=args.jobs) as pool:
        given = (args.seed, args.model, pool)
        show_attacks(args.attacks, *given)
        rows = false_alarms(math.ceil(args.hours * 3600 / DURATION_S), *given, covered=False)
        print_text(
            f"**False alarms: {len(rows)} in {args.hours:g} harmless hours**, a third in each form,"
            f" with one to three look-alikes every {DURATION_S:g} s. The seed is {args.seed}."
        )
        if rows:
            print_table(["Seen as", "Scenario", "During", "By"], rows)
        covered = Counter(
            r[0] for r in false_alarms(args.starts * len(FORMS), *given, covered=True)
        )
        counts = "; ".join(f"{name}, {covered[name]}" for name in FORMS.values())
        print_text(
            f"False alarms in {args.starts} such scenarios that also begin under 3 to 20 dB of"
            f" cover or jamming: {counts}."
        )


if __name__ == "__main__":
    import simulated_attacks  # Workers find its functions by this name.

    simulated_attacks.main()
