"""`fixguard replay` beside GNSS-SDR on the same files, and its memory on a far longer stream."""

import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from fixguard_hil.gps.earth import to_ecef
from fixguard_hil.receiver import gnss_sdr
from fixguard_hil.receiver.capture import open_capture
from fixguard_hil.scenario_file import load_scenario
from harness import FIXGUARD, Run, fixguard, need, print_table, print_text, run

SCENARIO = "clean-static"
FILES = [(4e6, 10), (4e6, 60), (25e6, 10), (25e6, 30)]  # Sample rate, and seconds.
PIPED = (4e6, 600)
CHANNELS = 8
REPLAY = f"replay --json --channels {CHANNELS}"


def simulate(rate_hz: float, duration_s: float) -> str:
    return f"simulate {SCENARIO} --level iq --rate {rate_hz} --duration {duration_s} --out"


def error_m(fix: Sequence[float] | None) -> str:
    if not fix:
        return "No fix"
    site = load_scenario(SCENARIO)
    found_m, true_m = (
        np.array(to_ecef(math.radians(latitude), math.radians(longitude), height_m))
        for latitude, longitude, height_m in (
            fix,
            (site.latitude_deg, site.longitude_deg, site.height_m),
        )
    )
    return f"{np.linalg.norm(found_m - true_m):.1f}"


def own_error_m(done: Run) -> str:
    fix = done.json[0]["fix"]
    return error_m(fix and [*fix.values()])


def by_gnss_sdr(path: Path) -> tuple[float, str]:
    """Its CPU time, with none of ours, and the error of its last fix."""
    capture = open_capture(path, inverted=False)
    with tempfile.TemporaryDirectory() as folder:
        start_s = sum(os.times()[2:4])
        # Its usual search, which is a third as wide as ours.
        fixes = gnss_sdr.run(capture, Path(folder), CHANNELS, doppler_hz=5000).fixes
        return sum(os.times()[2:4]) - start_s, error_m(fixes[-1] if fixes else None)


def rows(scratch: Path) -> Iterator[list[str]]:
    path = scratch / "clean.sigmf-data"
    for rate_hz, duration_s in FILES:
        fixguard(simulate(rate_hz, duration_s), path.with_suffix(""))
        ours = min(fixguard(REPLAY, path) for _ in range(3))
        peer_s, peer_error_m = by_gnss_sdr(path)
        yield [
            f"{duration_s} s at {rate_hz / 1e6:g} Msps",
            f"{ours.cpu_s:.2f}",
            f"{peer_s:.1f}",
            f"{peer_s / ours.cpu_s:.1f}",
            f"{ours.peak_mb:.0f}",
            f"{own_error_m(ours)}; {peer_error_m}",
        ]
    rate_hz, duration_s = PIPED
    making = [*FIXGUARD, *simulate(rate_hz, duration_s).split(), "-"]
    with subprocess.Popen(making, stdout=subprocess.PIPE) as source:
        ours = fixguard(f"{REPLAY} --rate {rate_hz} -", stdin=source.stdout)
    title = f"{duration_s} s at {rate_hz / 1e6:g} Msps, piped"
    yield [title, f"{ours.cpu_s:.1f}", "", "", f"{ours.peak_mb:.0f}", own_error_m(ours)]


def main(scratch: Path) -> None:
    need(shutil.which(gnss_sdr.PROGRAM), gnss_sdr.PROGRAM)
    peer = f"GNSS-SDR {run([gnss_sdr.PROGRAM, '--version']).output.split()[2]} (s)"
    print_table(
        ["File", "`replay` (s)", peer, "Ratio", "Peak (MB)", "Each one's last fix is off by (m)"],
        rows(scratch),
    )
    fixguard(simulate(4e6, 0.5), scratch / "short")
    new = {"NUMBA_CACHE_DIR": str(scratch / "numba")}
    first, second = (fixguard(REPLAY, scratch / "short.sigmf-data", env=new) for _ in range(2))
    print_text(
        f"Half a second of samples takes {second.cpu_s:.1f} s, nearly all of it start-up. The first"
        f" run after installing spends {first.cpu_s - second.cpu_s:.0f} s more on compiling."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
