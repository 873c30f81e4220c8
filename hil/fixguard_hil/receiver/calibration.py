"""Finding the front end's oscillator from the first two seconds of signals."""

from collections.abc import Callable

import numpy as np

from fixguard.observations import L1_WAVELENGTH_M, Records
from fixguard_hil.epochs import Epochs
from fixguard_hil.gps.codes import CYCLES_PER_CHIP
from fixguard_hil.gps.orbits import Floats
from fixguard_hil.receiver.front_end import BLOCK_PERIODS
from fixguard_hil.receiver.oscillator import Drift, Oscillator
from fixguard_hil.receiver.peaks import Peak, lag_chips, lag_sigma_chips

# Blocks after the first signals at which their drift is checked. The detector learns what is left.
CHECKS = (3, 8, 20)


class Calibration:
    def __init__(self, inverted: bool | None) -> None:
        self.oscillator = Oscillator(-1.0 if inverted else 1.0)
        self.blocks: int | None = None  # Since the first signals.
        self._may_mirror = inverted is None
        self._firsts: dict[int, Floats] = {}  # By PRN: time, and cycles of carrier and of code.

    def _revise(self, drifts: list[Drift | None]) -> bool:
        before = self.oscillator
        self.oscillator = before.revised([drift for drift in drifts if drift], self._may_mirror)
        return self.oscillator != before

    def begin(self, glanced: list[Peak], measure: Callable[[list[Peak]], list[Peak]]) -> list[Peak]:
        """Measures the first signals and the oscillator, each by the other."""
        self.blocks = 0
        self._revise([peak.drift for peak in glanced])
        peaks = measure(glanced)
        return measure(glanced) if self._revise([peak.drift for peak in peaks]) else peaks

    def forget(self, prn: int) -> None:
        self._firsts.pop(prn, None)

    def check(self, sound: dict[int, Peak], tracks: Records, epochs: Epochs) -> bool:
        """Compares each code's progress with its carrier's. True if the oscillator was revised."""
        if self.blocks is None or self.blocks > CHECKS[-1]:
            return False
        sense, offset_hz = self.oscillator
        t_s, drifts = epochs.heads["t_s"].mean(), list[Drift | None]()
        for slot, peak in sound.items():
            channel = epochs.channels[:, slot]
            if not channel["prn"].all():
                continue
            carrier = sense * (offset_hz * t_s - channel["carrier_m"].mean() / L1_WAVELENGTH_M)
            code = -channel["range_m"].mean() / L1_WAVELENGTH_M
            code -= lag_chips(tracks["sizes"][slot]) * CYCLES_PER_CHIP
            now = np.array([t_s, carrier, code])
            span_s, carrier, code = (now - self._firsts.setdefault(peak.prn, now)).tolist()
            if span_s:
                sigma = lag_sigma_chips(peak.period_snr * BLOCK_PERIODS / 2) * CYCLES_PER_CHIP
                drifts.append(Drift(carrier / span_s, code / span_s, sigma / span_s))
        self.blocks += 1
        return self.blocks - 1 in CHECKS and self._revise(drifts)
