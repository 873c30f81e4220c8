"""GNSS-SDR's UDP monitors. Fields are those of its gnss_synchro.proto and monitor_pvt.proto."""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fixguard._core import lib
from fixguard.observations import (
    LIGHT_M_S,
    LOCK_HELD_MS,
    REPORT,
    SIGNAL,
    WEEK_S,
    Band,
    Batch,
    FixType,
    Records,
    ReportHas,
    SignalHas,
    Stamp,
    System,
    put,
    put_solution,
)
from fixguard.readers.gnss_sdr import EPOCH_US, MAX_CHANNELS
from fixguard.readers.recording import Damage
from fixguard.readers.timeline import Timeline

Fields = dict[int, Any]  # By tag, so that a field of the wrong type is not found.

# A length below 8 KiB, then the tag that one of the messages begins with.
START = re.compile(rb".[\x00-\x1f]\x00\x00[\x08\x0a\x10]", re.DOTALL)
START_BYTES = 5
MAX_BATCH_REPORTS = 4096
WEEK_US = WEEK_S * 1_000_000
# Repeats are never as old as this: a channel that falls further back has been restarted.
RESTART_S = 5
TRACKING_LAPSE_S = 2
DOUBLE = struct.Struct("<d")

VARINT, FIXED_64, BYTES, FIXED_32 = 0, 1, 2, 5
OBSERVABLE = SYSTEM = 1 << 3 | BYTES
SIGNAL_NAME = 2 << 3 | BYTES
PRN, CHANNEL, ACQUIRED_AT, RATE_HZ, SAMPLES, TRACKED, RANGED, SLIPPED = (
    number << 3 | VARINT for number in (3, 4, 7, 10, 17, 18, 24, 27)
)
CN0_DBHZ, DOPPLER_HZ, CARRIER_RAD, CODE_SAMPLES, RANGE_M, RECEIVED_S = (
    number << 3 | FIXED_64 for number in (13, 14, 15, 16, 22, 23)
)
FIX_TIME_S, BIAS_S, DRIFT_PPM = (number << 3 | FIXED_64 for number in (3, 4, 29))
POSITION_M, VELOCITY_M_S, VARIANCE_M2 = (
    [number << 3 | FIXED_64 for number in range(first, first + 3)] for first in (5, 8, 11)
)
USED, STATUS = 20 << 3 | VARINT, 21 << 3 | VARINT

# GLONASS's channel is not sent, and so its wavelength is unknown.
SIGNALS = {
    (b"G", b"1C"): (System.GPS, Band.L1, 1575.42e6),
    (b"G", b"2S"): (System.GPS, Band.L2, 1227.6e6),
    (b"G", b"L5"): (System.GPS, Band.L5, 1176.45e6),
    (b"E", b"1B"): (System.GALILEO, Band.L1, 1575.42e6),
    (b"E", b"7X"): (System.GALILEO, Band.L2, 1207.14e6),
    (b"E", b"5X"): (System.GALILEO, Band.L5, 1176.45e6),
    (b"E", b"E6"): (System.GALILEO, Band.L6, 1278.75e6),
    (b"C", b"B1"): (System.BEIDOU, Band.L1, 1561.098e6),
    (b"C", b"B3"): (System.BEIDOU, Band.L6, 1268.52e6),
    (b"R", b"1G"): (System.GLONASS, Band.L1, math.nan),
    (b"R", b"2G"): (System.GLONASS, Band.L2, math.nan),
}


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise ValueError


def _walk(data: bytes) -> Iterator[tuple[int, Any]]:
    """Protobuf's wire format. Raises ValueError, IndexError or struct.error."""
    at = 0
    value: Any
    while at < len(data):
        tag, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
        wire = tag & 7
        if wire == FIXED_64:
            value, at = DOUBLE.unpack_from(data, at)[0], at + 8
        elif wire == VARINT:
            value, at = _varint(data, at)
        elif wire in (BYTES, FIXED_32):
            length, at = _varint(data, at) if wire == BYTES else (4, at)
            value, at = data[at : at + length], at + length
        else:
            raise ValueError
        if tag < 8 or at > len(data):
            raise ValueError
        yield tag, value


def _parse(datagram: bytes) -> list[Fields] | None:
    """Its channels, or its one fix. None if it is no monitor's."""
    try:
        pairs = list(_walk(datagram))
        fields = dict(pairs)
        if fields.keys() == {OBSERVABLE}:
            channels = [dict(_walk(value)) for _, value in pairs]
            return channels if all(SYSTEM in channel for channel in channels) else None
    except (ValueError, IndexError, struct.error):
        return None
    if SYSTEM in fields and SIGNAL_NAME in fields:
        return []  # Navigation bits.
    return [fields] if FIX_TIME_S in fields and POSITION_M[0] in fields else None


