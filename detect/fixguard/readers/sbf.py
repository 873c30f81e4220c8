"""Septentrio SBF blocks, a whole chunk at a time. Layouts are the SBF Reference Guide's."""

import struct
from binascii import crc_hqx
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fixguard._core import lib
from fixguard.observations import (
    LIGHT_M_S,
    LOCK_HELD_MS,
    REPORT,
    SIGNAL,
    WEEK_MS,
    Band,
    Batch,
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

SYNC = b"$@"
HEADER = struct.Struct("<2xHHH")  # Checksum, block number and revision, length.
MIN_BLOCK_BYTES = 16
# Two antennas' measurements fit. A damaged length holds a live link up for this many bytes.
MAX_BLOCK_BYTES = 1 << 14
NO_DIRECTION = (-128, 0)
L1_FRONT_ENDS = (0, 8)  # The main antenna's: for GPS and Galileo, or for every system.
L1_BAND_HZ = (1_559_000_000, 1_610_000_000)

PVT_CARTESIAN, PVT_GEODETIC = 4006, 4007
SAT_VISIBILITY, CHANNEL_STATUS, RECEIVER_STATUS = 4012, 4013, 4014
MEAS_EPOCH, RF_STATUS = 4027, 4092
# The blocks that are read, and the bytes that each has at least.
LEAST_BYTES = {
    PVT_CARTESIAN: 88,
    PVT_GEODETIC: 88,
    SAT_VISIBILITY: 16,
    CHANNEL_STATUS: 20,
    RECEIVER_STATUS: 32,
    MEAS_EPOCH: 20,
    RF_STATUS: 20,
}
# First and last SVID, system, first satellite.
SERIES = [
    (1, 37, System.GPS, 1),
    (38, 61, System.GLONASS, 1),
    (63, 68, System.GLONASS, 25),
    (71, 106, System.GALILEO, 1),
    (120, 140, System.SBAS, 120),
    (141, 180, System.BEIDOU, 1),
    (181, 190, System.QZSS, 1),
    (191, 197, System.NAVIC, 1),
    (198, 215, System.SBAS, 141),
    (216, 222, System.NAVIC, 8),
    (223, 245, System.BEIDOU, 41),
]
# Signal numbers by band and carrier in MHz. The core follows one signal in each band, so those with
# none, such as the P codes, serve only as the reference for a satellite's other signals.
SIGNALS = {
    (Band.L1, 1575.42): [0, 6, 17, 24, 38],
    (Band.L1, 1561.098): [28],
    (Band.L1, 1602.0): [8],
    (Band.L1C, 1575.42): [5, 13, 32],
    (Band.L2, 1227.6): [3, 7],
    (Band.L2, 1246.0): [11],
    (Band.L2, 1207.14): [21, 29, 34],
    (Band.L5, 1176.45): [4, 14, 15, 20, 25, 26],
    (Band.L6, 1278.75): [19, 27],
    (Band.L6, 1268.52): [30],
    (None, 1575.42): [1, 33],
    (None, 1227.6): [2],
    (None, 1602.0): [9],
    (None, 1246.0): [10],
    (None, 1202.025): [12],
    (None, 1191.795): [22],
    (None, 1176.45): [39],
}
GLONASS_STEP = 0.5625 / 1602  # One channel, as a share of the carrier in either band.


def _layout(**fields: str) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()))


MAIN_SIGNAL = _layout(
    channel="u1",
    type="u1",
    svid="u1",
    code_high="u1",
    code_low="<u4",
    doppler="<i4",
    carrier_low="<u2",
    carrier_high="i1",
    cn0="u1",
    lock_s="<u2",
    info="u1",
    others="u1",
)
OTHER_SIGNAL = _layout(
    type="u1",
    lock_s="u1",
    cn0="u1",
    highs="i1",
    carrier_high="i1",
    info="u1",
    code_low="<u2",
    carrier_low="<u2",
    doppler_low="<u2",
)
SOLUTION = _layout(
    header="V14",
    mode="u1",
    error="u1",
    position="3<f8",
    undulation_m="<f4",
    velocity_m_s="3<f4",
    course_deg="<f4",
    bias_ms="<f8",
    drift_ppm="<f4",
    systems="V2",
    satellites="u1",
)
ACCURACY = _layout(before="V90", horizontal_cm="<u2", vertical_cm="<u2")  # From revision 2.


