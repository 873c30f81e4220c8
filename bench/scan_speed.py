"""`fixguard scan` beside libraries that merely parse the file, and its memory on a longer one.

With no arguments it uses a simulated log, and recorded ones from $FIXGUARD_CORPUS if that is there.
"""

import gzip
import lzma
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pymavlink import mavutil
from pysbf2 import SBFReader
from pyubx2 import UBXReader

from corpus import CORPUS
from fixguard.model_file import load_model
from fixguard.scan import scan

ROOT = Path(__file__).resolve().parent.parent
RECORDED = [
    "receiver/jammertest-vaara/ublox_2024-09-12T101914.ubx.xz",
    "receiver/gpsd/ublox-zed-f9p_hpg1.11.log",
    "receiver/antispooflib/COM3___9600_240828_032120.ubx",
    "receiver/rome-phone-nmea/true_11am_10min.txt",
    "receiver/sbfparser/log_0000.sbf",
    "flight/dronekit/flight.tlog",
    "sitl/px4_clean.tlog.xz",
    "flight/dronekit/log171.bin",
    "flight/olivieri/2021-12-08_15-42-00.bin",
]
SIMULATE = (
    "from flights import Flight; import sys; sys.stdout.buffer.write(Flight(5).cruise(600).data)"
)
UNPACK: dict[str, Callable[[bytes], bytes]] = {".gz": gzip.decompress, ".xz": lzma.decompress}


def best_cpu_s(job: Callable[[], object], runs: int) -> float:
    times_s = []
    for _ in range(runs):
        start_s = time.process_time()
        job()
        times_s.append(time.process_time() - start_s)
    return min(times_s)


def parse_with_peer(path: Path) -> str:
    """Returns the peer's name."""
    if path.suffix in (".tlog", ".bin"):
        log = mavutil.mavlink_connection(str(path))
        while log.recv_msg():
            pass
        return "pymavlink"
    with path.open("rb") as stream:
        for _ in (SBFReader if path.suffix == ".sbf" else UBXReader)(stream, quitonerror=0):
            pass
    return "pysbf2" if path.suffix == ".sbf" else "pyubx2"


def command_cost(path: Path) -> tuple[float, float]:
    """Wall seconds and peak megabytes of the whole command."""
    # The kernel's rusage would count the memory of this process too, from before the exec.
    script = (
        "import sys; from fixguard_cli.main import main; main(['scan', '--json', sys.argv[1]]);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    start_s = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", script, path])
    return time.perf_counter() - start_s, int(output.split()[-1]) / 1024


def compare(name: str, content: bytes, scratch: Path) -> None:
    path, longer = scratch / name.removesuffix(".xz").removesuffix(".gz"), scratch / "longer"
    path.write_bytes(content)
    longer.write_bytes(content * 10)
    model = load_model()
    ours_s = best_cpu_s(lambda: scan(path, model), 5)
    peers: list[str] = []
    peer_s = best_cpu_s(lambda: peers.append(parse_with_peer(path)), 1 if len(content) > 4e6 else 2)
    (wall_s, peak_mb), (_, longer_mb) = command_cost(path), command_cost(longer)
    print(
        f"{name}, {len(content) / 1e6:.1f} MB: {ours_s:.3f} s against {peers[0]}'s {peer_s:.2f} s,"
        f" {peer_s / ours_s:.1f} times as fast; whole command {wall_s:.2f} s and {peak_mb:.0f} MB,"
        f" {longer_mb:.0f} MB at ten times the size"
    )


if __name__ == "__main__":
    paths = list(map(Path, sys.argv[1:])) or [CORPUS / n for n in RECORDED if CORPUS.is_dir()]
    with tempfile.TemporaryDirectory() as folder:
        if len(sys.argv) == 1:
            simulated = subprocess.check_output(
                [sys.executable, "-c", SIMULATE], cwd=ROOT / "tests"
            )
            compare("simulated RAWX at 5 Hz", simulated, Path(folder))
        for path in paths:
            compare(path.name, UNPACK.get(path.suffix, bytes)(path.read_bytes()), Path(folder))
