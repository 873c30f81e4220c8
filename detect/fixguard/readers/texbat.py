"""TEXBAT's processed observables: the .mat files of the University of Texas's GRID receiver.

Columns follow its channeldef.txt and navsoldef.txt. Only channel.mat is required.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixguard.errors import FixguardError, require
from fixguard.observations import (
    L1_WAVELENGTH_M,
    LIGHT_M_S,
    LOCK_HELD_MS,
    REPORT,
    SIGNAL,
    WEEK_S,
    Band,
    Batch,
    FixType,
    Records,
    ReportHas,
    SignalHas,
    Stamp,
    System,
    group_epochs,
    join,
    put,
    put_solution,
)
from fixguard.readers.recording import Recording

Table = NDArray[np.float64]

CHANNELS = "channel.mat"
NO_WEEK = 9999
MAX_FILE_BYTES = 256 << 20  # A MATLAB matrix is read whole; TEXBAT's are 4 MB.
BATCH_REPORTS = 4096
L2_WAVELENGTH_M = LIGHT_M_S / 1_227_600_000
SIGNAL_TYPES = {
    0: (System.GPS, Band.L1),
    1: (System.GPS, Band.L2),
    2: (System.GPS, Band.L2),
    3: (System.GPS, Band.L2),
    13: (System.SBAS, Band.L1),
    15: (System.GALILEO, Band.L1),
    16: (System.GALILEO, Band.L1),
    17: (System.GALILEO, Band.L1),
}


def _load(path: Path) -> dict[str, Any]:
    io = require("scipy.io", "hil", "Reading TEXBAT observables")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FixguardError(f"{path.name} is larger than {MAX_FILE_BYTES >> 20} MiB")
    try:
        with warnings.catch_warnings(action="ignore"):
            variables: dict[str, Any] = io.loadmat(path)
    except Exception as error:  # scipy raises half a dozen kinds for a damaged file.
        raise FixguardError(f"{path.name} is not a readable MATLAB file: {error}") from error
    return variables


def _table(path: Path, columns: int) -> Table:
    """The file's matrix, one row per column of its definition."""
    table = _load(path).get(path.stem)
    if table is None or table.dtype != np.float64 or table.ndim != 2 or len(table) < columns:
        raise FixguardError(f"{path.name} has no '{path.stem}' matrix of {columns} rows")
    finite: Table = table[:, (np.abs(table) < 1e12).all(axis=0)]
    return finite


def _signals(channel: Table) -> Records:
    _, _, _, _, _, doppler_hz, cycles, range_m, cn0_dbhz, valid, _, _, kind, number = channel
    signals = np.zeros(channel.shape[1], SIGNAL)
    for code, (system, band) in SIGNAL_TYPES.items():
        signals["system"][kind == code] = system
        signals["band"][kind == code] = band
    put(signals, "satellite", 0, number, True)
    wavelength_mm = np.where(signals["band"] == Band.L2, L2_WAVELENGTH_M, L1_WAVELENGTH_M) * 1000
    put(signals, "cn0_dbhz_q8", SignalHas.CN0, cn0_dbhz * 256, cn0_dbhz > 0)
    put(signals, "range_mm", SignalHas.RANGE, range_m * 1000, valid > 0)
    put(signals, "carrier_mm", SignalHas.CARRIER, cycles * wavelength_mm, valid > 0)
    put(signals, "range_rate_mm_s", SignalHas.RANGE_RATE, -doppler_hz * wavelength_mm, True)
    # Its "phase anomaly" flags a few cycles at most, which is far below the code's noise.
    signals["lock_ms"] = LOCK_HELD_MS
    return signals


def _placed(t_s: Table) -> Records:
    reports = np.zeros(len(t_s), REPORT)
    reports["stamp"] = Stamp.PLACED
    reports["t_us"] = np.rint(t_s * 1e6)
    return reports


def _solutions(navsol: Table, t_s: Table) -> Records:
    reports = _placed(t_s)
    fixed = (navsol[11] > 0) & (np.abs(navsol[3:11]) < 2e7).all(axis=0)
    types = np.where(fixed, FixType.THREE_D, FixType.NONE)
    put(reports, "fix_type", ReportHas.FIX_TYPE, types, True)
    put_solution(reports, ReportHas.ECEF, navsol[3:6].T * 100, navsol[7:10].T * 1000, fixed)
    put(reports, "clock_bias_ns", ReportHas.CLOCK, navsol[6] / LIGHT_M_S * 1e9, fixed)
    put(reports, "clock_drift_ns_s", 0, navsol[10] / LIGHT_M_S * 1e9, fixed)
    return reports


def _power(path: Path) -> Records:
    variables = _load(path)
    t_s, power_db = (np.ravel(variables.get(name, [])) for name in ("t", "power"))
    if not len(t_s) == len(power_db) > 0 or not t_s.dtype == power_db.dtype == np.float64:
        raise FixguardError(f"{path.name} has no matching 't' and 'power' vectors")
    usable = (t_s >= 0) & (t_s < 1e9)
    reports = _placed(t_s[usable])
    put(reports, "power_db_q8", ReportHas.POWER, power_db[usable] * 256, True)
    return reports


class Observables(Recording):
    def __init__(self, folder: Path) -> None:
        super().__init__("grid")
        self._folder = folder

    def __iter__(self) -> Iterator[Batch]:
        channel = _table(self._folder / CHANNELS, 14)[:14]
        raw_s = channel[0] * WEEK_S + channel[1]
        keep = np.isin(channel[12], list(SIGNAL_TYPES)) & (raw_s >= 0) & (raw_s < 1e10)
        channel, raw_s = channel[:, keep], raw_s[keep]
        epochs = group_epochs(np.rint(raw_s * 1e6).astype(np.int64), _signals(channel))
        epochs.reports["listed_systems"] = 0xFF
        parts = [epochs.reports]

        # Solutions are stamped in "offset receiver time", which the receiver steers now and then.
        timed = channel[2] != NO_WEEK
        offset_s = (channel[2] * WEEK_S + channel[3] + channel[4])[timed]
        steered = np.abs(np.diff(offset_s - raw_s[timed], prepend=np.nan)) > 1e-6
        resets = _placed(raw_s[timed][steered])
        resets["present"] = ReportHas.CLOCK_RESET
        parts.insert(0, resets)
        if timed.any() and (path := self._folder / "navsol.mat").is_file():
            navsol = _table(path, 12)
            t_s = np.interp(navsol[0] * WEEK_S + navsol[1] + navsol[2], offset_s, raw_s[timed])
            parts.append(_solutions(navsol, t_s))
        # The narrowest band is the C/A code's main lobe, where a spoofer's power shows most.
        parts += [_power(path) for path in sorted(self._folder.glob("*power*MHz.mat"))[:1]]

        reports = join(parts, REPORT)
        reports = reports.take(np.argsort(reports["t_us"], kind="stable"))
        for start in range(0, len(reports), BATCH_REPORTS):
            self.progress = start / len(reports)
            yield Batch(reports[start : start + BATCH_REPORTS], epochs.signals)