def _tables() -> tuple[Ints, Ints, Ints, Floats]:
    systems, satellites = np.zeros((2, 256), np.int64)
    for first, last, system, first_satellite in SERIES:
        systems[first : last + 1] = system
        satellites[first : last + 1] = np.arange(last - first + 1) + first_satellite
    bands, carriers_hz = np.full(64, -1), np.full(64, np.nan)
    for (band, carrier_mhz), numbers in SIGNALS.items():
        bands[numbers] = -1 if band is None else band
        carriers_hz[numbers] = carrier_mhz * 1e6
    return systems, satellites, bands, carriers_hz


_SYSTEMS, _SATELLITES, _BANDS, _CARRIERS_HZ = _tables()


@dataclass(frozen=True)
class Run:
    """Good blocks that follow one another with nothing between them."""

    start: int
    end: int
    blocks: list[tuple[int, int, int]]  # Number, start and end of those that are read.


def find_runs(data: bytes, last: bool) -> tuple[list[Run], int]:
    """Also returns where a block may begin that has not all arrived."""
    runs = []
    size = len(data)
    # Looking for one byte is several times as fast, and NMEA has none of these.
    at = data.find(SYNC) if b"@" in data else -1
    while at >= 0:
        start, blocks, unfinished = at, [], False
        while data.startswith(SYNC, at):
            if at + HEADER.size > size:
                unfinished = True
                break
            checksum, identity, length = HEADER.unpack_from(data, at)
            if length % 4 or not MIN_BLOCK_BYTES <= length <= MAX_BLOCK_BYTES:
                break
            unfinished = at + length > size
            if unfinished or crc_hqx(data[at + 4 : at + length], 0) != checksum:
                break
            if identity & 0x1FFF in LEAST_BYTES:
                blocks.append((identity & 0x1FFF, at, at + length))
            at += length
        if at > start:
            runs.append(Run(start, at, blocks))
        if unfinished and not last:
            return runs, at
        at = data.find(SYNC, at + 1)
    half_sync = not last and data.endswith(SYNC[:1]) and not (runs and runs[-1].end == size)
    return runs, size - half_sync


def _gather(data: bytes, starts: Ints, dtype: np.dtype[np.void]) -> Records:
    if not len(starts):
        return np.zeros(0, dtype)
    # Indexing opaque records copies each whole, not field by field.
    count = len(data) - dtype.itemsize + 1
    everywhere: Records = np.ndarray(count, f"V{dtype.itemsize}", data, 0, (1,))
    return everywhere[starts].view(dtype)


def _sub_blocks(at: int, end: int, count: int, size: int, least_bytes: int) -> range:
    if count and (size < least_bytes or at + count * size > end):
        raise ValueError
    return range(at, at + count * size, max(size, 1))


def _nested(
    data: bytes, start: int, end: int, count_at: int, least_bytes: tuple[int, int]
) -> list[int]:
    """Where each sub-block begins, when each is followed by as many of its own as it says."""
    count, size, inner_size = data[start + 14 : start + 17]
    starts, at = [], start + 20
    for _ in range(count):
        if at + least_bytes[0] > end:
            raise ValueError
        starts.append(at)
        at += size + data[at + count_at] * inner_size
    if count and (at > end or size < least_bytes[0] or inner_size < least_bytes[1]):
        raise ValueError
    return starts


def _signed(byte: int) -> int:
    return (byte ^ 128) - 128


