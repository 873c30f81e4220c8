"""The rules and the shipped model on random scenarios that neither has seen.

With no arguments it is a short run. The full one is `--attacks 1000 --hours 300`.
"""

import argparse
import math
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median

from fixguard.detector import Detector
from fixguard.model import Model
from fixguard.model_file import DEFAULT_MODEL, load_model
from fixguard.parallel import workers
from fixguard.verdict import State, Verdict
from fixguard_hil.campaign import DURATION_S, deadline_s, random_scenario
from fixguard_hil.scenario import JUMP_DEADLINE_S, Scenario
from fixguard_hil.simulate import Form, batches

SEED = 2002  # Neither the model nor any limit was chosen with it in view.
FORMS = (Form.TAPS, Form.DUMPS, Form.UBX)
ADVANTAGE_DB = 3.0  # Twice the power; less than this counts as matched.
model_at = cache(load_model)


@dataclass(frozen=True)
class Run:
    number: int
    form: Form
    name: str
    advantage_db: float
    delay_s: float  # From the onset; infinite with no alarm, and negative for a false one.
    timely: bool


def alarm(scenario: Scenario, form: Form, model: Model) -> Verdict | None:
    detector = Detector(model)
    for batch in batches(scenario, scenario.seed, form):
        for verdict in detector.observe(batch):
            if verdict.state is State.SPOOFED:
                return verdict
    return next((v for v in detector.end_stream() if v.state is State.SPOOFED), None)


def attacked(number: int, seed: int, forms: list[Form], model: Path) -> list[Run]:
    scenario = random_scenario(seed, number)
    attack, runs = scenario.attack, []
    assert attack
    allowed_s = cache(lambda: deadline_s(scenario) - attack.start_s)
    for form in forms:
        verdict = alarm(scenario, form, model_at(model))
        delay_s = verdict.t_s - attack.start_s if verdict else math.inf
        # No deadline is shorter than a jump's, and finding one takes two more simulations.
        timely = 0 <= delay_s < math.inf and (delay_s <= JUMP_DEADLINE_S or delay_s <= allowed_s())
        runs.append(Run(number, form, attack.name, attack.advantage_db, delay_s, timely))
    return runs


def harmless(job: tuple[int, Form], seed: int, model: Path) -> str | None:
    number, form = job
    scenario = random_scenario(seed, number)
    if not (verdict := alarm(scenario, form, model_at(model))):
        return None
    events = ", ".join(type(event).__name__ for event in scenario.events)
    checks = ", ".join(check.name for check in verdict.causes)
    return f"scenario {number} ({events}) as {form}: {checks} at {verdict.t_s:.0f} s"


def report(form: Form, runs: list[Run]) -> None:
    ahead = [run.delay_s for run in runs if run.advantage_db > 0 and run.delay_s >= 0]
    strong = [r.delay_s for r in runs if r.advantage_db >= ADVANTAGE_DB and r.delay_s >= 0]
    print(
        f"{form}: {sum(run.timely for run in runs)} of {len(runs)} attacks in time,"
        f" {sum(0 <= run.delay_s < math.inf for run in runs)} at all; median"
        f" {median(strong):.2f} s from onset at {ADVANTAGE_DB:g} dB or more,"
        f" {median(ahead):.2f} s at any advantage"
    )
    totals, missed = Counter(run.name for run in runs), defaultdict(list)
    for run in runs:
        if not run.timely:
            missed[run.name].append(f"{run.number} ({run.delay_s:.1f} s)")
    for name, which in missed.items():
        print(f"  {name}: {len(which)} of {totals[name]} missed, such as {', '.join(which[:6])}")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attacks", type=int, default=1000, help="each seen in every form")
    parser.add_argument("--hours", type=float, default=300, help="harmless, the forms in turn")
    parser.add_argument("--form", type=Form, choices=FORMS, action="append")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--model", type=Path, default=DEFAULT_MODEL)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    forms, given = list(args.form or FORMS), {"seed": args.seed, "model": args.model}
    with workers(jobs=args.jobs) as pool:
        numbers = range(1, 2 * args.attacks, 2)
        runs = [r for rs in pool.map(partial(attacked, forms=forms, **given), numbers) for r in rs]
        for form in forms if runs else ():
            report(form, [run for run in runs if run.form is form])
        count = math.ceil(args.hours * 3600 / DURATION_S)
        jobs = [(2 * number, forms[number % len(forms)]) for number in range(count)]
        alarms = 0
        for done, description in enumerate(pool.map(partial(harmless, **given), jobs), 1):
            if description:
                alarms += 1
                print(f"  {description}", flush=True)
            if done == count or done * DURATION_S % (25 * 3600) == 0:
                hours = done * DURATION_S / 3600
                print(f"{alarms} false alarms in {hours:.0f} harmless hours", flush=True)


if __name__ == "__main__":
    import simulated_attacks  # Workers find its functions by this name.

    simulated_attacks.main()
