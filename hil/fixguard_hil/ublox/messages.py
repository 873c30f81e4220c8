"""A u-blox's periodic UBX messages. Layouts are those of its interface descriptions.

Every value comes from the tracking loops and the fix, at the message's own resolution. The
receiver's own spoofing and jamming detectors are not modelled, and never speak.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixguard.observations import L1_WAVELENGTH_M, LIGHT_M_S, Records
from fixguard_hil.epochs import Epochs
from fixguard_hil.gps.message import LEAP_S
from fixguard_hil.gps.orbits import Floats
from fixguard_hil.ublox.framing import Frames, interleave, pack
from fixguard_hil.ublox.navigation import Navigation, Navigator

# Navigation epochs from one message to the next: what an autopilot and the detector use.
RECORDED = {"RXM-RAWX": 1, "NAV-PVT": 1, "NAV-SAT": 5, "NAV-STATUS": 5, "NAV-DOP": 1}
RECORDED |= {"NAV-TIMEGPS": 5, "NAV-CLOCK": 1, "MON-RF": 5}
MAX_LOCK_MS = 64_500
NOISE_COUNTS = 100  # It is measured behind the AGC.
SPEED_ERROR_M_S = 0.08  # For each unit of dilution.
NO_SPOOFING = 1
ANTENNA_OK, ANTENNA_POWERED = 2, 1

Field = tuple[int, str, Any]  # Offset, type and value.


@cache
def _layout(size: int, places: tuple[tuple[int, str], ...]) -> np.dtype[np.void]:
    offsets, kinds = zip(*places, strict=True)
    names = list(map(str, offsets))
    return np.dtype({"names": names, "formats": kinds, "offsets": offsets, "itemsize": size})


@cache
def _limits(kind: str) -> tuple[int, int]:
    return np.iinfo(kind).min, np.iinfo(kind).max


def _fill(shape: int | tuple[int, ...], size: int, *fields: Field) -> Records:
    """Numbers are rounded and saturate; a measurement that was not made is zero."""
    records = np.zeros(shape, _layout(size, tuple(field[:2] for field in fields)))
    for offset, kind, value in fields:
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            value = np.where(np.isnan(value), 0.0, value.astype(float))
            if kind[0] != "f":
                low, high = _limits(kind)
                value = np.minimum(np.maximum(np.rint(value), low), high)
        records[str(offset)] = value
    return records


def _stamped(nav: Navigation, size: int, *fields: Field) -> Records:
    return _fill(len(nav), size, (0, "u4", nav.gps_time[1]), *fields)


def _time_accuracy_ns(nav: Navigation) -> Floats:
    return nav.accuracy_m("t") / LIGHT_M_S * 1e9


def _quality(nav: Navigation) -> NDArray[np.int64]:
    """Searching, code locked, or code and carrier locked."""
    return np.where(nav.tracked, np.where(np.isfinite(nav.channels["carrier_m"]), 7, 4), 1)


def _nav_pvt(nav: Navigation) -> Frames:
    year, month, day, second = (nav.utc.astype(f"M8[{unit}]") for unit in "YMDs")
    day_s = (second - day).astype(int)
    latitude_rad, longitude_rad, height_m = nav.geodetic.T
    north, east, down = nav.ned_m_s.T
    speed_m_s, speed_error_m_s = np.hypot(north, east), SPEED_ERROR_M_S * nav.dops["p"]
    heads = _stamped(
        nav,
        92,
        (4, "u2", year.astype(int) + 1970),
        (6, "u1", (month - year).astype(int) + 1),
        (7, "u1", (day - month).astype(int) + 1),
        (8, "u1", day_s // 3600),
        (9, "u1", day_s // 60 % 60),
        (10, "u1", day_s % 60),
        (11, "u1", 0x07 * nav.timed),
        (12, "u4", _time_accuracy_ns(nav)),
        (16, "i4", (nav.utc - second).astype(int) * 1e6 + nav.gps_time[2] * 1e9),
        (20, "u1", 3 * nav.fixed),
        (21, "u1", nav.fixed),
        (22, "u1", 0x20 | 0xC0 * nav.fixed),
        (23, "u1", nav.heads["satellites"] * nav.fixed),
        (24, "i4", np.degrees(longitude_rad) * 1e7),
        (28, "i4", np.degrees(latitude_rad) * 1e7),
        (32, "i4", height_m * 1e3),
        (36, "i4", height_m * 1e3),  # There is no geoid.
        (40, "u4", nav.accuracy_m("h") * 1e3),
        (44, "u4", nav.accuracy_m("v") * 1e3),
        (48, "i4", north * 1e3),
        (52, "i4", east * 1e3),
        (56, "i4", down * 1e3),
        (60, "i4", speed_m_s * 1e3),
        (64, "i4", np.degrees(np.arctan2(east, north)) % 360 * 1e5),
        (68, "u4", speed_error_m_s * 1e3),
        (72, "u4", np.degrees(np.arctan2(speed_error_m_s, speed_m_s)) * 1e5),
        (76, "u2", nav.dops["p"] * 100),
    )
    return pack(b"\x01\x07", heads)


def _nav_status(nav: Navigation) -> Frames:
    uptime_s = nav.heads["t_s"]
    heads = _stamped(
        nav,
        16,
        (4, "u1", 3 * nav.fixed),
        (5, "u1", nav.fixed | 0x0C * nav.timed),
        (7, "u1", NO_SPOOFING * nav.fixed << 3),
        (8, "u4", np.where(uptime_s >= nav.first_fix_s, nav.first_fix_s * 1e3, 0)),
        (12, "u4", uptime_s * 1e3),
    )
    return pack(b"\x01\x03", heads)


def _nav_dop(nav: Navigation) -> Frames:
    fields = [(4 + 2 * at, "u2", nav.dops[name] * 100) for at, name in enumerate("gptvhne")]
    return pack(b"\x01\x04", _stamped(nav, 18, *fields))


def _nav_timegps(nav: Navigation) -> Frames:
    week, _, rest_s = nav.gps_time
    heads = _stamped(
        nav,
        16,
        (4, "i4", rest_s * 1e9),
        (8, "i2", week),
        (10, "i1", LEAP_S),
        (11, "u1", 0x07 * nav.timed),
        (12, "u4", _time_accuracy_ns(nav)),
    )
    return pack(b"\x01\x20", heads)


def _nav_clock(nav: Navigation) -> Frames:
    heads = _stamped(
        nav,
        20,
        (4, "i4", nav.clock_bias_s * 1e9),
        (8, "i4", nav.held["clock_drift_m_s"] / LIGHT_M_S * 1e9),
        (12, "u4", _time_accuracy_ns(nav)),
        (16, "u4", SPEED_ERROR_M_S * nav.dops["t"] / LIGHT_M_S * 1e12),
    )
    return pack(b"\x01\x22", heads)


def _nav_sat(nav: Navigation) -> Frames:
    channels = nav.channels
    listed, located = channels["prn"] > 0, np.isfinite(channels["elevation_deg"])
    records = _fill(
        channels.shape,
        12,
        (1, "u1", channels["prn"]),
        (2, "u1", channels["cn0_dbhz"]),
        (3, "i1", np.where(located, channels["elevation_deg"], -91)),
        (4, "i2", channels["azimuth_deg"]),
        (8, "u4", _quality(nav) | nav.used << 3 | 0x910 * located),  # Healthy, with an ephemeris.
    )
    heads = _stamped(nav, 8, (4, "u1", 1), (5, "u1", listed.sum(axis=1)))
    return pack(b"\x01\x35", heads, records, listed)


def _nav_sig(nav: Navigation) -> Frames:
    listed = nav.channels["prn"] > 0
    records = _fill(
        listed.shape,
        16,
        (1, "u1", nav.channels["prn"]),
        (6, "u1", nav.channels["cn0_dbhz"]),
        (7, "u1", _quality(nav)),
        (10, "u2", 0x01 | 0x28 * nav.used),  # Healthy; range and Doppler used.
    )
    return pack(b"\x01\x43", _stamped(nav, 8, (5, "u1", listed.sum(axis=1))), records, listed)


def _nav_eoe(nav: Navigation) -> Frames:
    return pack(b"\x01\x61", _stamped(nav, 4))


def _rxm_rawx(nav: Navigation) -> Frames:
    channels, listed = nav.channels, nav.ranged
    phased = np.isfinite(channels["carrier_m"])
    # Each deviation's code is a logarithm or a small multiple, and a step is about 6 dB of C/N0.
    weakness = np.clip((50 - channels["cn0_dbhz"]) / 6, 0, 8)
    records = _fill(
        listed.shape,
        32,
        (0, "f8", channels["range_m"]),
        (8, "f8", channels["carrier_m"] / L1_WAVELENGTH_M),
        (16, "f4", channels["range_rate_m_s"] / -L1_WAVELENGTH_M),
        (21, "u1", channels["prn"]),
        (24, "u2", np.minimum(channels["lock_s"] * 1e3, MAX_LOCK_MS) * phased),
        (26, "u1", channels["cn0_dbhz"]),
        (27, "u1", 3 + weakness),
        (28, "u1", np.where(phased, 1 + weakness, 15)),
        (29, "u1", 5 + weakness),
        (30, "u1", 0x01 | 0x06 * phased),
    )
    heads = _fill(
        len(nav),
        16,
        (0, "f8", nav.receiver_s),
        (8, "u2", nav.heads["week"] * nav.timed),
        (10, "i1", LEAP_S),
        (11, "u1", listed.sum(axis=1)),
        (12, "u1", nav.timed | nav.heads["clock_reset"] << 1),
        (13, "u1", 1),
    )
    return pack(b"\x02\x15", heads, records, listed)


def _gain(nav: Navigation) -> list[Field]:
    return [(16, "u2", NOISE_COUNTS), (18, "u2", nav.agc)]


def _mon_rf(nav: Navigation) -> Frames:
    antenna = [(6, "u1", ANTENNA_OK), (7, "u1", ANTENNA_POWERED)]
    return pack(b"\x0a\x38", _fill(len(nav), 28, (1, "u1", 1), *antenna, *_gain(nav)))


def _mon_hw(nav: Navigation) -> Frames:
    antenna = [(20, "u1", ANTENNA_OK), (21, "u1", ANTENNA_POWERED)]
    return pack(b"\x0a\x09", _fill(len(nav), 60, *_gain(nav), *antenna))


def _mon_hw2(nav: Navigation) -> Frames:
    return pack(b"\x0a\x0b", _fill(len(nav), 28, (1, "u1", 160), (3, "u1", 160)))


def _sec_sig(nav: Navigation) -> Frames:
    spoofing = 1 | NO_SPOOFING * nav.fixed << 1
    return pack(b"\x27\x09", _fill(len(nav), 12, (0, "u1", 1), (8, "u1", spoofing)))


# In the order in which a ZED-F9P sends an epoch.
MESSAGES: dict[str, Callable[[Navigation], Frames]] = {
    "RXM-RAWX": _rxm_rawx,
    "NAV-PVT": _nav_pvt,
    "NAV-SAT": _nav_sat,
    "NAV-SIG": _nav_sig,
    "NAV-STATUS": _nav_status,
    "NAV-DOP": _nav_dop,
    "NAV-TIMEGPS": _nav_timegps,
    "NAV-CLOCK": _nav_clock,
    "NAV-EOE": _nav_eoe,
    "MON-HW": _mon_hw,
    "MON-HW2": _mon_hw2,
    "MON-RF": _mon_rf,
    "SEC-SIG": _sec_sig,
}


def render_ubx(
    blocks: Iterable[Epochs], rates: Mapping[str, int] = RECORDED, interval_ms: int = 200
) -> Iterator[bytes]:
    """What a u-blox would log. `rates` gives navigation epochs from one message to the next."""
    navigator, done = Navigator(), 0
    for epochs in blocks:
        if nav := navigator.pick(epochs, interval_ms):
            numbers, done = done + np.arange(len(nav)), done + len(nav)
            messages = []
            for name, rate in rates.items():
                rows, sizes = MESSAGES[name](nav)
                messages.append(Frames(rows, sizes * (numbers % rate == 0)))
            yield interleave(messages)
