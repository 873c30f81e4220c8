"""CPU time of `fixguard hil`, all its processes included, against the time that it plays.

Given autopilots, such as `copter px4`, it times the loop through their simulators instead.
"""

import sys
import tempfile
from pathlib import Path

from harness import fixguard, print_table

CASES = [
    ("Correlators", "", (100, 1000)),
    ("UBX", "level = 'ubx'", (100, 1000)),
    ("I/Q at 4 Msps, simulation included", "level = 'iq'", (20, 200)),
    ("I/Q at 25 Msps, simulation included", "level = 'iq'\nrate_hz = 25e6", (20,)),
]


def measure(title: str, settings: str, duration_s: int) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder) / "suite.toml"
        case = f"scenario = 'clean-static'\nduration_s = {duration_s}\n{settings}"
        suite.write_text(f"[[case]]\n{case}")
        done = fixguard("hil --json", suite)
    played_s = done.json[0]["duration_s"]
    return [title, f"{played_s:,.0f}", *done.cells, f"{played_s / done.cpu_s:.1f}"]


if __name__ == "__main__":
    measure("Compiling the simulator and the receiver", "level = 'iq'", 20)
    cases = [(name, f"autopilot = '{name}'", (200,)) for name in sys.argv[1:]] or CASES
    print_table(
        ["Case", "Played (s)", "Wall (s)", "CPU (s)", "Peak (MB)", "Times real time"],
        (
            measure(title, settings, s)
            for title, settings, durations_s in cases
            for s in durations_s
        ),
    )
