"""The wheel, outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import zipfile

from conftest import ROOT
from flights import Flight


def test_wheel_scans_and_ships_the_firmware(tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert (tmp_path / "site/fixguard/firmware/core/fg_verdict.c").is_file()

    flight = Flight().cruise(30)
    flight.north_m += 100
    (tmp_path / "jump.ubx").write_bytes(flight.cruise(5).data)
    # Without `site`, the editable install is out of reach, but its dependencies are not.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("platlib")])
    done = subprocess.run(
        [sys.executable, "-S", "-m", "fixguard_cli", "scan", "jump.ubx"],
        cwd=tmp_path,
        env={"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert "SPOOFED from 30.0 s" in done.stdout, done.stderr
