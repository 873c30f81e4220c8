"""What to search for and when: searching costs far more than tracking does."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from fixguard.observations import CHIP_RATE_HZ
from fixguard_hil.gps.codes import PRNS
from fixguard_hil.receiver.front_end import Block
from fixguard_hil.receiver.oscillator import Oscillator
from fixguard_hil.receiver.peaks import Peak, is_signal, measure
from fixguard_hil.receiver.search import Search

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

ENOUGH = 4  # With fewer satellites than a fix needs, the search never rests.
# In blocks.
SEARCH_PERIOD = 10
RETRY_FOR = 300
RETRIES = frozenset([1, 2, 4, 7, *range(10, RETRY_FOR, 5)])
# In code periods: how soon a channel may be searched for a second peak, and how soon it must.
SOONEST, LATEST = 500, 4000
MOVED_DB = 3.0  # Another transmitter adds to the noise, or takes over the channel.
APART_CHIPS, APART_HZ = 1.25, 100

# By PRN, what to search for; a peak is one to disregard, as it is being tracked.
Requests = dict[int, Peak | None]


def _distinct(peak: Peak, tracked: Peak, oscillator: Oscillator) -> bool:
    period_s = oscillator.period_s(tracked.doppler_hz)
    apart_s = abs((peak.start_s - tracked.start_s + period_s / 2) % period_s - period_s / 2)
    apart_hz = abs(peak.doppler_hz - tracked.doppler_hz)
    return apart_s * CHIP_RATE_HZ > APART_CHIPS or apart_hz > APART_HZ


@dataclass
class Sky:
    doppler_hz: float
    map: Map
    missed: dict[int, tuple[int, Peak]] = field(default_factory=dict)  # Since when, and as what.
    _surveyed: dict[int, Peak] = field(default_factory=dict)  # As each was then.
    _turn: int = 0
    _had_enough: bool = True
    _sweep_due: bool = False
    _restless_from: int = 0

    def _in_turn(self, prns: list[int]) -> list[int]:
        self._turn = next((prn for prn in prns if prn > self._turn), prns[0] if prns else 0)
        return [self._turn] if prns else []

    def _survey_due(self, peak: Peak) -> bool:
        last = self._surveyed.get(peak.prn)
        if last is None:
            return peak.periods >= SOONEST
        moved = abs(peak.cn0_dbhz - last.cn0_dbhz) >= MOVED_DB
        return peak.periods - last.periods >= (SOONEST if moved else LATEST)

    def note_start(self, prn: int) -> None:
        self.missed.pop(prn, None)
        self._surveyed.pop(prn, None)

    def plan(self, index: int, sound: dict[int, Peak], taken: set[int], room: int) -> Requests:
        """For the block of that index. `sound` has the sound channels' peaks by slot."""
        self.missed = {prn: was for prn, was in self.missed.items() if index - was[0] < RETRY_FOR}
        due = [prn for prn, (since, _) in self.missed.items() if index - since in RETRIES]
        absent = [prn for prn in range(1, PRNS + 1) if prn not in taken] if room else []
        enough, searching = len(taken) >= ENOUGH, index % SEARCH_PERIOD == SEARCH_PERIOD - 1
        # The second block too, as many a recording opens with a radio that is still settling.
        if enough or not (self._had_enough or self._sweep_due or index == 1):
            absent = self._in_turn(absent) if searching or not enough else []
        self._had_enough, self._sweep_due = enough, False
        requests: Requests = dict.fromkeys(due + absent)
        for peak in sound.values():
            if self._survey_due(peak):
                requests[peak.prn] = self._surveyed[peak.prn] = peak
        return requests

    def note_find(self, index: int) -> None:
        """Where there were too few, one satellite's return suggests that others are back."""
        if not self._had_enough and index >= self._restless_from:
            self._sweep_due, self._restless_from = True, index + SEARCH_PERIOD

    def look(
        self,
        block: Block,
        requests: Requests,
        known: list[Peak],
        oscillator: Oscillator,
        span_s: float,
    ) -> dict[int, Peak]:
        """By PRN, the peaks that are signals."""
        if not requests:
            return {}
        search = Search(block, self.doppler_hz)

        def find(prn: int) -> list[Peak]:
            beside = requests[prn]
            return [
                peak
                for rough in search.candidates(prn, beside)
                if (peak := measure(block, rough, oscillator, span_s))
                and (not beside or _distinct(peak, beside, oscillator))
            ]

        found = [peak for peaks in self.map(find, requests) for peak in peaks]
        signals: dict[int, Peak] = {}
        for peak in sorted(found, key=lambda peak: -peak.amplitude):
            if peak.prn not in signals and is_signal(peak, [*known, *signals.values()], oscillator):
                signals[peak.prn] = peak
        return signals
