"""The NMEA sentences that a u-blox sends until it is told not to."""

import math
from collections.abc import Callable
from functools import reduce
from operator import xor

from fixguard_hil.ublox.navigation import Navigation

KNOT_M_S = 1852 / 3600
PER_GSV = 4


def _sentence(body: str) -> bytes:
    return f"${body}*{reduce(xor, body.encode()):02X}\r\n".encode()


def _utc(nav: Navigation, row: int, pattern: str, size: int) -> str:
    return str(nav.utc[row].item().strftime(pattern))[:size] if nav.timed[row] else ""


def _place(nav: Navigation, row: int) -> str:
    parts = []
    for angle_rad, digits, signs in zip(nav.geodetic[row, :2], (2, 3), ("NS", "EW"), strict=True):
        degrees, minutes = divmod(round(abs(math.degrees(angle_rad)) * 60, 5), 60)
        parts += [f"{degrees:0{digits}.0f}{minutes:08.5f}", signs[int(angle_rad < 0)]]
    return ",".join(parts) if nav.fixed[row] else ",,,"


def _rmc(nav: Navigation, row: int) -> bytes:
    north, east, _ = nav.ned_m_s[row]
    course_deg = math.degrees(math.atan2(east, north)) % 360
    motion = f"{math.hypot(north, east) / KNOT_M_S:.3f},{course_deg:.2f}"
    status, motion, mode = ("A", motion, "A") if nav.fixed[row] else ("V", ",", "N")
    time, date = _utc(nav, row, "%H%M%S.%f", 9), _utc(nav, row, "%d%m%y", 6)
    return _sentence(f"GNRMC,{time},{status},{_place(nav, row)},{motion},{date},,,{mode},V")


def _gga(nav: Navigation, row: int) -> bytes:
    fix = "0,00,99.99,,,,"
    if nav.fixed[row]:
        fix = f"1,{min(nav.heads['satellites'][row], 12):02},{nav.dops['h'][row]:.2f}"
        fix += f",{nav.geodetic[row, 2]:.1f},M,0.0,M"
    return _sentence(f"GNGGA,{_utc(nav, row, '%H%M%S.%f', 9)},{_place(nav, row)},{fix},,")


def _gsv(nav: Navigation, row: int) -> bytes:
    columns = {"prn": 2, "elevation_deg": 2, "azimuth_deg": 3, "cn0_dbhz": 2}
    satellites = [
        "".join(
            f",{channel[name]:0{digits}.0f}" if channel[name] >= 0 else ","
            for name, digits in columns.items()
        )
        for channel in nav.channels[row]
        if channel["prn"]
    ]
    groups = [satellites[at : at + PER_GSV] for at in range(0, len(satellites) or 1, PER_GSV)]
    return b"".join(
        _sentence(f"GPGSV,{len(groups)},{number},{len(satellites):02}{''.join(group)},1")
        for number, group in enumerate(groups, 1)
    )


SENTENCES: dict[str, Callable[[Navigation, int], bytes]] = {"RMC": _rmc, "GGA": _gga, "GSV": _gsv}
