"""Every built-in scenario as I/Q through `replay`: when it alarms, and when its fix is 10 m off."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from fixguard.observations import LIGHT_M_S, REPORT, ReportHas, join
from fixguard.readers import open_recording
from fixguard_hil.propagation import propagate
from fixguard_hil.scenario import JUMP_DEADLINE_S, MOVED_M, Scenario
from fixguard_hil.scenario_file import BUILT_IN, load_scenario
from harness import FIXGUARD, fixguard, print_table, print_text, progress

DURATION_S = 80
SEEDS = 2


def alarm_s(name: str, seed: int, observations: Path) -> float:
    making = f"simulate {name} --level iq --out - --duration {DURATION_S} --seed {seed}".split()
    replaying = "replay - --format ci16_le --rate 4e6 --json --out"
    with subprocess.Popen(FIXGUARD + making, stdout=subprocess.PIPE) as maker:
        done = fixguard(replaying, observations, stdin=maker.stdout, statuses=(0, 1))
    events = done.json[0]["events"]
    return next((float(e["t_s"]) for e in events if e["state"] == "spoofed"), np.inf)


def moved_s(scenario: Scenario, seed: int, observations: Path, onset_s: float) -> float:
    """The first fix whose position or clock is 10 m from where it was before the onset."""
    reports = join([batch.reports for batch in open_recording(observations)], REPORT)
    fixes = reports[reports["present"] & ReportHas.ECEF != 0]
    t_s = fixes["t_us"] / 1e6
    truth = propagate(replace(scenario, duration_s=DURATION_S), np.random.default_rng(seed))
    steps = np.searchsorted(truth.t_s, t_s - 1e-6)
    error_m = np.column_stack([fixes["position"] / 100, fixes["clock_bias_ns"] * LIGHT_M_S / 1e9])
    error_m -= np.column_stack([truth.track_m[steps] @ truth.sky.axes, truth.clock_m[steps]])
    error_m -= error_m[t_s < onset_s][-50:].mean(axis=0)
    off_m = np.maximum(np.linalg.norm(error_m[:, :3], axis=1), np.abs(error_m[:, 3]))
    return float(t_s[(t_s >= onset_s) & (off_m >= MOVED_M)].min(initial=np.inf))


def seconds(value_s: float, digits: int) -> str:
    return "never" if value_s == np.inf else f"{value_s:.{digits}f}"


def attacked(name: str, path: Path) -> tuple[str, str, str]:
    scenario, alarms, moves = load_scenario(name), [], []
    attack = scenario.attack
    assert attack
    for seed in range(SEEDS):
        found_s = alarm_s(name, seed, path) - attack.start_s
        by_s = moved_s(scenario, seed, path, attack.start_s) - attack.start_s
        timely = 0 <= found_s < np.inf and found_s <= by_s + JUMP_DEADLINE_S * attack.jumps
        alarms.append(seconds(found_s, 0) if timely else f"**{seconds(found_s, 0)}**")
        moves.append(seconds(by_s, 1))
    return f"`{name}`{', a jump' * attack.jumps}", ", ".join(alarms), ", ".join(moves)


def main(path: Path) -> None:
    attacks = [name for name in BUILT_IN if load_scenario(name).attack]
    print_table(
        ["Scenario", "Alarm (s)", "10 m off (s)"], (attacked(name, path) for name in attacks)
    )
    harmless, alarmed = [name for name in BUILT_IN if name not in attacks], []
    for name in harmless:
        progress(name)
        alarmed += [f"`{name}`" for seed in range(SEEDS) if alarm_s(name, seed, path) < np.inf]
    print_text(
        f"False alarms in the {len(harmless)} harmless scenarios: {', '.join(alarmed) or 'none'}."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch) / "replayed.fgo")
