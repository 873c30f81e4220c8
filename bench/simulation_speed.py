"""`fixguard simulate` at each level; for I/Q, beside gps-sdr-sim on the same sky.

The peer runs if FIXGUARD_GPS_SDR_SIM names its program and the corpus has its ephemerides.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from corpus import CORPUS

EPHEMERIS = CORPUS.resolve() / "iq" / "nav" / "brdc0010.22n"
SAMPLES = [(4_000_000, 6), (4_000_000, 60), (25_000_000, 10)]  # Rate, and seconds.
TRACKED = ["--level correlator", "--level correlator --receiver gnss-sdr", "--level ubx"]


def cost(command: list[str]) -> tuple[float, float, float]:
    """The best of three runs: CPU seconds, wall seconds and peak megabytes."""
    runs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            began_s = time.perf_counter()
            quiet = subprocess.DEVNULL
            process = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
            wall_s = time.perf_counter() - began_s
            runs.append((usage.ru_utime + usage.ru_stime, wall_s, usage.ru_maxrss / 1024))
    return min(runs)


def ours(scenario: str, options: str) -> tuple[float, float, float]:
    command = [sys.executable, "-m", "fixguard_cli", "simulate", scenario, "--out", "out"]
    return cost(command + options.split())


def samples(scenario: Path, peer: str | None) -> None:
    for rate_hz, duration_s in SAMPLES:
        options = f"--level iq --rate {rate_hz} --duration {duration_s}"
        cpu_s, wall_s, peak_mb = ours(str(scenario), options)
        line = (
            f"I/Q, {duration_s} s at {rate_hz / 1e6:g} Msps: {cpu_s:.2f} s of CPU,"
            f" {wall_s:.2f} s in all, {peak_mb:.0f} MB"
        )
        if peer:
            words = f"-l 47.397742,8.545594,500 -t 2022/01/01,12:00:00 -s {rate_hz} -d {duration_s}"
            peer_s, peer_wall_s, _ = cost([peer, "-e", str(EPHEMERIS), *words.split()])
            line += (
                f"; gps-sdr-sim, with no noise, {peer_s:.2f} and {peer_wall_s:.2f} s:"
                f" {peer_s / cpu_s:.1f} and {peer_wall_s / wall_s:.1f} times as long"
            )
        print(line, flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sky = Path(scratch) / "sky.toml"
        real = f"ephemeris = '{EPHEMERIS}'\nstart = 2022-01-01T12:00:00\n"
        sky.write_text(real if EPHEMERIS.exists() else "")
        samples(sky, os.environ.get("FIXGUARD_GPS_SDR_SIM") if EPHEMERIS.exists() else None)
    for level in TRACKED:
        for seconds in (360, 3600):
            spent_s, _, memory_mb = ours("drag-off", f"{level} --duration {seconds}")
            print(
                f"{level}, {seconds} s: {seconds / spent_s:.0f} times real time, {memory_mb:.0f} MB"
            )