def _directions_deg(data: bytes, number: int, start: int, end: int) -> list[tuple[int, int]]:
    """Elevation and azimuth."""
    by_svid = [NO_DIRECTION] * 256
    if number == CHANNEL_STATUS:
        for at in _nested(data, start, end, 9, (12, 0)):
            by_svid[data[at]] = _signed(data[at + 8]), (data[at + 5] & 1) * 256 + data[at + 4]
    else:
        for at in _sub_blocks(start + 16, end, data[start + 14], data[start + 15], 6):
            azimuth, elevation = struct.unpack_from("<Hh", data, at + 2)
            by_svid[data[at]] = round(elevation / 100), round(azimuth / 100)
    return by_svid


def _power_db(data: bytes, start: int, end: int) -> float:
    for at in _sub_blocks(start + 32, end, data[start + 28], data[start + 29], 4):
        front_end, gain_db, variance = data[at], _signed(data[at + 1]), data[at + 2]
        if front_end in L1_FRONT_ENDS and gain_db != -128:
            # The gain moves in whole decibels; the samples' variance, nominally 100, has the rest.
            return float(10 * np.log10((variance or 100) / 100)) - gain_db
    return np.nan


def _flags(data: bytes, start: int, end: int) -> tuple[int, int]:
    """Jamming and spoofing."""
    jamming = lib.FG_FLAG_CLEAR
    for at in _sub_blocks(start + 20, end, data[start + 14], data[start + 15], 7):
        centre_hz, width_khz, info = struct.unpack_from("<IHB", data, at)
        reach_hz = width_khz * 500
        if info >> 6 == 0 and L1_BAND_HZ[0] - reach_hz <= centre_hz <= L1_BAND_HZ[1] + reach_hz:
            # Cancelled by the receiver, or not mitigated. A notch set by hand says nothing.
            level = {2: lib.FG_FLAG_WARNING, 8: lib.FG_FLAG_CRITICAL}.get(info & 15, 0)
            jamming = max(jamming, level)
    # The receiver's own tests raise the first bit, and failed authentication the second.
    return jamming, min(data[start + 16] & 3, lib.FG_FLAG_CRITICAL)


def _solutions(data: bytes, blocks: Ints, reports: Records) -> None:
    number, start, end = blocks.T
    fields = _gather(data, start, SOLUTION)
    mode = fields["mode"] & 15
    fixed = (mode != 0) & (fields["error"] == 0)
    types = np.where(fields["mode"] >> 7, FixType.TWO_D, FixType.THREE_D)
    types = np.where(fixed, np.where(mode == 3, FixType.HELD, types), FixType.NONE)
    put(reports, "fix_type", ReportHas.FIX_TYPE, types, True)
    used = fields["satellites"]
    put(reports, "satellites", ReportHas.SATELLITES, used, used != 255)

    # The do-not-use value is out of range.
    position, velocity_mm_s = fields["position"], fields["velocity_m_s"].astype(np.float64) * 1000
    geodetic, degrees_e7 = number == PVT_GEODETIC, position[:, :2] * (1e7 * 180 / np.pi)
    placed = put_solution(
        reports, ReportHas.GEODETIC, degrees_e7, velocity_mm_s[:, :2], fixed & geodetic
    ) | put_solution(reports, ReportHas.ECEF, position * 100, velocity_mm_s, fixed & ~geodetic)

    stated = end - start >= ACCURACY.itemsize
    accuracy = _gather(data, start[stated], ACCURACY)
    sigma_mm = np.full((2, len(start)), np.nan)
    for row, name in zip(sigma_mm, ["horizontal_cm", "vertical_cm"], strict=True):
        row[stated] = np.where(accuracy[name] == 0xFFFF, np.nan, accuracy[name] * 5.0)  # Two sigma.
    put(reports, "accuracy_mm", ReportHas.ACCURACY, sigma_mm[0], placed)
    bias_ns, drift_ns_s = fields["bias_ms"] * 1e6, fields["drift_ppm"] * 1e3
    timed = fixed & (np.abs(bias_ns) < 2e9) & (np.abs(drift_ns_s) < 2e9)
    put(reports, "clock_bias_ns", 0, bias_ns, timed)
    put(reports, "clock_drift_ns_s", 0, drift_ns_s, timed)
    # Every satellite is above, so the clock is known about as well as the height.
    put(reports, "clock_accuracy_ns", ReportHas.CLOCK, sigma_mm[1] * (1e6 / LIGHT_M_S), timed)


