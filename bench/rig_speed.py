"""CPU time of `fixguard hil`, all its processes included, against the time that it plays."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CASES = {
    "UBX": "level = 'ubx'\nduration_s = 1000",
    "Correlators": "duration_s = 1000",
    "I/Q at 4 Msps, simulation included": "level = 'iq'\nduration_s = 60",
    "I/Q at 25 Msps, simulation included": "level = 'iq'\nduration_s = 20\nrate_hz = 25e6",
    "ArduCopter, after 80 s of take-off": "autopilot = 'copter'\nduration_s = 200",
    "PX4, after 80 s of take-off": "autopilot = 'px4'\nduration_s = 200",
}


def measure(case: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder) / "suite.toml"
        suite.write_text(f"[[case]]\nscenario = 'clean-static'\n{case}")
        command = [sys.executable, "-m", "fixguard_cli", "hil", str(suite), "--json"]
        before = os.times()
        result = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
        cpu_s = sum(os.times()[2:4]) - sum(before[2:4])
    if result["status"] != "passed":
        return f"{result['status']}: {result['message']}"
    played_s = result["duration_s"]
    return f"{played_s:.0f} s in {cpu_s:.1f} CPU s, {played_s / cpu_s:.1f} times real time"


def main() -> None:
    measure("level = 'iq'\nduration_s = 25")  # Compiles the simulator and the receiver.
    for name, case in CASES.items():
        print(f"{name}: {measure(case)}", flush=True)


if __name__ == "__main__":
    main()
