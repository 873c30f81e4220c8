"""`fixguard scan` beside libraries that merely parse the file, and its memory on a longer one."""

import lzma
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pymavlink import mavutil
from pysbf2 import SBFReader
from pyubx2 import UBXReader
from pyulog import ULog

from fixguard.model_file import load_model
from fixguard.scan import scan
from harness import CORPUS, cpu_s, fixguard, from_tests, need_corpus, print_table

RECORDED = {
    "RAWX and NMEA": "receiver/jammertest-vaara/ublox_2024-09-12T101914.ubx.xz",
    "NMEA": "receiver/rome-phone-nmea/true_11am_10min.txt",
    "SBF": "receiver/sbfparser/log_0000.sbf",
    "tlog": "flight/dronekit/flight.tlog",
    "DataFlash": "flight/dronekit/log171.bin",
    "ULog": "flight/flugdrohne/1x_wo_Last_5m.ulg",
}


def parse_with_peer(path: Path) -> str:
    """Returns the peer's name."""
    if path.suffix in (".tlog", ".bin"):
        log = mavutil.mavlink_connection(str(path))
        while log.recv_msg():
            pass
        return "pymavlink"
    if path.suffix == ".ulg":
        ULog(str(path))
        return "pyulog"
    with path.open("rb") as stream:
        for _ in (SBFReader if path.suffix == ".sbf" else UBXReader)(stream, quitonerror=0):
            pass
    return "pysbf2" if path.suffix == ".sbf" else "pyubx2"


def compare(title: str, name: str, content: bytes, scratch: Path) -> list[str]:
    path, longer = scratch / name.removesuffix(".xz"), scratch / "longer"
    path.write_bytes(content)
    longer.write_bytes(content * 10)
    model = load_model()
    ours_s = min(cpu_s(lambda: scan(path, model)) for _ in range(5))
    peers: list[str] = []
    runs = 1 if len(content) > 4e6 else 2
    peer_s = min(cpu_s(lambda: peers.append(parse_with_peer(path))) for _ in range(runs))
    commands = (fixguard("scan --json", each, statuses=(0, 1)) for each in (path, longer))
    return [
        f"{title}, {len(content) / 1e6:.1f} MB",
        f"{ours_s:.3f}",
        f"{peers[0]}, {peer_s:.2f}",
        f"{peer_s / ours_s:.1f}",
        "; ".join(f"{done.peak_mb:.0f}" for done in commands),
    ]


def rows(scratch: Path) -> Iterator[list[str]]:
    simulated = from_tests("flights").Flight(5).cruise(600).data
    yield compare("RAWX at 5 Hz, simulated", "simulated.ubx", simulated, scratch)
    for title, name in RECORDED.items():
        path = CORPUS / name
        content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        yield compare(f"{title}, recorded", path.name, content, scratch)


if __name__ == "__main__":
    need_corpus()
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            ["File", "`scan` (s)", "Library (s)", "Ratio", "Peak (MB); for ten times the file"],
            rows(Path(folder)),
        )
