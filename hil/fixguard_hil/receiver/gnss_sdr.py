"""Running the real GNSS-SDR on a capture."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fixguard.errors import FixguardError
from fixguard_hil.receiver.capture import Capture, Sampling
from fixguard_hil.receiver.front_end import FrontEnd

PROGRAM = "gnss-sdr"
# What it reads as it is: its item type, and the adapter that makes that complex.
NATIVE = {
    "ci16_le": ("ishort", "Ishort_To_Complex"),
    "ci8": ("ibyte", "Ibyte_To_Complex"),
    "cf32_le": ("gr_complex", "Pass_Through"),
}
SETTINGS = {
    "SignalSource.implementation": "File_Signal_Source",
    "SignalSource.filename": "samples",
    "SignalConditioner.implementation": "Signal_Conditioner",
    "InputFilter.implementation": "Pass_Through",
    "Resampler.implementation": "Pass_Through",
    "Acquisition_1C.implementation": "GPS_L1_CA_PCPS_Acquisition",
    "Acquisition_1C.pfa": 0.001,
    "Acquisition_1C.max_dwells": 4,
    "Acquisition_1C.doppler_step": 250,
    "Acquisition_1C.blocking": "true",
    "Tracking_1C.implementation": "GPS_L1_CA_DLL_PLL_Tracking",
    "Tracking_1C.pll_bw_hz": 35,
    "Tracking_1C.dll_bw_hz": 1,
    "Tracking_1C.early_late_space_chips": 0.5,
    "Tracking_1C.enable_fll_pull_in": "true",
    "Tracking_1C.fll_bw_hz": 10,
    "Tracking_1C.pull_in_time_s": 2,
    "Tracking_1C.dump": "true",
    "Tracking_1C.dump_mat": "false",
    "Tracking_1C.dump_filename": "dumps/channel",
    "TelemetryDecoder_1C.implementation": "GPS_L1_CA_Telemetry_Decoder",
    "Observables.implementation": "Hybrid_Observables",
    "PVT.implementation": "RTKLIB_PVT",
    "PVT.positioning_mode": "Single",
    "PVT.iono_model": "Broadcast",
    "PVT.trop_model": "Saastamoinen",
    "PVT.elevation_mask": 5,
    "PVT.output_rate_ms": 100,
    "PVT.display_rate_ms": 100,
    "PVT.output_enabled": "false",
    "PVT.flag_rtcm_server": "false",
}
POSITION = re.compile(r"Lat = (\S+) \[deg\], Long = (\S+) \[deg\], Height = (\S+) \[m\]")


@dataclass(frozen=True)
class Run:
    dumps: Path  # A folder that `fixguard.scan` reads.
    fixes: list[tuple[float, ...]]  # Latitude and longitude in degrees, and height in metres.


def _plain(capture: Capture, path: Path) -> Sampling:
    """Puts the samples at `path` in a form that GNSS-SDR reads: by a link, if they are in one."""
    source, sampling = capture.source, capture.sampling
    if (
        isinstance(source, Path)
        and capture.size_bytes == source.stat().st_size
        and sampling.format in NATIVE
        and not sampling.if_hz
    ):
        path.symlink_to(source.resolve())
        return sampling
    front_end = FrontEnd(capture)
    samples = (capture.size_bytes or 0) / sampling.dtype.itemsize / sampling.parts
    needed_bytes = 8 * samples * front_end.grid_hz / sampling.rate_hz
    if needed_bytes > shutil.disk_usage(path.parent).free:
        raise FixguardError(
            f"converting it for GNSS-SDR takes {needed_bytes / 1e9:.1f} GB, more than is free"
            f" in {path.parent.parent}: name another folder in TMPDIR"
        )
    with path.open("wb") as out:
        for block in front_end:
            points = np.arange(round((block.end_s - block.start_s) * block.grid_hz) + 1)
            out.write(block.between(block.start_s + (points - 0.25) / block.grid_hz).tobytes())
    return Sampling("cf32_le", front_end.grid_hz, 0.0, sampling.inverted)


def run(capture: Capture, folder: Path, channels: int = 8, doppler_hz: float = 14_000) -> Run:
    """Works in `folder`, which must be empty."""
    if shutil.which(PROGRAM) is None:
        raise FixguardError(f"{PROGRAM} is not installed, or not on the PATH")
    sampling = _plain(capture, folder / "samples")
    item, adapter = NATIVE[sampling.format]
    settings = SETTINGS | {
        "GNSS-SDR.internal_fs_sps": round(sampling.rate_hz),
        "SignalSource.sampling_frequency": round(sampling.rate_hz),
        "SignalSource.item_type": item,
        "DataTypeAdapter.implementation": adapter,
        "InputFilter.inverted_spectrum": str(bool(sampling.inverted)).lower(),
        "Channels_1C.count": channels,
        "Channels.in_acquisition": channels,
        "Acquisition_1C.doppler_max": round(doppler_hz),
    }
    lines = ["[GNSS-SDR]", *(f"{name}={value}" for name, value in settings.items())]
    (folder / "receiver.conf").write_text("\n".join(lines) + "\n")
    (folder / "dumps").mkdir()
    done = subprocess.run(
        [PROGRAM, "--config_file=receiver.conf", "--log_dir=.", "--keyboard=false"],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        last_words = " ".join(done.stdout.strip().splitlines()[-3:])
        raise FixguardError(f"{PROGRAM} ended with status {done.returncode}: {last_words}")
    fixes = [tuple(map(float, found)) for found in POSITION.findall(done.stdout)]
    return Run(folder / "dumps", fixes)