def is_monitor_capture(head: bytes) -> bool:
    """Whether `head` begins with a whole datagram of a monitor, behind its length."""
    length = int.from_bytes(head[:4], "little")
    whole = START.match(head) is not None and len(head) >= 4 + length
    return whole and _parse(head[4 : 4 + length]) is not None


class _Observation(NamedTuple):
    report: int
    t_us: int
    present: int
    system: int
    band: int
    satellite: int
    lock_ms: int
    cn0_dbhz: float
    range_m: float
    carrier_m: float
    rate_m_s: float


@dataclass
class _Channel:
    samples: int
    lock: tuple[int, int]  # The satellite, and when it was acquired.


def _fill_signals(reports: Records, observations: list[_Observation]) -> Records:
    table = np.array(observations, np.float64).reshape(-1, len(_Observation._fields))
    column = dict(zip(_Observation._fields, table.T, strict=True))
    signals = np.zeros(len(table), SIGNAL)
    for name in ("system", "band", "satellite", "lock_ms"):
        signals[name] = column[name]
    put(signals, "cn0_dbhz_q8", SignalHas.CN0, column["cn0_dbhz"] * 256, column["cn0_dbhz"] > 0)
    put(signals, "range_mm", SignalHas.RANGE, column["range_m"] * 1000, True)
    put(signals, "carrier_mm", SignalHas.CARRIER, column["carrier_m"] * 1000, True)
    put(signals, "range_rate_mm_s", SignalHas.RANGE_RATE, column["rate_m_s"] * 1000, True)
    signals["present"] |= int(SignalHas.SOFTWARE)
    rows = column["report"].astype(np.int64)
    reports["stamp"][rows] = Stamp.MEASUREMENT
    reports["t_us"][rows], reports["present"][rows] = column["t_us"], column["present"]
    reports["first_signal"][rows], reports["signal_count"][rows] = np.arange(len(rows)), 1
    return signals


def _fix_reports(fixes: list[Fields]) -> Records:
    def column(*tags: int) -> Any:
        # Protobuf leaves out a field whose value is zero.
        return np.array([[fix.get(tag, 0) for fix in fixes] for tag in tags], np.float64)

    reports = np.zeros(len(fixes), REPORT)
    time_s, bias_s, drift_ppm, used, status = column(FIX_TIME_S, BIAS_S, DRIFT_PPM, USED, STATUS)
    # The first fix moves the receiver's clock by tens of milliseconds; the system's stays put.
    reports["stamp"] = Stamp.NAVIGATION
    put(reports, "t_us", 0, (time_s - bias_s) * 1e6 % WEEK_US, True)
    fixed = (status >= 1) & (status <= 6)  # RTKLIB's: 0 is none, and 7 dead reckoning.
    types = np.where(fixed, FixType.THREE_D, FixType.NONE)
    put(reports, "fix_type", ReportHas.FIX_TYPE, types, True)
    put(reports, "satellites", ReportHas.SATELLITES, used, True)
    position_cm, velocity_mm_s = column(*POSITION_M).T * 100, column(*VELOCITY_M_S).T * 1000
    placed = put_solution(reports, ReportHas.ECEF, position_cm, velocity_mm_s, fixed)
    sigma_m = np.sqrt(column(*VARIANCE_M2).sum(axis=0))
    put(reports, "accuracy_mm", ReportHas.ACCURACY, sigma_m * 1000, placed & (sigma_m > 0))
    timed = fixed & (sigma_m > 0) & (np.abs(bias_s) < 2) & (np.abs(drift_ppm) < 1e6)
    put(reports, "clock_bias_ns", 0, bias_s * 1e9, timed)
    put(reports, "clock_drift_ns_s", 0, drift_ppm * 1e3, timed)
    put(reports, "clock_accuracy_ns", ReportHas.CLOCK, sigma_m * (1e9 / LIGHT_M_S), timed)
    return reports


