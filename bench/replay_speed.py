"""`fixguard replay` beside GNSS-SDR on the same files, and its memory on a ten times longer stream.

With no arguments it simulates the files. Otherwise: FILE RATE_HZ, for `ci16_le` samples.
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fixguard_hil.receiver import gnss_sdr
from fixguard_hil.receiver.capture import open_capture

CHANNELS = 8
SIMULATED = [(4e6, 10), (4e6, 60), (25e6, 10), (25e6, 30)]  # Sample rate, and seconds.
# The kernel's rusage would count the memory of this process too, from before the exec.
REPLAY = (
    "import sys; from fixguard_cli.main import main; status = main(sys.argv[1:]);"
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); sys.exit(status)"
)


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def simulate(rate_hz: float, duration_s: float, out: Path | str) -> list[str]:
    words = f"simulate clean-static --level iq --rate {rate_hz} --duration {duration_s} --out"
    return [sys.executable, "-m", "fixguard_cli", *words.split(), str(out)]


def replay(
    path: Path | str, rate_hz: float, stdin: int | None = None
) -> tuple[float, float, float]:
    """CPU seconds, wall seconds and peak megabytes of the whole command."""
    words = f"replay --json --channels {CHANNELS} --rate {rate_hz}".split()
    cpu_s, wall_s = children_cpu_s(), time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", REPLAY, *words, path], stdin=stdin)
    return children_cpu_s() - cpu_s, time.perf_counter() - wall_s, int(output.split()[-1]) / 1024


def compare(path: Path, rate_hz: float) -> None:
    capture = open_capture(path, "ci16_le", rate_hz, inverted=False)
    cpu_s, wall_s, peak_mb = min(replay(path, rate_hz) for _ in range(3))
    line = (
        f"{capture.duration_s:.0f} s at {rate_hz / 1e6:g} Msps: {cpu_s:.2f} s of CPU,"
        f" {wall_s:.2f} s in all, {peak_mb:.0f} MB"
    )
    if shutil.which(gnss_sdr.PROGRAM):
        with tempfile.TemporaryDirectory() as folder:
            start_s = children_cpu_s()
            # Its usual search, which is a third as wide as ours.
            run = gnss_sdr.run(capture, Path(folder), CHANNELS, doppler_hz=5000)
            peer_s = children_cpu_s() - start_s
        line += (
            f"; GNSS-SDR {peer_s:.1f} s for {len(run.satellites)} satellites,"
            f" {peer_s / cpu_s:.1f} times as much"
        )
    print(line, flush=True)


def stream_longer(rate_hz: float, duration_s: float) -> None:
    with subprocess.Popen(simulate(rate_hz, duration_s, "-"), stdout=subprocess.PIPE) as source:
        assert source.stdout
        cpu_s, _, peak_mb = replay("-", rate_hz, source.stdout.fileno())
    print(
        f"{duration_s} s at {rate_hz / 1e6:g} Msps, piped: {cpu_s:.1f} s of CPU, {peak_mb:.0f} MB"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        compare(Path(sys.argv[1]), float(sys.argv[2]))
    else:
        for rate_hz, duration_s in SIMULATED:
            with tempfile.TemporaryDirectory() as scratch:
                subprocess.run(
                    simulate(rate_hz, duration_s, Path(scratch) / "clean"),
                    check=True,
                    capture_output=True,
                )
                compare(Path(scratch) / "clean.sigmf-data", rate_hz)
        stream_longer(4e6, 600)
