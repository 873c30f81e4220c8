"""What the detector saw and measured, kept for a report. Times are those of its verdicts."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixguard._core import ffi, lib
from fixguard.motion.samples import Armed, Fix, Mode, Sample, Text
from fixguard.observations import Band, Batch, ReportHas, SignalHas

Floats = NDArray[np.float64]

FIX_STEP_S = 0.19
MAX_TEXTS = 10_000
# The columns of `signals`: a second and a satellite, then sums, each with its count after it.
SECOND, SATELLITE, CN0, CN0_COUNT, EARLY, PROMPT, LATE, PEAK_COUNT = range(8)


class Trace:
    """Grows by about 3 kB for each second of a full sky."""

    def __init__(self) -> None:
        self.windows_s = array("d")
        self.features = bytearray()
        self.findings = bytearray()
        # By check: pairs of a time and the model's score, or a motion check's share of its limit.
        self.measures: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self.signals: list[Floats] = []
        self.directions: list[Floats] = []  # Time, satellite, elevation and azimuth in degrees.
        self.receiver_fixes: list[Floats] = []  # Time, and latitude and longitude in degrees.
        self.autopilot_fixes = array("d")  # The same, in a row.
        self.modes: list[Mode] = []
        self.armings: list[Armed] = []
        self.texts: list[Text] = []

    def add_window(self, features: Any, evidence: Any, score: int | None) -> None:
        self.windows_s.append(evidence.t_us / 1e6)
        self.features += ffi.buffer(features.values)[:]
        self.findings += ffi.buffer(evidence.findings)[:]
        if score is not None:
            self.add_measure("model", evidence.t_us, score)

    def add_measure(self, check: str, t_us: int, value: float) -> None:
        self.measures[check].extend((t_us / 1e6, value))

    def add_motion(self, samples: Iterable[Sample], offset_us: int) -> None:
        fixes = self.autopilot_fixes
        for sample in samples:
            t_s = sample.t_s + offset_us / 1e6
            match sample:
                case Fix(receiver=0) if sample.fix_type >= lib.FG_FIX_3D:
                    if not fixes or t_s - fixes[-3] > FIX_STEP_S:
                        fixes.extend((t_s, sample.latitude_deg, sample.longitude_deg))
                case Mode() if not self.modes or self.modes[-1][1:] != sample[1:]:
                    self.modes.append(sample._replace(t_s=t_s))
                case Armed(_, armed) if not self.armings or self.armings[-1].armed != armed:
                    self.armings.append(Armed(t_s, armed))
                case Text(_, text) if len(self.texts) < MAX_TEXTS:
                    self.texts.append(Text(t_s, text))

    def add_receiver(self, batch: Batch, offset_us: int) -> None:
        reports = batch.reports
        t_s = (reports["t_us"] + offset_us) / 1e6
        placed = np.flatnonzero(reports["present"] & (ReportHas.GEODETIC | ReportHas.ECEF))
        placed = placed[np.unique(t_s[placed] // FIX_STEP_S, return_index=True)[1]]
        if len(placed):
            self.receiver_fixes.append(np.column_stack([t_s[placed], _degrees(reports[placed])]))
        counts = reports["signal_count"].astype(np.int64)
        if not counts.any():
            return
        starts = np.repeat(reports["first_signal"] - (np.cumsum(counts) - counts), counts)
        signals = batch.signals[starts + np.arange(counts.sum())]
        primary = signals["band"] == Band.L1
        signals, seconds = signals[primary], np.repeat(t_s, counts)[primary].astype(np.int64)
        satellites = signals["system"].astype(np.int64) << 8 | signals["satellite"]
        keys, first, row = np.unique(seconds << 16 | satellites, True, True)
        heard, peaked, located = (
            signals["present"] & bit != 0
            for bit in (SignalHas.CN0, SignalHas.CORRELATORS, SignalHas.ELEVATION)
        )
        parts = [heard * (signals["cn0_dbhz_q8"] / 256), heard]
        parts += [*(peaked * signals[name] for name in ("early", "prompt", "late")), peaked]
        sums = [np.bincount(row, part, len(keys)) for part in parts]
        self.signals.append(np.column_stack([seconds[first], satellites[first], *sums]))
        # A satellite moves half a degree a minute.
        each = np.unique((seconds // 30 << 16 | satellites)[located], return_index=True)[1]
        columns = [seconds, satellites, signals["elevation_deg"], signals["azimuth_q8"] * 1.40625]
        self.directions.append(np.column_stack(columns)[located][each])


def _degrees(reports: NDArray[np.void]) -> Floats:
    x, y, z = reports["position"].T.astype(np.float64)
    # Exact on the ellipsoid, and a few metres out at the height of a flight.
    from_ecef = np.degrees([np.arctan2(z, np.hypot(x, y) * 0.99330562), np.arctan2(y, x)])
    degrees: Floats = np.where(reports["present"] & ReportHas.ECEF, from_ecef, [x / 1e7, y / 1e7]).T
    return degrees
