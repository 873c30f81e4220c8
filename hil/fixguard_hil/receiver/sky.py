"""What to search for and when: searching costs far more than tracking does."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fixguard_hil.gps.codes import CHIP_RATE_HZ, PRNS
from fixguard_hil.receiver.front_end import Block
from fixguard_hil.receiver.oscillator import Oscillator
from fixguard_hil.receiver.peaks import Peak, is_signal, measure
from fixguard_hil.receiver.search import Search

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

SKY_SPAN_HZ = 11_000  # The most by which two satellites' Dopplers differ, from an aircraft too.
SURE_DBHZ = 42.0  # No cross-correlation is this strong.
NEAR_HZ = 1000
BATCH = 8  # Of searches, after which what they found narrows the rest.
ENOUGH = 4  # With fewer satellites than a fix needs, the search never rests.
# In blocks.
SURVEY_PERIOD, SURVEYS_A_ROUND = 10, 4
RETRY_PERIOD, RETRY_FOR = 3, 300
APART_CHIPS, APART_HZ = 1.25, 100


class Request(NamedTuple):
    prn: int
    near_hz: float | None = None  # Otherwise, wherever a satellite may be.
    beside: Peak | None = None  # A peak to disregard.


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
    _turn: int = 0
    _had_enough: bool = True
    _swept: int = -SURVEY_PERIOD
    _signs_of_life: bool = False

    def _in_turn(self, prns: list[int]) -> list[int]:
        self._turn = next((prn for prn in prns if prn > self._turn), prns[0] if prns else 0)
        return [self._turn] if prns else []

    def plan(self, index: int, held: dict[int, Peak], taken: set[int], room: int) -> list[Request]:
        """For the block of that index. `held` has the sound channels' peaks by slot."""
        self.missed = {prn: was for prn, was in self.missed.items() if index - was[0] < RETRY_FOR}
        requests = {}
        for prn, (since, peak) in self.missed.items():
            if (index - since) % RETRY_PERIOD == 1:
                # What comes in a signal's place may be at any frequency.
                requests[prn] = Request(prn, peak.doppler_hz if index - since > 1 else None)

        absent = [prn for prn in range(1, PRNS + 1) if prn not in taken] if room else []
        enough, surveying = len(taken) >= ENOUGH, index % SURVEY_PERIOD == SURVEY_PERIOD - 1
        if absent and (self._had_enough > enough or self._signs_of_life):
            self._swept = index
        elif absent:
            absent = self._in_turn(absent) if surveying or not enough else []
        self._had_enough, self._signs_of_life = enough, False
        requests |= {prn: Request(prn) for prn in absent}

        for slot, peak in held.items():
            if surveying and (slot - index // SURVEY_PERIOD) % SURVEYS_A_ROUND == 0:
                requests[peak.prn] = Request(peak.prn, beside=peak)
        return list(requests.values())

    def note_find(self, index: int) -> None:
        """Where there were too few, one satellite's return suggests that others are back."""
        self._signs_of_life = not self._had_enough and index - self._swept >= SURVEY_PERIOD

    def _band_hz(self, request: Request, known: list[Peak]) -> tuple[float, float]:
        if request.near_hz is not None:
            return request.near_hz - NEAR_HZ, request.near_hz + NEAR_HZ
        sure_hz = [peak.doppler_hz for peak in known if peak.cn0_dbhz > SURE_DBHZ]
        if not sure_hz or max(sure_hz) - min(sure_hz) > SKY_SPAN_HZ:
            return -self.doppler_hz, self.doppler_hz
        low_hz = max(max(sure_hz) - SKY_SPAN_HZ, min(-self.doppler_hz, *sure_hz))
        return low_hz, min(min(sure_hz) + SKY_SPAN_HZ, max(self.doppler_hz, *sure_hz))

    def look(
        self,
        block: Block,
        requests: list[Request],
        tracked: list[Peak],
        oscillator: Oscillator,
        span_s: float,
    ) -> dict[int, Peak]:
        """By PRN, the peaks that are signals."""
        if not requests:
            return {}
        search, found = Search(block), list[Peak]()

        def find(request: Request) -> list[Peak]:
            band_hz = self._band_hz(request, tracked + found)
            rough = search.candidates(request.prn, *band_hz, request.beside)
            return [
                peak
                for candidate in rough
                if (peak := measure(block, candidate, oscillator, span_s))
                and (not request.beside or _distinct(peak, request.beside, oscillator))
            ]

        for first in range(0, len(requests), BATCH):
            batch = list(self.map(find, requests[first : first + BATCH]))
            found += [peak for peaks in batch for peak in peaks]
        signals: dict[int, Peak] = {}
        for peak in sorted(found, key=lambda peak: -peak.amplitude):
            if peak.prn not in signals and is_signal(
                peak, [*tracked, *signals.values()], oscillator
            ):
                signals[peak.prn] = peak
        return signals
