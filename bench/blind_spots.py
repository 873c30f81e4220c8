"""Quieter attacks and nastier harmless flights than the campaigns hold: where the verdict turns."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path

from fixguard.model import Model
from fixguard.model_file import load_model
from fixguard.scan import scan_bytes
from fixguard_hil.campaign import deadline_s
from fixguard_hil.scenario import Attack, Event, Multipath, Obstruction, Scenario, Vibration
from fixguard_hil.simulate import Form, stream
from harness import print_table

SEEDS = 10
DRAG = Attack(pull_rate_m_s=0.5, pull_acceleration_m_s2=0.05, pushes_position=True, alignment_m=0.5)
ALIGNED = Attack(ramp_s=20, carrier_aligned=True, code_only=True, pull_off_after_s=22)
Case = tuple[str, tuple[float, ...], float, Callable[[float], tuple[Event, ...]]]
CASES: list[Case] = [
    (
        "Power added over so many seconds, then a drag",
        (30, 100, 300),
        400,
        lambda ramp_s: (replace(DRAG, ramp_s=ramp_s, pull_off_after_s=ramp_s),),
    ),
    (
        "Authentic signals cancelled by so many dB, level matched, then a drag",
        (3, 6, 10, 20),
        120,
        lambda db: (replace(DRAG, ramp_s=0, advantage_db=0, authentic_loss_db=db),),
    ),
    (
        "Carrier-aligned, with the code pushed at so many m/s",
        (0.3, 0.2, 0.1),
        150,
        lambda rate_m_s: (replace(ALIGNED, pull_rate_m_s=rate_m_s),),
    ),
    (
        "So many satellites forged",
        (6, 4, 3),
        120,
        lambda count: (replace(DRAG, advantage_db=3, satellites=int(count)),),
    ),
    (
        "Harmless: every satellite reflected at so many dB, with vibration",
        (-14, -10, -8, -6),
        120,
        lambda db: (Multipath(40, math.inf, 32, db, 20), Vibration(20)),
    ),
    (
        "Harmless: switched on under so many dB of cover, then out in the open",
        (3, 6, 12, 20),
        120,
        lambda db: (Obstruction(-10, 70, db), Vibration(50)),
    ),
]


def row(case: Case, model: Model) -> list[str]:
    title, sizes, duration_s, events = case
    alarms, timely = [0] * len(sizes), [0] * len(sizes)
    for (at, size), seed in product(enumerate(sizes), range(SEEDS)):
        scenario = Scenario(duration_s, 5, events=events(size), seed=seed)
        chunks = map(bytes, stream(scenario, seed, Form.TAPS).chunks)
        if alarm := scan_bytes(Path(), chunks, model).alarm:
            alarms[at] += 1
            timely[at] += bool(scenario.attack) and alarm.t_s <= deadline_s(scenario)
    columns = (sizes, alarms, timely if scenario.attack else ())
    return [title, *(", ".join(map(str, column)) for column in columns)]


if __name__ == "__main__":
    print_table(
        ["Scenario", "Size", f"Alarmed, of {SEEDS}", "Before 10 m"],
        (row(case, load_model()) for case in CASES),
    )
