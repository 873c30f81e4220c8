"""The GPS ephemerides of a RINEX 2 or 3 navigation file."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from fixguard.errors import FixguardError
from fixguard.observations import WEEK_S, Records
from fixguard.readers.recording import Source
from fixguard_hil.gps.atmosphere import Ionosphere
from fixguard_hil.gps.codes import PRNS
from fixguard_hil.gps.orbits import EPHEMERIS, GPS_EPOCH, since_s

MAX_BYTES = 64 << 20  # A day of every constellation takes a sixth of this.
VALID_S = 4 * 3600.0  # Twice as far from its reference time as an ephemeris is meant to be used.
GPS_MODEL = ("GPSA", "GPSB")
# A record's numbers in the file's order, after its time; "-" is one that nothing here uses.
ORDER = (
    "af0 af1 af2 iode crs delta_n m0 cuc e cus sqrt_a toe cic omega0 cis"
    " i0 crc omega omega_dot i_dot - - - - health tgd"
)


def _numbers(text: str, width: int, count: int) -> list[float]:
    text = text.upper().replace("D", "E")
    return [float(text[at * width : (at + 1) * width].strip() or 0) for at in range(count)]


def _orbit(lines: list[str], indent: int) -> Records:
    orbit = np.zeros(1, EPHEMERIS)
    year, month, day, hour, minute, second = map(float, lines[0][indent : indent + 19].split())
    year += 0 if year > 99 else 1900 if year >= 80 else 2000
    clock = datetime(int(year), int(month), int(day), int(hour), int(minute))
    week, toc_s = divmod((clock + timedelta(seconds=second) - GPS_EPOCH).total_seconds(), WEEK_S)
    values = _numbers(lines[0][indent + 19 :], 19, 3)
    values += [value for line in lines[1:] for value in _numbers(line[indent:], 19, 4)]
    for name, value in zip(ORDER.split(), values, strict=False):
        if name != "-":
            orbit[name] = value
    if len(lines) < 7 or not np.isfinite(values).all() or not 4000 < orbit["sqrt_a"][0] < 6000:
        raise ValueError
    toe_s = orbit["toe"][0]
    orbit["prn"], orbit["toc"] = int(lines[0][: indent - 1].lstrip("G")), toc_s
    orbit["week"] = week + round((toc_s + since_s(toe_s, toc_s) - toe_s) / WEEK_S)
    return orbit


class _Text(Source):
    def lines(self, path: Path) -> list[str]:
        content = bytearray()
        for chunk in self._chunks(path):
            content += chunk
            if len(content) > MAX_BYTES:
                raise FixguardError(f"{path}: a navigation file may hold {MAX_BYTES >> 20} MB")
        return [
            line for line in content.decode("utf-8-sig", "replace").splitlines() if line.strip()
        ]


def read_navigation(path: Path) -> tuple[Records, Ionosphere]:
    """Every GPS ephemeris in the file, and its ionosphere: zeros if it gives none."""
    lines = _Text("rinex").lines(path)
    labels = [line[60:].strip() for line in lines]
    if "END OF HEADER" not in labels or lines[0][20:21] != "N":
        raise FixguardError(f"{path}: not a RINEX navigation file for GPS")
    indent = {"2": 3, "3": 4}.get(lines[0].strip()[0])
    if indent is None:
        raise FixguardError(f"{path}: only versions 2 and 3 of RINEX navigation files are read")
    body = labels.index("END OF HEADER") + 1
    model, orbits, at = np.zeros(8), [], 0
    try:
        for at, line in enumerate(lines):
            if at < body and (labels[at] in ("ION ALPHA", "ION BETA") or line[:4] in GPS_MODEL):
                first = 0 if labels[at] == "ION ALPHA" or line[:4] == "GPSA" else 4
                model[first : first + 4] = _numbers(line[2 if indent == 3 else 5 :], 12, 4)
            elif at >= body and (line[0] == "G" or (indent == 3 and line[:2].strip())):
                orbits.append(_orbit(lines[at : at + 7], indent))
    except (ValueError, OverflowError):
        raise FixguardError(f"{path}: damaged record at '{lines[at][:23].strip()}'") from None
    if not orbits:
        raise FixguardError(f"{path}: it holds no GPS ephemeris")
    every = np.concatenate(orbits)
    return every[(every["prn"] >= 1) & (every["prn"] <= PRNS)], model


def nearest(orbits: Records, week: int, tow_s: float) -> Records:
    """For each healthy satellite, in order of PRN, its ephemeris nearest to a time."""
    age_s = np.abs((orbits["week"] - week) * WEEK_S + orbits["toe"] - tow_s)
    order = np.argsort(age_s, kind="stable")
    usable = orbits[order[age_s[order] <= VALID_S]]
    best = usable[np.unique(usable["prn"], return_index=True)[1]]
    healthy: Records = best[best["health"] == 0]
    return healthy
