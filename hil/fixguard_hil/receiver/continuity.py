"""Telling lost samples from a change in the signals.

After a drop every signal is as it was, but earlier by the same time. A switch to counterfeit
signals moves each by its own amount, or changes their strength or frequency.
"""

import math
import statistics
from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from fixguard.observations import LIGHT_M_S, Records
from fixguard_hil.epochs import EPOCH_S, PROMPT, Epochs
from fixguard_hil.gps.codes import CHIP_M
from fixguard_hil.receiver.correlator import widest_gap
from fixguard_hil.receiver.front_end import BLOCK_PERIODS
from fixguard_hil.receiver.loops import code_error_chips
from fixguard_hil.receiver.oscillator import Oscillator
from fixguard_hil.receiver.peaks import BIT_PERIODS, Peak, lag_sigma_chips

MIN_SATELLITES = 3
MIN_TO_TIME = 5  # Fewer can be fitted with some gap's length by chance.
MAX_GAP_S = 5.0
MULTIPATH_M = 4.0  # How far a tracking loop and a fresh measurement disagree, beyond their noise.
ALIASING = 0.1  # What it adds, in samples, where every chip begins at the same place in one.
MAX_MISFIT = 2.5
MAX_CHANGE_DB = 1.5
MAX_CHANGE_HZ_S = 25.0  # Half a g.
STEP_SIGMAS = 6.0
BURST_BLOCKS = 10  # After a drop, for which any change is put down to more of them.
REST_BLOCKS = 7  # After an upset of another kind, which may go on: inquiries are costly.
INQUIRY_BLOCKS = 3  # Drops come in bursts, and only a clean block shows what they did.


class Finding(Enum):
    DROP = auto()
    NOTHING = auto()
    NO_EDGES = auto()  # Nothing either, but no bit changed, so whole milliseconds may be missing.
    CHANGE = auto()  # Of another kind, or by more drops while the signals were being measured.


def edge_moved(old: Peak, new: Peak, oscillator: Oscillator) -> bool:
    """Only the bits' edges show a loss of whole milliseconds."""
    periods = (new.start_s - old.start_s) / oscillator.period_s(old.doppler_hz)
    return old.synced and new.synced and new.steady and round(periods) % BIT_PERIODS != 0


def _compare(
    before: list[Peak], after: dict[int, Peak], oscillator: Oscillator, sample_hz: float
) -> Finding:
    pairs = [(old, after[old.prn]) for old in before if old.prn in after]
    pairs = [(old, new) for old, new in pairs if new.steady]
    if len(pairs) < MIN_SATELLITES or 2 * len(pairs) <= len(before):
        return Finding.CHANGE
    period_s = np.array([oscillator.period_s(old.doppler_hz) for old, _ in pairs])
    periods = np.array([new.start_s - old.start_s for old, new in pairs]) / period_s
    common = (periods[0] + 0.5) % 1 - 0.5
    shift_m = ((periods - common + 0.5) % 1 - 0.5 + common) * (LIGHT_M_S / 1000)
    sample_m = LIGHT_M_S / sample_hz
    noise_m = [lag_sigma_chips(new.period_snr * new.periods) * CHIP_M for _, new in pairs]
    sigma_m = np.hypot(noise_m, MULTIPATH_M + ALIASING * widest_gap(sample_hz) * sample_m)
    weights = sigma_m**-2

    # While samples were missing, each range went on changing at its own rate.
    rate_m_s = (period_s * 1000 - 1) * LIGHT_M_S
    rate_m_s -= np.average(rate_m_s, weights=weights)
    mean_m = float(np.average(shift_m, weights=weights))
    gap_s, gap_sigma_s = 0.0, math.inf
    if len(pairs) >= MIN_TO_TIME:
        gap_sigma_s = float(np.sum(weights * rate_m_s**2) + 1e-9) ** -0.5
        gap_s = min(max(float(np.sum(weights * rate_m_s * shift_m)) * gap_sigma_s**2, 0), MAX_GAP_S)
    misfit = math.sqrt(np.mean(((shift_m - mean_m - gap_s * rate_m_s) / sigma_m) ** 2))
    change_db = [20 * math.log10(new.amplitude / (old.amplitude + 1e-30)) for old, new in pairs]
    change_hz = [new.doppler_hz - old.doppler_hz for old, new in pairs]
    if (
        misfit > MAX_MISFIT
        or np.median(np.abs(change_db)) > MAX_CHANGE_DB
        or np.median(np.abs(change_hz)) > MAX_CHANGE_HZ_S * (1 + gap_s)
    ):
        return Finding.CHANGE

    moved = [edge_moved(old, new, oscillator) for old, new in pairs if new.synced]
    if sum(moved) > max(len(moved) / 2, 1) or gap_s > max(3 * gap_sigma_s, EPOCH_S / 2):
        return Finding.DROP
    if abs(mean_m) > max(0.6 * sample_m, 3 * float(weights.sum()) ** -0.5):
        # A repeater makes signals late. A drop can seem to, but only if nearly a whole bit long.
        repeated = mean_m > 0 and len(moved) > 1 and gap_s < EPOCH_S / 2
        return Finding.CHANGE if repeated else Finding.DROP
    return Finding.NOTHING if len(moved) > 1 else Finding.NO_EDGES


