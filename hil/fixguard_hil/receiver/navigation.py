"""From data bits to time, whole ranges and fixes."""

import math
from dataclasses import dataclass

import numpy as np

from fixguard.observations import LIGHT_M_S, WEEK_MS, Records
from fixguard_hil.epochs import Epochs
from fixguard_hil.gps.message import (
    NUMBER,
    PREAMBLE,
    SUBFRAME_BITS,
    WORD_BITS,
    Broadcast,
    checked_data,
    start_tow_s,
)
from fixguard_hil.gps.orbits import Floats
from fixguard_hil.gps.solver import solve

BIT_MS = 20
MS_M = LIGHT_M_S / 1000
NEAREST_MS = 68  # A signal's travel time from overhead.
AGREED_MS = 30  # Travel times differ by less.
MAX_BIAS_MS = 500  # The clock is never steered, but it is set again when it is this wrong.
FIX_EPOCHS = 5
SMOOTHED_FIXES, LEAP_M = 40, 30.0
OPENING_BITS = 2 * WORD_BITS
HISTORY = (1 << SUBFRAME_BITS + OPENING_BITS + 2) - 1
PREAMBLES = (PREAMBLE, PREAMBLE ^ 0xFF)


def _wrapped(ms: float) -> float:
    return (ms + WEEK_MS // 2) % WEEK_MS - WEEK_MS // 2


@dataclass
class _Link:
    """What one channel has heard."""

    prn: int = 0
    bits: int = 0
    count: int = 0
    delay_ms: float = 0.0  # When its first bit would have arrived, at the present range.
    nominal_ms: int = 0  # What makes that a likely travel time, while the real one is unknown.
    sent_ms: int | None = None  # That bit's time of week,
    sure: bool = False  # by a whole subframe's word rather than by inference.

    @property
    def ahead_ms(self) -> float:
        """Of the time that it tells, over that of the samples."""
        return (self.sent_ms or 0) - self.delay_ms


class Navigator:
    def __init__(self, channels: int) -> None:
        self.fix_m: Floats | None = None  # The latest, smoothed, in ECEF. Epochs have it raw.
        self._fix_s, self._fixes = 0.0, 0
        self._broadcast = Broadcast()
        self._links = [_Link() for _ in range(channels)]
        self._earlier: dict[int, _Link] = {}  # By PRN.
        self._clock_ms: int | None = None  # The time of week at sample 0.
        self._week_heard_ms = 0  # The time of week at which the week was last given.
        self._guess = np.zeros(4)
        self._was_set = False

    def forget_time(self) -> None:
        self._clock_ms = None
        self._earlier.clear()
        for link in self._links:
            link.sent_ms, link.sure = None, False

    def start(self, slot: int, prn: int, start_s: float) -> None:
        """A satellite that was heard before is taken to be within half a bit of where it was."""
        link = self._links[slot] = _Link(prn, delay_ms=start_s * 1000)
        link.nominal_ms = NEAREST_MS - int(link.delay_ms)
        earlier = self._earlier.get(prn)
        if earlier and earlier.sent_ms is not None:
            link.sent_ms = round((earlier.ahead_ms + link.delay_ms) / BIT_MS) * BIT_MS % WEEK_MS
        self._earlier[prn] = link

    def _subframe(self, link: _Link, data: int | None) -> None:
        if data is not None:
            self._broadcast.hear(link.prn, data)
            if NUMBER.unpack(data) == 1:
                self._week_heard_ms = start_tow_s(data) * 1000

    def _hear(self, link: _Link, bit: int) -> None:
        link.bits, link.count = (link.bits << 1 | bit) & HISTORY, link.count + 1
        for length in (SUBFRAME_BITS, OPENING_BITS):
            whole = length == SUBFRAME_BITS
            if link.bits >> length - 8 & 0xFF not in PREAMBLES or link.count < length:
                continue
            data = checked_data(link.bits, length // WORD_BITS)
            if data is None or (link.sure and not whole):
                continue
            sent_ms = (start_tow_s(data) * 1000 - (link.count - length) * BIT_MS) % WEEK_MS
            if link.sent_ms not in (None, sent_ms):
                if not whole:
                    continue
                self.forget_time()
                self._earlier[link.prn] = link
            link.sent_ms, link.sure = sent_ms, whole
            if whole:
                self._subframe(link, data)
            elif SUBFRAME_BITS - WORD_BITS + 2 <= link.count - length < SUBFRAME_BITS:
                # Tracking began within the first word of the subframe before, which tells nothing.
                self._subframe(link, checked_data(link.bits >> length, 10, headless=True))

    def _set_clock(self, links: list[_Link]) -> bool:
        """By the word of most satellites, if they contradict it."""
        told_ms = [link.ahead_ms for link in links if link.sent_ms is not None]
        if not told_ms or len(told_ms) < min(2, len(links)):
            return False
        middle_ms = sorted(told_ms)[len(told_ms) // 2]
        if self._clock_ms is not None and abs(_wrapped(self._clock_ms - middle_ms)) < MAX_BIAS_MS:
            return False
        agreed_ms = [ms for ms in told_ms if abs(ms - middle_ms) < AGREED_MS]
        if 2 * len(agreed_ms) <= len(told_ms):
            return False
        self._clock_ms = round(max(agreed_ms)) + NEAREST_MS
        self._guess[3] = 0
        return True

    def _whole_ms(self, link: _Link) -> tuple[float, bool]:
        """What a channel's ranges lack, and whether that is known or only makes them plausible."""
        if self._clock_ms is not None and link.sent_ms is not None:
            whole_ms = _wrapped(self._clock_ms - link.sent_ms)
            if abs(whole_ms + link.delay_ms) < 2 * MAX_BIAS_MS:
                return whole_ms, True
        return link.nominal_ms, False

    def complete(self, epochs: Epochs, tracks: Records) -> None:
        """Takes a block's bits, and gives its epochs their time, whole ranges and fix."""
        heads, ranges_m = epochs.heads, epochs.channels["range_m"]
        links = []
        for link, (prn, count, bits), range_m in zip(
            self._links, tracks[["prn", "bit_count", "bits"]].tolist(), ranges_m[-1], strict=True
        ):
            if prn:
                links.append(link)
                link.delay_ms = link.delay_ms if np.isnan(range_m) else float(range_m) / MS_M
                for bit in bits[:count].tolist():
                    self._hear(link, bit)
        if self._set_clock(links):
            # The first setting moves only whole milliseconds, which were said to be missing.
            heads["clock_reset"][0] |= self._was_set
            self._was_set = True
        whole_ms, known = np.array([self._whole_ms(link) for link in self._links]).T
        ranges_m += whole_ms * MS_M
        if self._clock_ms is None or not self._broadcast.week:
            return

        tow_ms = (np.rint(heads["t_s"] * 1000) + self._clock_ms) % WEEK_MS
        heads["tow_s"] = tow_ms / 1000
        heads["week"] = self._broadcast.week + (tow_ms < self._week_heard_ms - WEEK_MS // 2)
        if np.count_nonzero(self._broadcast.orbits["prn"]) < 4:
            return  # Still starting up, which is not a fix that failed.
        heads["solved"][FIX_EPOCHS - 1 :: FIX_EPOCHS] = True
        every_m = ranges_m.copy()
        ranges_m[:, known == 0] = np.nan
        solve(epochs, self._broadcast.orbits, self._broadcast.ionosphere, self._guess)
        ranges_m[:] = every_m
        if heads["satellites"][-1]:
            self._smooth(heads[-1])

    def _smooth(self, head: np.void) -> None:
        """Averages the latest fixes along the velocity, which is far more precise."""
        place_m, since_s = head["ecef_m"], float(head["t_s"]) - self._fix_s
        expected_m = place_m if self.fix_m is None else self.fix_m + head["velocity_m_s"] * since_s
        fresh = since_s > 1 or math.dist(place_m, expected_m) > LEAP_M
        self._fixes = 1 if fresh else min(self._fixes + 1, SMOOTHED_FIXES)
        self.fix_m = expected_m + (place_m - expected_m) / self._fixes
        self._fix_s = float(head["t_s"])
