"""`fixguard simulate` at each level; for I/Q, beside gps-sdr-sim on the same sky.

The peer runs if FIXGUARD_GPS_SDR_SIM names its program and the corpus has its ephemerides.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import CORPUS, FIXGUARD, Run, print_table, run

EPHEMERIS = CORPUS / "iq" / "nav" / "brdc0010.22n"
SAMPLES = [(4_000_000, 6), (4_000_000, 60), (25_000_000, 10)]  # Rate, and seconds.
TRACKED = {
    "Taps": "--level correlator",
    "GNSS-SDR's dumps": "--level correlator --receiver gnss-sdr",
    "UBX": "--level ubx",
}
RUNS = 2


def best(command: list[str]) -> Run:
    runs = []
    for _ in range(RUNS):  # Each in a new folder, since replacing a large file takes time.
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            runs.append(run(command))
    return min(runs)


def row(title: str, duration_s: int, words: list[str], peer: list[str] | None = None) -> list[str]:
    ours = best([*FIXGUARD, "simulate", *words, "--duration", str(duration_s), "--out", "out"])
    beside = "Not run" if "iq" in words else ""
    if peer:
        peer_s = best(peer).cpu_s
        beside = f"{peer_s:.2f}, which is {peer_s / ours.cpu_s:.1f} times as much"
    speed = f"{duration_s / ours.cpu_s:,.1f}"
    return [f"{title}, {duration_s:,} s", f"{ours.cpu_s:.2f}", speed, f"{ours.peak_mb:.0f}", beside]


def rows(sky: Path) -> Iterator[list[str]]:
    real = f"ephemeris = '{EPHEMERIS}'\nstart = 2022-01-01T12:00:00\n"
    sky.write_text(real if EPHEMERIS.exists() else "")
    program = os.environ.get("FIXGUARD_GPS_SDR_SIM") if EPHEMERIS.exists() else None
    for rate_hz, duration_s in SAMPLES:
        theirs = f"-l 47.397742,8.545594,500 -t 2022/01/01,12:00:00 -s {rate_hz} -d {duration_s}"
        yield row(
            f"I/Q at {rate_hz / 1e6:g} Msps",
            duration_s,
            [str(sky), "--level", "iq", "--rate", str(rate_hz)],
            [program, "-e", str(EPHEMERIS), *theirs.split()] if program else None,
        )
    for title, options in TRACKED.items():
        for duration_s in (360, 3600):
            yield row(title, duration_s, ["drag-off", *options.split()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            ["Output", "CPU (s)", "Times real time", "Peak (MB)", "gps-sdr-sim (s)"],
            rows(Path(scratch, "sky.toml")),
        )
