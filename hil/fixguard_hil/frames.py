"""Epochs as bytes: UBX frames of our own class, for files, pipes and the guard's serial input.

`firmware/ubx/fg_ubx.c` reads them, and docs/formats.md has the layout.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixguard._core import lib
from fixguard.observations import LIGHT_M_S, WEEK_MS, Records, System, join, put
from fixguard_hil.epochs import EPOCH_S, TAPS, Epochs
from fixguard_hil.ublox.framing import interleave, pack

# Taps are sent over the samples' RMS, which frees them of the front end's gain.
RMS_COUNTS = 16_384
KIND: bytes = lib.FG_UBX_EPOCH.to_bytes(2)
OPENING = b"\xb5\x62" + KIND
NOT_SEARCHED = -128
HEAD = np.dtype(
    [
        ("t_ms", "<u4"),
        ("version", "u1"),
        ("count", "u1"),
        ("present", "u1"),
        ("satellites", "u1"),
        ("power_db_q8", "<i2"),
        ("week", "<i2"),
        ("tow_ms", "<u4"),
        ("ecef_cm", "<i4", 3),
        ("velocity_mm_s", "<i4", 3),
        ("accuracy_mm", "<u4"),
        ("clock_bias_ns", "<i4"),
        ("clock_drift_ns_s", "<i4"),
        ("reserved", "<u4"),
    ]
)
CHANNEL = np.dtype(
    [
        ("system", "u1"),
        ("prn", "u1"),
        ("present", "u1"),
        ("second_peak_db", "i1"),
        ("cn0_dbhz_q8", "<u2"),
        ("lock_ms", "<u2"),
        ("range_mm", "<i8"),
        ("carrier_mm", "<i8"),
        ("range_rate_mm_s", "<i4"),
        ("azimuth_deg", "<u2"),
        ("elevation_deg", "i1"),
        ("reserved", "u1"),
        ("taps", "<i2", 2 * TAPS),
    ]
)
POWER, TIME_BREAK, CLOCK_RESET, SOLVED, TIME = (1 << bit for bit in range(5))
CN0, ELEVATION, RANGE, CARRIER, RANGE_RATE, HAS_TAPS = (1 << bit for bit in range(6))


def _counts(values: NDArray[Any], limit: int) -> NDArray[Any]:
    counts: NDArray[Any] = np.rint(np.where(np.isnan(values), 0, values)).clip(-limit, limit)
    return counts


def _heads(heads: Records) -> Records:
    out = np.zeros(len(heads), HEAD)
    out["t_ms"] = np.rint(heads["t_s"] * 1000) % WEEK_MS
    out["version"] = lib.FG_UBX_EPOCH_VERSION
    out["present"] = heads["time_break"] * TIME_BREAK + heads["clock_reset"] * CLOCK_RESET
    out["present"] |= heads["solved"] * np.uint8(SOLVED)
    put(out, "power_db_q8", POWER, heads["power_db"].clip(-127, 127) * 256, True)
    put(out, "tow_ms", TIME, heads["tow_s"] * 1000, True)
    out["week"], out["satellites"] = heads["week"], heads["satellites"]
    for field, values in [
        ("ecef_cm", heads["ecef_m"] * 100),
        ("velocity_mm_s", heads["velocity_m_s"] * 1000),
        ("accuracy_mm", heads["accuracy_m"].astype(np.float64) * 1000),
        ("clock_bias_ns", heads["clock_bias_m"] * (1e9 / LIGHT_M_S)),
        ("clock_drift_ns_s", heads["clock_drift_m_s"] * (1e9 / LIGHT_M_S)),
    ]:
        out[field] = _counts(values, 2**31 - 1)
    return out


def _channels(channels: Records, power_db: NDArray[np.float32]) -> Records:
    out = np.zeros(channels.shape, CHANNEL)
    out["system"], out["prn"] = System.GPS, channels["prn"]
    put(out, "cn0_dbhz_q8", CN0, channels["cn0_dbhz"] * 256, True)
    put(out, "elevation_deg", ELEVATION, channels["elevation_deg"], True)
    put(out, "range_mm", RANGE, channels["range_m"] * 1000, True)
    put(out, "carrier_mm", CARRIER, channels["carrier_m"] * 1000, True)
    put(out, "range_rate_mm_s", RANGE_RATE, channels["range_rate_m_s"] * 1000, True)
    out["azimuth_deg"] = _counts(channels["azimuth_deg"] % 360, 360)
    out["lock_ms"] = _counts(channels["lock_s"] * 1000, lib.FG_LOCK_HELD_MS)
    second_db = channels["second_peak_db"]
    out["second_peak_db"] = np.where(np.isnan(second_db), NOT_SEARCHED, _counts(second_db, 127))
    scale = RMS_COUNTS * 10 ** (power_db.clip(-300, 300)[:, None, None] / np.float32(-20))
    taps = np.ascontiguousarray(channels["taps"]).view(np.float32) * scale
    out["taps"] = _counts(taps, 2**15 - 1)
    out["present"] |= np.isfinite(taps[..., 0]) * np.uint8(HAS_TAPS)
    return out


def size_bytes(duration_s: float, channels: int) -> int:
    """With every channel busy."""
    return round(duration_s / EPOCH_S + 1) * (8 + HEAD.itemsize + channels * CHANNEL.itemsize)


def encode(epochs: Epochs) -> bytes:
    heads = _heads(epochs.heads)
    channels = _channels(epochs.channels, epochs.heads["power_db"])
    if len(heads) and epochs.heads["t_s"][0] == EPOCH_S:
        # Readers count time from the first frame, which must therefore stand for sample 0.
        opening = np.zeros(1, HEAD)
        opening["version"] = lib.FG_UBX_EPOCH_VERSION
        heads = join([opening, heads], HEAD)
        channels = np.concatenate([np.zeros_like(channels[:1]), channels])
    busy = channels["prn"] > 0
    heads["count"] = busy.sum(axis=1)
    return interleave([pack(KIND, heads, channels, busy)])
