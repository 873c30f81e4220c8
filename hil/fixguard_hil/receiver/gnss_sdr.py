"""Running the real GNSS-SDR on a capture."""

import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from fixguard.errors import FixguardError
from fixguard.files import check_room
from fixguard.readers.gnss_sdr import find_record_size, record_dtype
from fixguard_hil.receiver.calibration import CHECKS
from fixguard_hil.receiver.capture import Capture, open_capture
from fixguard_hil.receiver.front_end import FrontEnd
from fixguard_hil.receiver.receiver import Receiver, Satellite

PROGRAM = "gnss-sdr"
HELD_DBHZ, HELD_RECORDS = 34.0, 100  # Its estimate for noise alone is about 28 dB-Hz.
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
    satellites: list[Satellite]
    duration_s: float
    inverted: bool


def _plain(capture: Capture, path: Path) -> Capture:
    """Puts the samples at `path` in a form that GNSS-SDR reads: by a link, if they are in one."""
    source, sampling = capture.source, capture.sampling
    if (
        isinstance(source, Path)
        and capture.size_bytes == source.stat().st_size
        and sampling.format in NATIVE
        and not sampling.if_hz
    ):
        path.symlink_to(source.resolve())
        return replace(capture, source=path)
    front_end = FrontEnd(capture)
    check_room(path, round(8 * (capture.duration_s or 0) * front_end.grid_hz))
    with path.open("wb") as out:
        for block in front_end:
            points = np.arange(round((block.end_s - block.start_s) * block.grid_hz) + 1)
            out.write(block.between(block.start_s + (points - 0.25) / block.grid_hz).tobytes())
    return open_capture(path, "cf32_le", front_end.grid_hz, 0.0, sampling.inverted)


def _is_inverted(capture: Capture, doppler_hz: float) -> bool:
    """GNSS-SDR has to be told, so our own receiver looks at the start."""
    if capture.sampling.inverted is not None:
        return capture.sampling.inverted
    receiver = Receiver(capture, doppler_hz=doppler_hz, jobs=1)
    for _ in islice(receiver, CHECKS[1] + 1):
        pass
    return receiver.oscillator.sense < 0


def _satellites(dumps: Path) -> list[Satellite]:
    """Each as it was last held."""
    last: dict[int, Satellite] = {}
    for path in sorted(dumps.iterdir()):
        with path.open("rb") as stream:
            size = find_record_size(stream.read(1 << 16))
        if size:
            records = np.memmap(path, record_dtype(size), "r", shape=path.stat().st_size // size)
            for prn in np.unique(records["PRN"]).tolist():
                own = records[(records["PRN"] == prn) & (records["CN0_SNV_dB_Hz"] > HELD_DBHZ)]
                if len(own) >= HELD_RECORDS:
                    hz, dbhz = (
                        float(np.median(own[name][-HELD_RECORDS // 4 :]))
                        for name in ("carrier_doppler_hz", "CN0_SNV_dB_Hz")
                    )
                    last[prn] = Satellite(prn, hz, dbhz)
    return sorted(last.values())


def run(capture: Capture, folder: Path, channels: int = 8, doppler_hz: float = 14_000) -> Run:
    """Works in `folder`, which must be empty."""
    if shutil.which(PROGRAM) is None:
        raise FixguardError(f"{PROGRAM} is not installed, or not on the PATH")
    plain = _plain(capture, folder / "samples")
    sampling, inverted = plain.sampling, _is_inverted(plain, doppler_hz)
    item, adapter = NATIVE[sampling.format]
    settings = SETTINGS | {
        "GNSS-SDR.internal_fs_sps": round(sampling.rate_hz),
        "SignalSource.sampling_frequency": round(sampling.rate_hz),
        "SignalSource.item_type": item,
        "DataTypeAdapter.implementation": adapter,
        "InputFilter.inverted_spectrum": str(inverted).lower(),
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
    return Run(
        folder / "dumps", fixes, _satellites(folder / "dumps"), plain.duration_s or 0, inverted
    )
