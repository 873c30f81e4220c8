"""The observations that every reader produces, as numpy views of the core's own structs.

`firmware/core/fg_observation.h` documents the fields. A field means something only when its bit is
set in the record's `present`: absent is not zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixguard._core import ffi, lib
from fixguard.motion.samples import Sample

Records = NDArray[np.void]

LIGHT_M_S = 299_792_458.0
L1_HZ = 1_575_420_000.0  # IS-GPS-200
L1_WAVELENGTH_M = LIGHT_M_S / L1_HZ
CHIP_RATE_HZ = 1_023_000  # L1 C/A and E1.
WEEK_S = 604_800
WEEK_MS = WEEK_S * 1000


def dtype_of(struct: str) -> np.dtype[np.void]:
    """The numpy layout of one of the core's structs of integers and arrays of integers."""

    def scalar(ctype: Any) -> Any:
        if ctype.kind == "array":
            return (scalar(ctype.item), ctype.length)
        return ctype.cname.removesuffix("_t")

    fields = ffi.typeof(struct).fields
    return np.dtype(
        {
            "names": [name for name, _ in fields],
            "formats": [scalar(field.type) for _, field in fields],
            "offsets": [field.offset for _, field in fields],
            "itemsize": ffi.sizeof(struct),
        }
    )


SIGNAL = dtype_of("fg_signal_t")
REPORT = dtype_of("fg_report_t")
MAX_MAGNITUDE: int = lib.FG_MAX_MAGNITUDE
LOCK_HELD_MS: int = lib.FG_LOCK_HELD_MS


class System(IntEnum):
    GPS = lib.FG_SYSTEM_GPS
    SBAS = lib.FG_SYSTEM_SBAS
    GALILEO = lib.FG_SYSTEM_GALILEO
    BEIDOU = lib.FG_SYSTEM_BEIDOU
    QZSS = lib.FG_SYSTEM_QZSS
    GLONASS = lib.FG_SYSTEM_GLONASS
    NAVIC = lib.FG_SYSTEM_NAVIC


class Band(IntEnum):
    L1 = lib.FG_BAND_L1
    L1C = lib.FG_BAND_L1C
    L2 = lib.FG_BAND_L2
    L5 = lib.FG_BAND_L5
    L6 = lib.FG_BAND_L6


class FixType(IntEnum):
    NONE = lib.FG_FIX_NONE
    TWO_D = lib.FG_FIX_2D
    THREE_D = lib.FG_FIX_3D
    HELD = lib.FG_FIX_HELD


class Stamp(IntEnum):
    NONE = lib.FG_STAMP_NONE
    NAVIGATION = lib.FG_STAMP_NAVIGATION
    MEASUREMENT = lib.FG_STAMP_MEASUREMENT
    UTC = lib.FG_STAMP_UTC
    PLACED = lib.FG_STAMP_PLACED


class SignalHas(IntFlag):
    CN0 = lib.FG_SIGNAL_CN0
    ELEVATION = lib.FG_SIGNAL_ELEVATION
    RANGE = lib.FG_SIGNAL_RANGE
    CARRIER = lib.FG_SIGNAL_CARRIER
    RANGE_RATE = lib.FG_SIGNAL_RANGE_RATE
    CORRELATORS = lib.FG_SIGNAL_CORRELATORS
    SOFTWARE = lib.FG_SIGNAL_SOFTWARE
    TAPS = lib.FG_SIGNAL_TAPS


class ReportHas(IntFlag):
    FIX_TYPE = lib.FG_REPORT_FIX_TYPE
    GEODETIC = lib.FG_REPORT_GEODETIC
    ECEF = lib.FG_REPORT_ECEF
    VELOCITY = lib.FG_REPORT_VELOCITY
    ACCURACY = lib.FG_REPORT_ACCURACY
    SATELLITES = lib.FG_REPORT_SATELLITES
    CLOCK = lib.FG_REPORT_CLOCK
    POWER = lib.FG_REPORT_POWER
    AGC = lib.FG_REPORT_AGC
    JAMMING = lib.FG_REPORT_JAMMING
    SPOOFING = lib.FG_REPORT_SPOOFING
    CLOCK_RESET = lib.FG_REPORT_CLOCK_RESET
    TIME_BREAK = lib.FG_REPORT_TIME_BREAK
    TIME_STEP = lib.FG_REPORT_TIME_STEP


@dataclass(frozen=True)
class Batch:
    """Reports in time order and the signals that they index; `motion` came before them."""

    reports: Records
    signals: Records
    motion: Sequence[Sample] = ()

    @property
    def times_us(self) -> NDArray[np.int64]:
        motion_us = np.fromiter(map(itemgetter(0), self.motion), np.float64) * 1e6
        return np.append(motion_us.round().astype(np.int64), self.reports["t_us"])


def put(
    records: Records, field: str, flag: int, values: NDArray[Any], valid: NDArray[np.bool_] | bool
) -> None:
    """Stores measurements, rounded. Any that is invalid, not finite or too large stays absent."""
    column = records[field]
    limits = np.iinfo(column.dtype)
    usable = valid & (values >= max(limits.min, -(2**62))) & (values <= min(limits.max, 2**62))
    column[...] = np.rint(np.where(usable, values, 0))
    records["present"] |= np.where(usable, int(flag), 0).astype(records["present"].dtype)


def put_direction(
    signals: Records,
    elevation_deg: NDArray[Any],
    azimuth_deg: NDArray[Any],
    valid: NDArray[np.bool_],
) -> None:
    put(signals, "elevation_deg", SignalHas.ELEVATION, elevation_deg, valid)
    put(signals, "azimuth_q8", 0, np.rint(azimuth_deg * (256 / 360)) % 256, valid)


def put_solution(
    reports: Records,
    frame: ReportHas,
    position: NDArray[Any],
    velocity_mm_s: NDArray[Any],
    valid: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Stores rows of two or three axes, in the units of `frame`. Returns those with a position.

    As with `put`, what is not finite or too large stays absent, as does a lone velocity.
    """
    placed: NDArray[np.bool_] = valid & (np.abs(position) < 2**31 - 1).all(axis=1)
    moving = placed & (np.abs(velocity_mm_s) < 1e9).all(axis=1)
    reports["position"][placed, : position.shape[1]] = np.rint(position[placed])
    reports["velocity_mm_s"][moving, : position.shape[1]] = np.rint(velocity_mm_s[moving])
    reports["present"][placed] |= int(frame)
    reports["present"][moving] |= int(ReportHas.VELOCITY)
    return placed


def group_epochs(t_us: NDArray[np.int64], signals: Records) -> Batch:
    """One placed report for each run of signals that share a time."""
    first = np.flatnonzero(np.diff(t_us, prepend=-1))
    reports = np.zeros(len(first), REPORT)
    reports["stamp"] = Stamp.PLACED
    reports["t_us"] = t_us[first]
    reports["first_signal"] = first
    reports["signal_count"] = np.minimum(np.diff(first, append=len(t_us)), 0xFFFF)
    return Batch(reports, signals)


def join(parts: list[Records], dtype: np.dtype[np.void]) -> Records:
    """Concatenates records; numpy's own would drop the structs' padding."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(dtype)
