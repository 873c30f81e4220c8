"""What the front end does to frequencies: it may mirror them, and add its mixer's own error.

A signal's code is stretched by its Doppler just as its carrier is, but neither of those affects
the code. So the code's drift shows both.
"""

from typing import NamedTuple

import numpy as np

from fixguard.observations import L1_HZ
from fixguard_hil.gps.orbits import Floats

# By how much each departure from what was assumed must lower chi squared: 4 and 4.5 sigmas.
MIRROR_PENALTY, OFFSET_PENALTY = 16.0, 20.0


class Drift(NamedTuple):
    carrier_hz: float  # Among the samples.
    code_hz: float  # The Doppler at L1 that the code's drift stands for.
    sigma_hz: float


class Oscillator(NamedTuple):
    sense: float = 1.0
    offset_hz: float = 0.0

    def period_s(self, carrier_hz: float) -> float:
        """Of the code of a signal whose carrier appears at `carrier_hz`."""
        return 1e-3 / (1 + (self.sense * carrier_hz - self.offset_hz) / L1_HZ)

    def revised(self, drifts: list[Drift], may_mirror: bool) -> "Oscillator":
        """Itself, unless the drifts clearly speak for another."""
        if not drifts:
            return self
        carrier_hz, code_hz, sigma_hz = np.array(drifts).T

        def offsets_hz(sense: float) -> Floats:
            return np.asarray(sense * carrier_hz - code_hz)

        def misfit(oscillator: Oscillator) -> float:
            errors_hz = offsets_hz(oscillator.sense) - oscillator.offset_hz
            return float(np.sum((errors_hz / sigma_hz) ** 2))

        penalties = {self: 0.0}
        for sense in (self.sense, -self.sense)[: 1 + may_mirror]:
            penalty = MIRROR_PENALTY * (sense != self.sense)
            offset_hz = float(np.average(offsets_hz(sense), weights=sigma_hz**-2))
            penalties.setdefault(Oscillator(sense, 0.0), penalty)
            penalties.setdefault(Oscillator(sense, offset_hz), penalty + OFFSET_PENALTY)
        # Multipath scatters the drifts more than noise does.
        scatter = max(min(map(misfit, penalties)) / max(len(drifts) - 1, 1), 1.0)
        return min(penalties, key=lambda choice: misfit(choice) / scatter + penalties[choice])