def _number(fields: Records) -> Ints:
    low = (fields["type"] & 31).astype(np.int64)
    number: Ints = np.where(low == 31, 32 + (fields["info"] >> 3), low)
    return number


def _joined(high: NDArray[np.int8], low: NDArray[np.uint16], lowest: int) -> Floats:
    """A number that is stored in two parts; its lowest value means that there is none."""
    return np.where((high == lowest) & (low == 0), np.nan, high * 65536.0 + low)


def _measurements(data: bytes, starts: Ints, other_bytes: Ints) -> tuple[Ints, Ints, Records]:
    """Each signal's main sub-block, as an index into `starts`, its SVID, and the signals.

    `other_bytes` is, for each main sub-block, its size and the size of those that follow it.
    """
    main = _gather(data, starts, MAIN_SIGNAL)
    counts = main["others"].astype(np.int64)
    parent = np.repeat(np.arange(len(main)), counts)
    place = np.arange(len(parent)) - (np.cumsum(counts) - counts)[parent]
    first_bytes, step_bytes = other_bytes[parent].T
    other = _gather(data, starts[parent] + first_bytes + place * step_bytes, OTHER_SIGNAL)

    def both(name: str) -> NDArray[np.generic]:
        return np.concatenate([main[name], other[name]])

    owner = np.append(np.arange(len(main)), parent)
    number = np.append(_number(main), _number(other))
    by_channel = (number >= 8) & (number <= 11)
    channel = np.where(by_channel[: len(main)], (main["info"] >> 3) - 8.0, np.nan)
    carrier_hz = _CARRIERS_HZ[number] * np.where(by_channel, 1 + channel[owner] * GLONASS_STEP, 1)
    wavelength_mm = LIGHT_M_S * 1000 / carrier_hz

    range_mm = (main["code_high"] & 15) * 2.0**32 + main["code_low"]
    range_mm[range_mm == 0] = np.nan
    code_high = other["highs"] << 5 >> 5
    range_mm = np.append(range_mm, range_mm[parent] + _joined(code_high, other["code_low"], -4))
    rate_mm_s = np.where(main["doppler"] == -(2**31), np.nan, main["doppler"] * -1e-4)
    rate_mm_s *= wavelength_mm[: len(main)]
    offset_hz = _joined(other["highs"] >> 3, other["doppler_low"], -16) * 1e-4
    rate_mm_s = np.append(rate_mm_s, rate_mm_s[parent] - offset_hz * wavelength_mm[len(main) :])
    cycles = _joined(both("carrier_high").astype(np.int8), both("carrier_low").astype("u2"), -128)
    locked = np.append(main["lock_s"] != 0xFFFF, other["lock_s"] != 0xFF)
    cn0 = both("cn0").astype(np.int64)
    svid = main["svid"][owner].astype(np.int64)

    signals = np.zeros(len(owner), SIGNAL)
    signals["system"], signals["satellite"] = _SYSTEMS[svid], _SATELLITES[svid]
    signals["band"] = _BANDS[number]
    put(signals, "cn0_dbhz_q8", SignalHas.CN0, (cn0 + 40) * 64, cn0 != 255)
    put(signals, "range_mm", SignalHas.RANGE, range_mm, True)
    put(signals, "range_rate_mm_s", SignalHas.RANGE_RATE, rate_mm_s, True)
    put(signals, "carrier_mm", SignalHas.CARRIER, range_mm + cycles * wavelength_mm / 1e3, locked)
    signals["lock_ms"] = np.minimum(both("lock_s").astype(np.int64) * 1000, LOCK_HELD_MS) * locked
    main_antenna = both("type").astype(np.uint8) >> 5 == 0
    kept = np.flatnonzero(main_antenna & (_BANDS[number] >= 0) & (_SATELLITES[svid] > 0))
    kept = kept[np.argsort(owner[kept], kind="stable")]
    return owner[kept], svid[kept], signals.take(kept)


