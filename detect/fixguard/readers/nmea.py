"""NMEA 0183 sentences, a whole chunk at a time. The framer has found and checked them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fixguard.observations import (
    SIGNAL,
    Band,
    FixType,
    Records,
    ReportHas,
    SignalHas,
    Stamp,
    System,
    put,
    put_direction,
    put_solution,
)

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

KNOT_MM_S = 1852_000 / 3600
MAX_DIGITS = 18  # More than a double holds.
MAX_LIST_SENTENCES = 32
UNKNOWN = 255


def _code(letters: str) -> int:
    return int.from_bytes(letters.encode())


TALKER_SYSTEMS = {
    "GL": System.GLONASS,
    "GA": System.GALILEO,
    "GB": System.BEIDOU,
    "BD": System.BEIDOU,
    "GQ": System.QZSS,
    "QZ": System.QZSS,
    "GI": System.NAVIC,
}
# NMEA 4.10's system ids, which Qualcomm's PQGSV appends.
SYSTEM_IDS = [System.GPS, System.GLONASS, System.GALILEO, System.BEIDOU, System.QZSS, System.NAVIC]
# Numbers that name their own system, whatever the talker: first, last, system, first satellite.
SERIES = [
    (1, 32, System.GPS, 1),
    (33, 64, System.SBAS, 120),
    (65, 99, System.GLONASS, 1),
    (120, 158, System.SBAS, 120),
    (193, 200, System.QZSS, 1),
    (201, 263, System.BEIDOU, 1),
    (301, 336, System.GALILEO, 1),
    (401, 463, System.BEIDOU, 1),
]
# Signal ids of NMEA 4.11. Zero, or none, is the primary signal.
SIGNAL_BANDS = {
    System.GPS: {Band.L1: "01", Band.L1C: "239", Band.L2: "456", Band.L5: "78"},
    System.SBAS: {Band.L1: "01", Band.L5: "78"},
    System.GLONASS: {Band.L1: "01", Band.L1C: "2", Band.L2: "34"},
    System.GALILEO: {Band.L1: "07", Band.L1C: "6", Band.L2: "2", Band.L5: "13", Band.L6: "45"},
    System.BEIDOU: {Band.L1: "01", Band.L1C: "234", Band.L2: "6BC", Band.L5: "57", Band.L6: "89A"},
    System.QZSS: {Band.L1: "01", Band.L1C: "234", Band.L2: "56", Band.L5: "78", Band.L6: "9A"},
    System.NAVIC: {Band.L5: "01", Band.L1C: "5"},
}


def _tables() -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.uint8], NDArray[np.uint8]]:
    talkers = np.full(1 << 16, System.GPS, np.uint8)
    for talker, system in TALKER_SYSTEMS.items():
        talkers[_code(talker)] = system
    # By the talker's system and the number in the sentence.
    systems = np.full((8, 512), UNKNOWN, np.uint8)
    satellites = np.zeros((8, 512), np.uint8)
    for first, last, system, first_satellite in SERIES:
        systems[:, first : last + 1] = system
        satellites[:, first : last + 1] = np.arange(last - first + 1) + first_satellite
    for system in set(TALKER_SYSTEMS.values()):
        systems[system, 1:65] = system
        satellites[system, 1:65] = np.arange(1, 65)
    for system, first in [(System.GALILEO, 101), (System.BEIDOU, 101)]:  # Some makers add 100.
        systems[system, first : first + 63] = system
        satellites[system, first : first + 63] = np.arange(1, 64)
    bands = np.full((256, 256), UNKNOWN, np.uint8)
    for system, ids in SIGNAL_BANDS.items():
        for band, digits in ids.items():
            bands[system, list((digits + digits.lower()).encode())] = band
    return talkers, systems, satellites, bands


_TALKERS, _SYSTEMS, _SATELLITES, _BANDS = _tables()


@dataclass(frozen=True)
class _Sentences:
    """Sentences of one type. Field 0 is the first after the name."""

    data: NDArray[np.uint8]
    separators: Ints
    first: Ints  # Each sentence's first comma, as an index into `separators`.
    field_count: Ints
    talker: Ints
    report: Ints

    def where(self, mask: NDArray[np.bool_]) -> "_Sentences":
        return _Sentences(
            self.data,
            self.separators,
            self.first[mask],
            self.field_count[mask],
            self.talker[mask],
            self.report[mask],
        )

    def spans(self, fields: Ints) -> tuple[Ints, Ints]:
        """Start and length of `fields` in each sentence; one past the end is empty."""
        at = self.first[:, None] + np.minimum(fields, self.field_count[:, None] - 1)
        start = self.separators[at] + 1
        length = (self.separators[at + 1] - start) * (fields < self.field_count[:, None])
        return start, length

    def letters(self, fields: Ints, default: str = " ") -> NDArray[np.uint8]:
        start, length = self.spans(fields)
        return np.where(length > 0, self.data[start], np.uint8(ord(default))).T

    def numbers(self, fields: Ints) -> Floats:
        """Decimal fields, one row per field; NaN where empty or not a number."""
        start, length = self.spans(fields)
        first = self.data[start]
        signed = (length > 0) & ((first == ord("-")) | (first == ord("+")))
        start += signed
        left = np.minimum(length - signed, MAX_DIGITS).astype(np.int8)
        good = left > 0
        value = np.zeros(start.shape)
        decimals = np.zeros(start.shape, np.int8)
        points = np.zeros(start.shape, np.int8)
        for column in range(left.max(initial=0)):
            digit = self.data[column:].take(start, mode="clip") - np.uint8(ord("0"))
            inside = left > column
            is_digit = inside & (digit < 10)
            is_point = inside & (digit == (ord(".") - ord("0")) % 256)
            value = np.where(is_digit, value * 10 + digit, value)
            decimals += is_digit & (points > 0)
            points += is_point
            good &= is_digit | is_point | ~inside
        if points.any():
            value /= 10.0**decimals
        value[first == ord("-")] *= -1
        value[~good | (points > 1)] = np.nan
        return value.T


def _stamp(reports: Records, hhmmss: Floats) -> None:
    hours, minutes, seconds = hhmmss // 10000, hhmmss // 100 % 100, hhmmss % 100
    valid = (hours >= 0) & (hours < 24) & (minutes < 60) & (seconds < 61)
    reports["stamp"] = np.where(valid, Stamp.UTC, Stamp.NONE)
    put(reports, "t_us", 0, (hours * 3600 + minutes * 60 + seconds) * 1e6, valid)


def _set_fix(reports: Records, fixed: NDArray[np.bool_], held: NDArray[np.bool_]) -> None:
    # RMC and GGA do not tell 2D from 3D; the count of satellites does the same job.
    types = np.where(held, FixType.HELD, np.where(fixed, FixType.THREE_D, FixType.NONE))
    put(reports, "fix_type", ReportHas.FIX_TYPE, types, True)


def _degrees(ddmm: Floats, hemisphere: NDArray[np.uint8], positive: str, negative: str) -> Floats:
    sign = np.where(hemisphere == ord(positive), 1.0, np.nan)
    sign[hemisphere == ord(negative)] = -1.0
    return (ddmm // 100 + ddmm % 100 / 60) * sign


def _rmc(sentences: _Sentences, reports: Records) -> None:
    time, latitude, longitude, knots, course_deg = sentences.numbers(np.array([0, 2, 4, 6, 7]))
    status, north, east, mode = sentences.letters(np.array([1, 3, 5, 11]))
    _stamp(reports, time)
    fixed = (status == ord("A")) & (mode != ord("E")) & (mode != ord("N"))
    _set_fix(reports, fixed, fixed & (mode == ord("M")))
    position = np.stack([_degrees(latitude, north, "N", "S"), _degrees(longitude, east, "E", "W")])
    # Receivers leave the course empty while they stand still.
    speed_mm_s = np.where(np.isnan(course_deg) & (knots < 2), 0, knots * KNOT_MM_S)
    course_rad = np.radians(np.where(speed_mm_s == 0, 0, course_deg))
    velocity = np.stack([np.cos(course_rad), np.sin(course_rad)]) * speed_mm_s
    on_earth = (np.abs(position[0]) <= 90) & (np.abs(position[1]) <= 180)
    put_solution(reports, ReportHas.GEODETIC, position.T * 1e7, velocity.T, fixed & on_earth)


def _gga(sentences: _Sentences, reports: Records) -> None:
    time, quality, satellites = sentences.numbers(np.array([0, 5, 6]))
    _stamp(reports, time)
    _set_fix(reports, (quality >= 1) & (quality != 6), quality == 7)  # 6 is dead reckoning.
    put(reports, "satellites", ReportHas.SATELLITES, satellites, True)


def _gns(sentences: _Sentences, reports: Records) -> None:
    time, satellites = sentences.numbers(np.array([0, 6]))
    _stamp(reports, time)
    # Only GN counts every system's satellites.
    put(reports, "satellites", ReportHas.SATELLITES, satellites, sentences.talker == _code("GN"))


def _gll(sentences: _Sentences, reports: Records) -> None:
    _stamp(reports, sentences.numbers(np.array([4]))[0])


def _zda(sentences: _Sentences, reports: Records) -> None:
    _stamp(reports, sentences.numbers(np.array([0]))[0])


STAMPED = {"RMC": _rmc, "GGA": _gga, "GNS": _gns, "GLL": _gll, "ZDA": _zda}


class NmeaDecoder:
    """Fills in the reports that the framer left empty for sentences."""

    def __init__(self) -> None:
        # The latest GSV sentences, since a list can straddle two chunks.
        self._recent = np.zeros(MAX_LIST_SENTENCES, np.int64)

    def decode(self, chunk: bytes, spans: Records, reports: Records, first_signal: int) -> Records:
        """Returns the sentences' signals, which the reports index from `first_signal`."""
        data = np.frombuffer(chunk, np.uint8)
        start = spans["offset"].astype(np.int64)
        separators = np.flatnonzero((data == ord(",")) | (data == ord("*")))
        first = np.searchsorted(separators, start)
        field_count = np.searchsorted(separators, start + spans["length"] - 3) - first
        name = data[start[:, None] + np.arange(1, 6)].astype(np.int64)
        talker = name[:, 0] << 8 | name[:, 1]
        kind = name[:, 2] << 16 | name[:, 3] << 8 | name[:, 4]
        kind[(separators[first] != start + 6) | (field_count == 0)] = 0
        proprietary = name[:, 0] == ord("P")
        sentences = _Sentences(
            data, separators, first, field_count, talker, spans["report"].astype(np.int64)
        )
        for letters, decode in STAMPED.items():
            mask = (kind == _code(letters)) & ~proprietary
            if mask.any():
                chosen = sentences.where(mask)
                filled = np.zeros(len(chosen.report), reports.dtype)
                decode(chosen, filled)
                reports[chosen.report] = filled
        listing = (kind == _code("GSV")) & (field_count >= 3)
        listing &= ~proprietary | (talker == _code("PQ"))
        if not listing.any():
            return np.zeros(0, SIGNAL)
        return self._gsv(sentences.where(listing), reports, first_signal)

    def _gsv(self, sentences: _Sentences, reports: Records, first_signal: int) -> Records:
        count, extra = np.divmod(sentences.field_count - 3, 4)
        width = max(int(count.max()), 1)
        columns = 3 + 4 * np.arange(width)
        total, index = sentences.numbers(np.array([0, 1]))
        number, *values = (sentences.numbers(columns + i).T for i in range(4))
        signal_id, system_id = sentences.letters((3 + 4 * count)[:, None] + [0, 1], default="0")
        signal_id[extra == 3] = ord("0")  # Not an id: a last satellite with its C/N0 left off.

        talker_system = _TALKERS[sentences.talker]
        qualcomm = sentences.talker == _code("PQ")
        for digit, system in enumerate(SYSTEM_IDS, ord("1")):
            talker_system[qualcomm & (system_id == digit)] = system
        named = (np.arange(width) < count[:, None]) & (number >= 1) & (number < 512)
        row, _ = np.nonzero(named)
        key = (talker_system[row], number[named].astype(np.int64))
        systems = _SYSTEMS[key]
        bands = _BANDS[systems, signal_id[row]]
        known = bands != UNKNOWN
        row = row[known]
        elevation_deg, azimuth_deg, cn0_dbhz = (column[named][known] for column in values)

        signals = np.zeros(len(row), SIGNAL)
        signals["system"] = systems[known]
        signals["satellite"] = _SATELLITES[key][known]
        signals["band"] = bands[known]
        put(signals, "cn0_dbhz_q8", SignalHas.CN0, cn0_dbhz * 256, (cn0_dbhz > 0) & (cn0_dbhz < 99))
        # Zero is also how receivers write an elevation that they do not know.
        placed = (elevation_deg != 0) & (np.abs(elevation_deg) <= 90)
        put_direction(signals, elevation_deg, azimuth_deg, placed)

        counts = np.bincount(row, minlength=len(count))
        reports["signal_count"][sentences.report] = counts
        reports["first_signal"][sentences.report] = first_signal + np.cumsum(counts) - counts
        whole = self._ends_whole_list(sentences.talker << 8 | signal_id, total, index)
        whole &= (_BANDS[talker_system, signal_id] == Band.L1) & ~qualcomm
        # u-blox lists the satellites that it does not track apart, under signal id 0.
        heard = np.bincount(row, signals["cn0_dbhz_q8"], len(count)) > 0
        whole &= (extra != 1) | (signal_id != ord("0")) | heard
        reports["listed_systems"][sentences.report] = whole << talker_system
        return signals

    def _ends_whole_list(self, source: Ints, total: Floats, index: Floats) -> NDArray[np.bool_]:
        """Marks each sentence that is the last of a list of which none was dropped."""
        sane = (index >= 1) & (index <= total) & (total <= MAX_LIST_SENTENCES)
        place = np.where(sane, index, 0).astype(np.int64)
        keys = np.concatenate([self._recent, source << 8 | place])
        self._recent = keys[-MAX_LIST_SENTENCES:]
        at = np.arange(len(place)) + MAX_LIST_SENTENCES
        opening = keys[at - np.maximum(place - 1, 0)]
        ends: NDArray[np.bool_] = sane & (index == total) & (opening == source << 8 | 1)
        return ends