@dataclass
class _Inquiry:
    before: list[Peak]
    prns: list[int]
    doubts: int = 0  # After a drop: how many more changes are put down to the same burst.
    held: list[Epochs] = field(default_factory=list)


class Continuity:
    """When channels are upset together, holds their epochs back until a fresh search says why."""

    def __init__(self, sample_hz: float) -> None:
        self.drops_s: list[float] = []
        self._sample_hz = sample_hz
        # Of the last two blocks: the sound channels' peaks, and how far they lagged their replicas.
        self._past: deque[tuple[dict[int, Peak], float]] = deque(maxlen=2)
        self._was_upset = False
        self._rest = 0
        self._inquiry: _Inquiry | None = None

    @property
    def earlier(self) -> dict[int, Peak]:
        """By slot. A drop late in the last block may have spoilt its peaks without showing."""
        return next((peaks for peaks, _ in self._past if peaks), {})

    @property
    def wanted(self) -> list[int]:
        """The satellites that `settle` needs found in the next block."""
        return self._inquiry.prns if self._inquiry else []

    def suspect(self, peaks: list[Peak]) -> None:
        if not self._inquiry and len(peaks) >= MIN_SATELLITES:
            self._inquiry = _Inquiry(peaks, [peak.prn for peak in peaks])

    def watch(self, tracks: Records, sound: dict[int, Peak]) -> None:
        """A drop jolts the carriers, or if it is of a few samples, moves the codes a little."""
        earlier, lag_m, upset = self.earlier, 0.0, False
        if slots := [slot for slot in earlier if slot in self._past[-1][0]]:
            sizes = tracks["sizes"][slots, PROMPT - 1 : PROMPT + 2 : 2].tolist()
            lag_m = statistics.median(code_error_chips.py_func(*pair) for pair in sizes) * CHIP_M
            snr = sum(earlier[slot].period_snr for slot in slots) * BLOCK_PERIODS
            upset = abs(lag_m - self._past[0][1]) > STEP_SIGMAS * lag_sigma_chips(snr) * CHIP_M
            upset |= int(tracks["jolted"][slots].sum()) >= max(len(slots) / 3, 2)
        self._rest -= 1
        if upset and not self._was_upset and self._rest < 0:
            self.suspect([*earlier.values()])
        self._was_upset = upset
        self._past.append((sound, lag_m))

    def _mark(self, inquiry: _Inquiry) -> None:
        """What was measured across a drop is of no use."""
        for epochs in inquiry.held:
            blank = Epochs.blank(*epochs.channels.shape)
            blank.heads[["t_s", "power_db"]] = epochs.heads[["t_s", "power_db"]]
            epochs.heads[:], epochs.channels[:] = blank.heads, blank.channels
        heads = inquiry.held[0].heads
        heads["time_break"][0] = heads["clock_reset"][0] = True
        if not inquiry.doubts:
            self.drops_s.append(float(heads["t_s"][0]) - EPOCH_S)
        self._past.clear()

    def settle(self, found: dict[int, Peak], oscillator: Oscillator) -> tuple[bool, list[Epochs]]:
        """Whether samples were dropped, and the epochs that need be held no longer."""
        inquiry = self._inquiry
        assert inquiry
        finding = _compare(inquiry.before, found, oscillator, self._sample_hz)
        if finding is Finding.DROP or (finding is Finding.CHANGE and inquiry.doubts):
            self._mark(inquiry)
            # More drops may have spoilt this block too, so the next must confirm it.
            doubts = BURST_BLOCKS if finding is Finding.DROP else inquiry.doubts - 1
            self._inquiry = _Inquiry([*found.values()], inquiry.prns, doubts) if doubts else None
            return True, inquiry.held
        if finding is Finding.NOTHING or inquiry.doubts or len(inquiry.held) >= INQUIRY_BLOCKS:
            self._rest = REST_BLOCKS if finding is Finding.CHANGE else 0
            return False, self.give_up()
        return False, []

    def release(self, epochs: Epochs) -> list[Epochs]:
        if self._inquiry:
            self._inquiry.held.append(epochs)
            return []
        return [epochs]

    def give_up(self) -> list[Epochs]:
        inquiry, self._inquiry = self._inquiry, None
        return inquiry.held if inquiry else []
