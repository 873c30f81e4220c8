"""Every built-in scenario as I/Q through `replay`: when it alarms, and when its fix is 10 m off."""

import json
import shlex
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from fixguard.observations import LIGHT_M_S, REPORT, ReportHas, join
from fixguard.readers import open_recording
from fixguard_hil.propagation import propagate
from fixguard_hil.scenario import JUMP_DEADLINE_S, MOVED_M, Scenario
from fixguard_hil.scenario_file import BUILT_IN, load_scenario

COMMAND = [sys.executable, "-m", "fixguard_cli"]
DURATION_S = 80
SEEDS = 2


def alarm_s(name: str, seed: int, observations: Path) -> float:
    making = f"simulate {name} --level iq --out - --duration {DURATION_S} --seed {seed}".split()
    replaying = shlex.split(f"replay - --format ci16_le --rate 4e6 --json --out '{observations}'")
    with subprocess.Popen(COMMAND + making, stdout=subprocess.PIPE) as maker:
        done = subprocess.run(COMMAND + replaying, stdin=maker.stdout, stdout=subprocess.PIPE)
    events = json.loads(done.stdout)["events"]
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "replayed.fgo"
        for name in sys.argv[1:] or BUILT_IN:
            scenario, results = load_scenario(name), []
            for seed in range(SEEDS):
                found_s = alarm_s(name, seed, path)
                if attack := scenario.attack:
                    by_s = moved_s(scenario, seed, path, attack.start_s)
                    found_s, by_s = found_s - attack.start_s, by_s - attack.start_s
                    timely = 0 <= found_s <= (by_s + JUMP_DEADLINE_S if attack.jumps else by_s)
                    verdict = "in time" if timely else "MISSED"
                    results.append(f"alarm {found_s:4.1f} s, 10 m {by_s:4.1f} s, {verdict}")
                else:
                    results.append("no alarm" if found_s == np.inf else f"FALSE at {found_s} s")
            print(f"{name:18}", "; ".join(results), flush=True)