class MonitorStream:
    """Takes datagrams, each behind its length as 32 bits, in pieces of any size."""

    def __init__(self) -> None:
        self._timeline = Timeline()
        self._damage = Damage()
        self._found = False
        self._pending = b""
        self._channels: dict[int, _Channel] = {}
        self._tracked_s = -math.inf  # When TrackingMonitor last spoke.
        self._from_tracking = True
        self._fix_s = -math.inf

    @property
    def format(self) -> str | None:
        return "gnss-sdr-monitor" if self._found else None

    @property
    def damage(self) -> Damage:
        return Damage(self._damage.bytes, self._damage.places)

    def feed(
        self, data: bytes, *, last: bool = False, host_us: int = lib.FG_NO_HOST_TIME
    ) -> Iterator[Batch]:
        """`last` gives up on an unfinished datagram. `host_us` is a live link's monotonic clock."""
        observations: list[_Observation] = []
        fixes: dict[int, Fields] = {}
        for fields in self._messages(data, last):
            row = len(observations) + len(fixes)
            if SYSTEM not in fields:
                if self._is_new_fix(fields):
                    fixes[row] = fields
            elif observation := self._observe(row, fields):
                observations.append(observation)
            if row >= MAX_BATCH_REPORTS:
                yield self._batch(observations, fixes, host_us)
                observations, fixes = [], {}
        if observations or fixes:
            yield self._batch(observations, fixes, host_us)

    def _messages(self, data: bytes, last: bool) -> Iterator[Fields]:
        data, at = self._pending + data, 0
        while start := START.search(data, at):
            self._damage.skip(start.start() - at)
            at = start.start()
            end = at + 4 + data[at] + 256 * data[at + 1]
            if end > len(data) and not last:
                break
            messages = _parse(data[at + 4 : end]) if end <= len(data) else None
            if messages is None:
                self._damage.skip(1)
                at += 1
            else:
                self._found, at = True, end
                self._damage.end_skip()
                yield from messages
        else:
            resume = len(data) if last else max(at, len(data) - START_BYTES + 1)
            self._damage.skip(resume - at)
            at = resume
        self._pending = data[at:]

    def _is_new_fix(self, fields: Fields) -> bool:
        time_s = fields[FIX_TIME_S] - fields.get(BIAS_S, 0)
        if not abs(time_s) < 1e9 or self._fix_s - RESTART_S < time_s <= self._fix_s:
            return False
        self._fix_s = time_s
        return True

    def _observe(self, row: int, fields: Fields) -> _Observation | None:
        """None for a repeat, and for a channel that is idle or still acquiring."""
        kind = SIGNALS.get((fields[SYSTEM], fields.get(SIGNAL_NAME, b"")))
        satellite, number = fields.get(PRN, 0), fields.get(CHANNEL, 0)
        rate_hz, samples = fields.get(RATE_HZ, 0), fields.get(SAMPLES, 0)
        tracked = TRACKED in fields and rate_hz and samples
        if not (kind and tracked and 0 < satellite < 256 and number < MAX_CHANNELS):
            return None
        time_s = samples / rate_hz
        channel = self._channels.get(number)
        present = 0
        if channel and samples < channel.samples - RESTART_S * rate_hz:
            self._channels, self._tracked_s, channel = {}, -math.inf, None
            present = ReportHas.CLOCK_RESET | ReportHas.TIME_BREAK
        # Monitor tells of the same signals later, with ranges against another clock.
        from_tracking = RECEIVED_S not in fields
        if from_tracking:
            self._tracked_s = time_s
        elif time_s < self._tracked_s + TRACKING_LAPSE_S:
            return None
        if channel and samples <= channel.samples:
            return None
        if from_tracking != self._from_tracking:
            self._from_tracking = from_tracking
            present |= ReportHas.CLOCK_RESET
        lock = (satellite, fields.get(ACQUIRED_AT, 0))
        locked = channel is not None and channel.lock == lock and SLIPPED not in fields
        self._channels[number] = _Channel(samples, lock)

        system, band, carrier_hz = kind
        range_m = fields.get(RANGE_M, math.nan) if RANGED in fields else math.nan
        if from_tracking and band == Band.L1:
            # A code period starts at a whole millisecond of satellite time; the rest is the range.
            within_s = (samples % rate_hz + fields.get(CODE_SAMPLES, 0)) / rate_hz
            range_m = within_s % 1e-3 * LIGHT_M_S
        wavelength_m = LIGHT_M_S / carrier_hz
        return _Observation(
            row,
            math.ceil(time_s * 1e6 / EPOCH_US) * EPOCH_US % WEEK_US,
            present,
            system,
            band,
            satellite,
            LOCK_HELD_MS if locked else 0,
            fields.get(CN0_DBHZ, 0),
            range_m,
            fields.get(CARRIER_RAD, 0) / math.tau * wavelength_m,
            -fields.get(DOPPLER_HZ, 0) * wavelength_m,
        )

    def _batch(
        self, observations: list[_Observation], fixes: dict[int, Fields], host_us: int
    ) -> Batch:
        reports = np.zeros(len(observations) + len(fixes), REPORT)
        with np.errstate(all="ignore"):
            signals = _fill_signals(reports, observations)
            if fixes:
                reports[list(fixes)] = _fix_reports(list(fixes.values()))
        self._timeline.place(reports, host_us)
        # No transmitter can step a count of samples.
        counted = reports["signal_count"] > 0
        reports["present"][counted] &= 0xFFFF ^ int(ReportHas.TIME_STEP)
        reports["time_step_s"][counted] = 0
        return Batch(reports, signals)
