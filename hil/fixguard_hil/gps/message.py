"""The LNAV message, both ways (IS-GPS-200 section 20.3)."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixguard.observations import WEEK_S, Records
from fixguard_hil.gps.atmosphere import Ionosphere
from fixguard_hil.gps.codes import PRNS
from fixguard_hil.gps.orbits import EPHEMERIS

SUBFRAME_S = 6
SUBFRAME_BITS = 300
WORD_BITS = 30
DATA_BITS = 240
SUBFRAMES_A_WEEK = WEEK_S // SUBFRAME_S
PREAMBLE = 0x8B
FIRST_WEEK = 1650  # The message counts weeks modulo 1024: this reads them as 2011 to 2031.
LEAP_S = 18
IONOSPHERE_PAGE, DUMMY_PAGE = 0x40 | 56, 0x40  # The data id, then the page's SV id.
# For each parity bit (table 20-XIV), which of the last word's two final bits and of the 24 data
# bits it sums.
PARITY_MASKS = (0x2EC7CD2, 0x1763E69, 0x2BB1F34, 0x15D8F9A, 0x1AEC7CD, 0x22DEA27)


class Field(NamedTuple):
    start: int  # Among a subframe's 240 data bits.
    bits: int
    scale: float = 1
    signed: bool = False

    def pack(self, value: float) -> int:
        count = round(value if self.scale == 1 else value / self.scale) % (1 << self.bits)
        return count << (DATA_BITS - self.start - self.bits)

    def unpack(self, data: int) -> float:
        count = (data >> (DATA_BITS - self.start - self.bits)) % (1 << self.bits)
        if self.signed and count >> (self.bits - 1):
            count -= 1 << self.bits
        return count * self.scale


def _signed(start: int, bits: int, power: int, unit: float = 1) -> Field:
    return Field(start, bits, 2.0**power * unit, signed=True)


TELEMETRY, NEXT_COUNT, NUMBER, PAGE = Field(0, 8), Field(24, 17), Field(43, 3), Field(48, 8)
WEEK = Field(48, 10)
ORBIT_FIELDS = {
    1: {
        "health": Field(64, 6),
        "tgd": _signed(160, 8, -31),
        "iode": Field(168, 8),
        "toc": Field(176, 16, 16),
        "af2": _signed(192, 8, -55),
        "af1": _signed(200, 16, -43),
        "af0": _signed(216, 22, -31),
    },
    2: {
        "iode": Field(48, 8),
        "crs": _signed(56, 16, -5),
        "delta_n": _signed(72, 16, -43, math.pi),
        "m0": _signed(88, 32, -31, math.pi),
        "cuc": _signed(120, 16, -29),
        "e": Field(136, 32, 2.0**-33),
        "cus": _signed(168, 16, -29),
        "sqrt_a": Field(184, 32, 2.0**-19),
        "toe": Field(216, 16, 16),
    },
    3: {
        "cic": _signed(48, 16, -29),
        "omega0": _signed(64, 32, -31, math.pi),
        "cis": _signed(96, 16, -29),
        "i0": _signed(112, 32, -31, math.pi),
        "crc": _signed(144, 16, -5),
        "omega": _signed(160, 32, -31, math.pi),
        "omega_dot": _signed(192, 24, -43, math.pi),
        "iode": Field(216, 8),
        "i_dot": _signed(224, 14, -43, math.pi),
    },
}
IONOSPHERE_FIELDS = [
    _signed(56 + 8 * index, 8, power)
    for index, power in enumerate((-30, -27, -24, -24, 11, 14, 16, 16))
]
UTC_WEEK, LEAP, LEAP_WEEK, LEAP_DAY, NEXT_LEAP = (Field(at, 8) for at in range(184, 224, 8))


def as_broadcast(orbits: Records) -> Records:
    """The ephemerides rounded to what the message can carry."""
    rounded = orbits.copy()
    for fields in ORBIT_FIELDS.values():
        for name, place in fields.items():
            rounded[name] = [place.unpack(place.pack(value)) for value in orbits[name].tolist()]
    return rounded


def _word(data: int, before: int) -> int:
    """The 30 bits sent for 24 of data, after the word `before`."""
    summed = (before & 3) << 24 | data
    word = data ^ 0xFFFFFF if before & 1 else data
    for mask in PARITY_MASKS:
        word = word << 1 | (summed & mask).bit_count() & 1
    return word


def _filler(start: int, bits: int) -> tuple[Field, int]:
    """Ones and zeros in turn, as a dummy page has, so that bit edges can always be found."""
    return Field(start, bits), int("10" * (bits // 2), 2)


def _subframe_data(orbit: np.void, model: Ionosphere, week: int, count: int) -> int:
    number = count % 5 + 1
    parts = [(TELEMETRY, PREAMBLE), (NEXT_COUNT, (count + 1) % SUBFRAMES_A_WEEK), (NUMBER, number)]
    parts += [(place, orbit[name].item()) for name, place in ORBIT_FIELDS.get(number, {}).items()]
    if number == 1:
        parts += [(WEEK, week), _filler(72, 88)]
    elif number == 4:
        parts += [(PAGE, IONOSPHERE_PAGE), *zip(IONOSPHERE_FIELDS, model.tolist(), strict=True)]
        parts += [(UTC_WEEK, week), (LEAP_WEEK, week - 1), (LEAP_DAY, 7)]
        parts += [(LEAP, LEAP_S), (NEXT_LEAP, LEAP_S)]
    elif number == 5:
        parts += [(PAGE, DUMMY_PAGE), _filler(56, 176)]
    return sum(place.pack(value) for place, value in parts)


def encode(
    orbit: np.void, model: Ionosphere, week: int, first: int, subframes: int
) -> NDArray[np.uint8]:
    """The bits sent from `first` * SUBFRAME_S into `week`, on the satellite's clock.

    Every subframe 4 is the ionosphere's page, and every subframe 5 a dummy almanac.
    """
    words = [0]
    for index in range(first, first + subframes):
        weeks, count = divmod(index, SUBFRAMES_A_WEEK)
        data = _subframe_data(orbit, model, week + weeks, count)
        for place in range(10):
            part = data >> 24 * (9 - place) & 0xFFFFFF
            # The last two data bits of words 2 and 10 are chosen to end them in two zeros.
            while place in (1, 9) and _word(part, words[-1]) & 3:
                part += 1
            words.append(_word(part, words[-1]))
    shifts = np.arange(WORD_BITS - 1, -1, -1)
    return np.asarray(np.array(words[1:])[:, None] >> shifts & 1, np.uint8).ravel()


def checked_data(bits: int, words: int, *, headless: bool = False) -> int | None:
    """A subframe's data from its first `words`, the low bits of `bits`; None if they are not that.

    They may be inverted. If `headless`, only the last two bits of the first word are needed.
    """
    if bits & 1:  # The second word and the tenth end in two zeros.
        bits = ~bits
    if bits & 2:
        return None
    data = before = 0
    for place in range(words):
        word = bits >> WORD_BITS * (words - 1 - place) & 0x3FFFFFFF
        part = word >> 6 ^ (0xFFFFFF if before & 1 else 0)
        sound = _word(part, before) == word and (place > 0 or part >> 16 == PREAMBLE)
        if not sound and not (headless and place == 0):
            return None
        data, before = data | part << 24 * (9 - place), word
    plausible = 1 <= NUMBER.unpack(data) <= 5 and NEXT_COUNT.unpack(data) < SUBFRAMES_A_WEEK
    return data if plausible and (NEXT_COUNT.unpack(data) - NUMBER.unpack(data)) % 5 == 0 else None


def start_tow_s(data: int) -> int:
    return (int(NEXT_COUNT.unpack(data)) - 1) % SUBFRAMES_A_WEEK * SUBFRAME_S


@dataclass
class Broadcast:
    """What the satellites have told a receiver so far."""

    orbits: Records = field(default_factory=lambda: np.zeros(PRNS + 1, EPHEMERIS))  # By PRN.
    ionosphere: Ionosphere = field(default_factory=lambda: np.zeros(8))
    week: int = 0
    _subframes: dict[tuple[int, int], int] = field(default_factory=dict)

    def hear(self, prn: int, data: int) -> None:
        """Takes the checked data of a whole subframe."""
        number = int(NUMBER.unpack(data))
        if number == 4 and PAGE.unpack(data) == IONOSPHERE_PAGE:
            self.ionosphere[:] = [place.unpack(data) for place in IONOSPHERE_FIELDS]
        elif number == 1:
            self.week = FIRST_WEEK + (int(WEEK.unpack(data)) - FIRST_WEEK) % 1024
        self._subframes[prn, number] = data
        if any((prn, part) not in self._subframes for part in ORBIT_FIELDS):
            return
        values = [
            (name, place.unpack(self._subframes[prn, part]))
            for part, fields in ORBIT_FIELDS.items()
            for name, place in fields.items()
        ]
        if len({value for name, value in values if name == "iode"}) == 1:
            for name, value in [*values, ("prn", prn), ("week", self.week)]:
                self.orbits[name][prn] = value