class SbfDecoder:
    def __init__(self) -> None:
        self.malformed = 0  # Blocks whose checksum is good but whose counts overrun them.
        self.malformed_bytes = 0
        self._directions_deg = [NO_DIRECTION] * 256
        self._uptime_s = 0

    def decode(self, data: bytes, blocks: list[tuple[int, int, int]]) -> Batch:
        """One report for each block, not yet placed; empty if the block has nothing to report."""
        reports = np.zeros(len(blocks), REPORT)
        power_db = np.full(len(blocks), np.nan)
        solutions: list[int] = []
        epochs: list[tuple[int, int, int, int, int]] = []
        starts: list[int] = []
        skies = [self._directions_deg]
        for row, (number, start, end) in enumerate(blocks):
            try:
                if end - start < LEAST_BYTES[number]:
                    raise ValueError
                if number == MEAS_EPOCH:
                    found = _nested(data, start, end, 19, (20, 12))
                    if not data[start + 17] & 0x80:  # Scrambled, without the maker's permission.
                        sizes = data[start + 15], data[start + 16]
                        epochs.append((row, len(found), len(skies) - 1, *sizes))
                        starts += found
                elif number in (PVT_CARTESIAN, PVT_GEODETIC):
                    solutions.append(row)
                elif number == RECEIVER_STATUS:
                    power_db[row] = _power_db(data, start, end)
                    uptime_s = int.from_bytes(data[start + 16 : start + 20], "little")
                    if uptime_s < self._uptime_s:
                        reports["present"][row] = ReportHas.CLOCK_RESET | ReportHas.TIME_BREAK
                    self._uptime_s = uptime_s
                elif number == RF_STATUS:
                    reports["jamming"][row], reports["spoofing"][row] = _flags(data, start, end)
                    reports["present"][row] = ReportHas.JAMMING | ReportHas.SPOOFING
                else:
                    skies.append(_directions_deg(data, number, start, end))
            except ValueError:
                self.malformed += 1
                self.malformed_bytes += end - start
        self._directions_deg = skies[-1]

        table = np.array(blocks, np.int64).reshape(-1, 3)
        put(reports, "power_db_q8", ReportHas.POWER, power_db * 256, True)
        if solutions:
            filled = np.zeros(len(solutions), REPORT)
            with np.errstate(all="ignore"):
                _solutions(data, table[solutions], filled)
            reports[solutions] = filled
        week_ms = _gather(data, table[:, 1] + 8, _layout(ms="<u4"))["ms"].astype(np.int64)
        reports["stamp"] = np.where(week_ms <= WEEK_MS, Stamp.NAVIGATION, Stamp.NONE)
        reports["t_us"] = week_ms * 1000
        if not epochs:
            return Batch(reports, np.zeros(0, SIGNAL))
        return _with_signals(data, reports, np.array(epochs), np.array(starts, np.int64), skies)


def _with_signals(
    data: bytes, reports: Records, epochs: Ints, starts: Ints, skies: list[list[tuple[int, int]]]
) -> Batch:
    rows, counts, sky = epochs[:, :3].T
    epoch = np.repeat(np.arange(len(epochs)), counts)
    owner, svid, signals = _measurements(data, starts, epochs[epoch, 3:])
    # The core takes an elevation only along with a measurement, so each gets the latest.
    elevation_deg, azimuth_deg = np.array(skies)[sky[epoch[owner]], svid].T
    put_direction(signals, elevation_deg, azimuth_deg, np.abs(elevation_deg) <= 90)
    counts = np.bincount(epoch[owner], minlength=len(epochs))
    reports["signal_count"][rows] = counts
    reports["first_signal"][rows] = np.cumsum(counts) - counts
    reports["listed_systems"][rows] = 0xFF
    return Batch(reports, signals)
