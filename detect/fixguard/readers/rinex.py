"""RINEX observation files, versions 2, 3 and 4."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fixguard.errors import FixguardError
from fixguard.observations import (
    LIGHT_M_S,
    LOCK_HELD_MS,
    REPORT,
    SIGNAL,
    Band,
    Batch,
    Records,
    ReportHas,
    SignalHas,
    Stamp,
    System,
    join,
    put,
)
from fixguard.readers.recording import Recording
from fixguard.readers.sbf import GLONASS_STEP
from fixguard.readers.timeline import Timeline

Floats = NDArray[np.float64]

VERSION_LABEL = b"RINEX VERSION / TYPE"
HATANAKA_LABEL = b"CRINEX VERS"
FIELD_BYTES = 16  # F14.3, the loss-of-lock indicator and the signal strength.
MAX_TYPES = 255
MAX_LINE_BYTES = 3 + MAX_TYPES * FIELD_BYTES
MAX_GROUP_LINES = 4096
BATCH_RECORDS = 8192  # Or epochs, which may be empty.
TICKS_S = 10_000_000  # Epochs are given to a tenth of a microsecond.
TIME = rb"((?: [ \d]\d){4})([ \d]{2}\d\.\d{7})"
# Year, month to minute, second, flag and count. An event need not have a time, and Android's
# logger puts a count below ten one column early.
EPOCH_2 = re.compile(rb"(?: ([ \d]\d)" + TIME + rb"| {26})  ([0-6])([ \d]{2}\d)")
EPOCH_3 = re.compile(rb">(?: (\d{4})" + TIME + rb"| {28})  ([0-6])([ \d]{1,2}\d)")
POWER_FAILURE, NEW_SITE, SLIPS = 1, 3, 6
BREAK = ReportHas.CLOCK_RESET | ReportHas.TIME_BREAK

SYSTEMS = {
    "G": System.GPS,
    "S": System.SBAS,
    "E": System.GALILEO,
    "C": System.BEIDOU,
    "J": System.QZSS,
    "R": System.GLONASS,
    "I": System.NAVIC,
}
# Systems, band, carrier in MHz, RINEX's digit, and its tracking codes with the civil ones first.
SIGNALS = [
    ("GSJR", Band.L1, 1575.42, "1", "CEPW"),
    ("GJ", Band.L1C, 1575.42, "1", "LXS"),
    ("GJR", Band.L2, 1227.6, "2", "LXSCWPD"),
    ("GSJEI", Band.L5, 1176.45, "5", "QXIAC"),
    ("E", Band.L1, 1575.42, "1", "CXB"),
    ("E", Band.L2, 1207.14, "7", "QXIC"),
    ("EJ", Band.L6, 1278.75, "6", "CXBLS"),
    ("C", Band.L1, 1561.098, "2", "IXQC"),
    ("C", Band.L1C, 1575.42, "1", "PXD"),
    ("C", Band.L2, 1207.14, "7", "IXQDPZC"),
    ("C", Band.L5, 1176.45, "5", "PXDQ"),
    ("C", Band.L6, 1268.52, "6", "IXQC"),
]
GLONASS_MHZ = {Band.L1: 1602.0, Band.L2: 1246.0}


def is_rinex(head: bytes) -> bool:
    """True of navigation and Hatanaka files too, so that RinexLog can say what is wrong."""
    return head.startswith((VERSION_LABEL, HATANAKA_LABEL), 60)


@dataclass
class _Header:
    version: float
    types: dict[str, list[str]] = field(default_factory=dict)
    scales: dict[tuple[str, str], int] = field(default_factory=dict)
    channels: Floats = field(default_factory=lambda: np.full(100, np.nan))  # By GLONASS slot.
    strength_in_dbhz: bool = True

    def update(self, lines: list[bytes]) -> None:
        """Raises ValueError. A line with a blank start continues the one before."""
        types: list[str] = []
        scale = ("", 1)
        for line in (raw.decode("latin-1") for raw in lines):
            label = line[60:].strip()
            if label == "# / TYPES OF OBSERV":
                if line[:6].strip():
                    types = []
                    self.types = dict.fromkeys(SYSTEMS, types)
                types += line[6:60].split()
            elif label == "SYS / # / OBS TYPES":
                if line[0] != " ":
                    types = self.types[line[0]] = []
                types += line[6:60].split()
            elif label == "SYS / SCALE FACTOR":
                scale = scale if line[0] == " " else (line[0], max(int(line[2:6]), 1))
                for name in line[10:60].split() or self.types.get(scale[0], []):
                    self.scales[scale[0], name] = scale[1]
            elif label == "GLONASS SLOT / FRQ #":
                for slot, channel in re.findall(r"R([ \d]\d) +(-?\d)\b", line[:60]):
                    self.channels[int(slot)] = int(channel)
            elif label == "SIGNAL STRENGTH UNIT":
                self.strength_in_dbhz = line[:20].strip().upper() in ("DBHZ", "DB-HZ", "")
            if len(types) > MAX_TYPES:
                raise ValueError

    def names(self, letter: str, digit: str, codes: str) -> list[str] | None:
        """The types that hold a signal's range, phase, Doppler and strength."""
        if letter == "C" and self.version < 3.03 and digit in "12":
            # B1I was numbered 1 in version 3.02 alone, and B1C had yet to fly.
            if digit == "1":
                return None
            digit = "1" if any(name[1:2] == "1" for name in self.types[letter]) else "2"
        if self.version < 3:
            if "C" not in codes:
                return None
            code = "C" if "C" + digit in self.types[letter] else "P"
            # Where both are given, the second band's phase and strength are the P code's.
            code = "P" if digit == "2" and "P2" in self.types[letter] else code
            choices = [[kind + digit for kind in code + "LDS"]]
        else:
            choices = [[kind + digit + code for kind in "CLDS"] for code in codes]
        return next((names for names in choices if set(names) & set(self.types[letter])), None)


def _read_header(first: bytes, lines: list[bytes]) -> _Header:
    if first.startswith(HATANAKA_LABEL, 60):
        raise FixguardError("it is Hatanaka-compressed RINEX: expand it with crx2rnx first")
    if not first.startswith(VERSION_LABEL, 60):
        raise FixguardError("it does not begin with a RINEX header")
    if first[20:21].upper() != b"O":
        kind = "navigation" if first[20:21] in b"NGHLEJ" else "other"
        raise FixguardError(f"it is RINEX {kind} data: expected an observation file")
    if not any(line.startswith(b"END OF HEADER", 60) for line in lines):
        raise FixguardError("its RINEX header has no end")
    try:
        header = _Header(float(first[:9]))
        header.update(lines)
    except ValueError as error:
        raise FixguardError("its RINEX header is damaged") from error
    if not 2 <= header.version < 5:
        raise FixguardError(f"it is RINEX {header.version:g}: expected version 2, 3 or 4")
    if not header.types:
        raise FixguardError("its RINEX header lists no observation types")
    return header


def _week_ticks(epoch: re.Match[bytes]) -> int:
    """Raises ValueError."""
    if epoch[1] is None:
        raise ValueError
    year = int(epoch[1])
    year += 0 if year >= 100 else 2000 if year < 80 else 1900
    month, day, hour, minute = map(int, epoch[2].split())
    ticks = int(epoch[3].replace(b".", b""))
    if hour > 23 or minute > 59 or ticks >= 61 * TICKS_S:
        raise ValueError
    weekday = date(year, month, day).toordinal() % 7
    return ((weekday * 24 + hour) * 60 + minute) * 60 * TICKS_S + ticks


def _numbers(text: NDArray[np.uint8]) -> tuple[Floats, NDArray[np.bool_]]:
    """F14.3 fields, NaN where blank or zero, and whether each is well formed."""
    digits = text - np.uint8(ord("0"))
    is_digit = digits < 10
    weights = np.array([*10.0 ** np.arange(12, 2, -1), 0, 100, 10, 1])
    values: Floats = np.einsum("...i,i", digits * is_digit, weights) / 1000
    blank, minus, point = (text == ord(" ")) | (text == 0), text == ord("-"), text == ord(".")
    values[minus.any(axis=-1)] *= -1
    leading = (is_digit | blank | minus)[..., :10].all(axis=-1)
    leading &= ~(is_digit[..., :9] & ~is_digit[..., 1:10]).any(axis=-1)
    aligned = leading & point[..., 10] & is_digit[..., 11:].all(axis=-1)
    missing = (blank | point | (digits == 0)).all(axis=-1)
    values[values == 0] = np.nan
    return values, aligned | missing


def _system_signals(
    header: _Header, letter: str, text: NDArray[np.uint8]
) -> tuple[NDArray[np.bool_], list[Records]]:
    """Which of one system's records are sound, and a signal for each record in each band."""
    types = header.types[letter]
    tens = np.where(text[:, 1] == ord(" "), 0, text[:, 1] - np.uint8(ord("0"))).astype(np.int64)
    units = (text[:, 2] - np.uint8(ord("0"))).astype(np.int64)
    sound = (tens < 10) & (units < 10) & (tens + units > 0)
    satellite = np.where(sound, tens * 10 + units, 0)
    fields = text[:, 3 : 3 + len(types) * FIELD_BYTES].reshape(len(text), len(types), FIELD_BYTES)
    bands = []
    for letters, band, carrier_mhz, digit, codes in SIGNALS:
        if letter not in letters or not (names := header.names(letter, digit, codes)):
            continue
        values = np.full((4, len(text)), np.nan)
        for row, name in zip(values, names, strict=True):
            if name in types:
                row[:], formed = _numbers(fields[:, types.index(name), :14])
                row /= header.scales.get((letter, name), 1)
                sound &= formed
        range_m, cycles, doppler_hz, cn0_dbhz = values
        carrier_hz = np.full(len(text), carrier_mhz * 1e6)
        if letter == "R":
            carrier_hz = GLONASS_MHZ[band] * 1e6 * (1 + header.channels[satellite] * GLONASS_STEP)
        wavelength_mm = LIGHT_M_S * 1000 / carrier_hz
        signals = np.zeros(len(text), SIGNAL)
        signals["system"], signals["band"] = SYSTEMS[letter], band
        signals["satellite"] = satellite + 100 * (letter == "S")
        put(signals, "cn0_dbhz_q8", SignalHas.CN0, cn0_dbhz * 256, header.strength_in_dbhz)
        put(signals, "range_mm", SignalHas.RANGE, range_m * 1000, True)
        put(signals, "carrier_mm", SignalHas.CARRIER, cycles * wavelength_mm, True)
        put(signals, "range_rate_mm_s", SignalHas.RANGE_RATE, -doppler_hz * wavelength_mm, True)
        if names[1] in types:
            slipped = fields[:, types.index(names[1]), 14] & 1  # A blank is even too.
            signals["lock_ms"] = np.where(slipped, 0, LOCK_HELD_MS)
        bands.append(signals)
    return sound, bands


class RinexLog(Recording):
    def __init__(self, path: Path) -> None:
        super().__init__("rinex")
        self._path = path
        self._timeline = Timeline()
        self._header = _Header(3)
        self._ticks: int | None = None
        self._next_present = 0
        # Time, flags, number of records and whether all are there; then the records themselves.
        self._epochs: list[tuple[int, int, int, bool]] = []
        self._records: list[bytes] = []

    def __iter__(self) -> Iterator[Batch]:
        groups = self._groups()
        self._header = _read_header(*next(groups, (b"", [])))
        for first, lines in groups:
            epoch = (EPOCH_2 if self._header.version < 3 else EPOCH_3).match(first)
            try:
                if epoch is None:  # Files joined end to end.
                    yield from self._flush()
                    self._header = _read_header(first, lines)
                elif int(epoch[4]) <= POWER_FAILURE:
                    self._add_epoch(epoch, lines)
                elif int(epoch[4]) != SLIPS:  # Those repeat what the indicators have said.
                    yield from self._flush()
                    self._header.update(lines[: int(epoch[5])])
                    self._skip(lines[int(epoch[5]) :])
                    self._next_present |= BREAK if int(epoch[4]) == NEW_SITE else 0
            except (ValueError, FixguardError):
                self._skip([first, *lines])
            if len(self._records) + len(self._epochs) >= BATCH_RECORDS:
                yield from self._flush()
        yield from self._flush()

    def _lines(self) -> Iterator[list[bytes]]:
        rest = b""
        for chunk in self._chunks(self._path):
            *lines, rest = (rest + chunk).replace(b"\r", b"").split(b"\n")
            self.damage.bytes += max(len(rest) - MAX_LINE_BYTES, 0)
            rest = rest[:MAX_LINE_BYTES]
            yield lines
        yield [rest] if rest else []

    def _groups(self) -> Iterator[tuple[bytes, list[bytes]]]:
        """A header's or an epoch's first line, and the rest. A damaged count cannot shift them."""
        first: bytes | None = None
        body: list[bytes] = []
        opens = EPOCH_3.match
        for lines in self._lines():
            for line in lines:
                if first is None or opens(line) or line[60:80] == VERSION_LABEL:
                    if first is not None:
                        yield first, body
                    first, body = line, []
                    if is_rinex(line):
                        opens = EPOCH_2.match if line.lstrip().startswith(b"2") else EPOCH_3.match
                elif len(body) < MAX_GROUP_LINES:
                    body.append(line[:MAX_LINE_BYTES])
                else:
                    self.damage.bytes += len(line) + 1
        if first is not None:
            yield first, body

    def _skip(self, lines: list[bytes]) -> None:
        lost_bytes = sum(len(line) + 1 for line in lines if line.strip())
        self.damage.bytes += lost_bytes
        self.damage.places += lost_bytes > 0

    def _add_epoch(self, epoch: re.Match[bytes], lines: list[bytes]) -> None:
        ticks, count = _week_ticks(epoch), int(epoch[5])
        if self._header.version < 3:
            records, extra = self._unwrap(epoch.string, lines, count)
        else:
            lines = [line for line in lines if line.strip()]
            records, extra = lines[:count], lines[count:]
        self._skip(extra)
        self.damage.places += len(records) < count
        present, self._next_present = self._next_present, 0
        present |= BREAK if int(epoch[4]) == POWER_FAILURE else 0
        # Receivers measure on whole milliseconds of their own clock. A phone corrects that clock as
        # it goes, which moves the epoch off that grid and every range by the same time.
        if self._ticks is not None and (ticks - self._ticks) % (TICKS_S // 1000):
            present |= ReportHas.CLOCK_RESET
        self._ticks = ticks
        whole = len(records) == count and not any(line.strip() for line in extra)
        self._epochs.append(((ticks + 5) // 10, present, len(records), whole))
        self._records += records

    def _unwrap(
        self, first: bytes, lines: list[bytes], count: int
    ) -> tuple[list[bytes], list[bytes]]:
        """Version 2's records laid out as version 3's, and the lines left over."""
        start = max(count - 1, 0) // 12
        step = max(-(-len(self._header.types.get("G", [])) // 5), 1)
        end = start + count * step
        if len(lines) < end:
            raise ValueError  # Only its place tells whose a line is.
        names = b"".join(line[32:68].ljust(36) for line in [first, *lines[:start]])
        text = b"".join(line[:80].ljust(80) for line in lines[start:end])
        records = [
            names[3 * at : 3 * at + 3] + text[80 * step * at : 80 * step * (at + 1)]
            for at in range(count)
        ]
        return [b"G" + row[1:] if row[:1] == b" " else row for row in records], lines[end:]

    def _flush(self) -> Iterator[Batch]:
        if not self._epochs:
            return
        header, records = self._header, self._records
        t_us, present, counts, whole = np.array(self._epochs, np.int64).T
        self._epochs, self._records = [], []
        width = 3 + FIELD_BYTES * max(map(len, header.types.values()))
        text = np.array(records, f"S{width}").view(np.uint8).reshape(-1, width)
        sound = np.zeros(len(records), bool)
        rows, parts = [np.zeros(0, np.int64)], [np.zeros(0, SIGNAL)]
        listed_systems = 0
        for letter, types in header.types.items():
            chosen = np.flatnonzero(text[:, 0] == ord(letter))
            sound[chosen], bands = _system_signals(header, letter, text[chosen])
            rows += [chosen] * len(bands)
            parts += bands
            # Without strengths, a full list would say that nothing is heard.
            if bands and header.strength_in_dbhz and any(name[0] == "S" for name in types):
                listed_systems |= 1 << SYSTEMS[letter]
        for at in np.flatnonzero(~sound):
            self._skip([records[at].rstrip()])

        epoch_of = np.repeat(np.arange(len(counts)), counts)
        whole[epoch_of[~sound]] = False
        row, signals = np.concatenate(rows), join(parts, SIGNAL)
        # Where lines were lost, those that follow may be a later epoch's: their ranges would step.
        signals["present"][whole[epoch_of[row]] == 0] &= int(SignalHas.CN0)
        kept = np.flatnonzero(sound[row] & (signals["present"] != 0))
        kept = kept[np.argsort(row[kept], kind="stable")]
        counts = np.bincount(epoch_of[row[kept]], minlength=len(counts))
        reports = np.zeros(len(counts), REPORT)
        reports["stamp"], reports["t_us"], reports["present"] = Stamp.MEASUREMENT, t_us, present
        reports["signal_count"], reports["first_signal"] = counts, np.cumsum(counts) - counts
        reports["listed_systems"] = whole * listed_systems
        self._timeline.place(reports)
        yield Batch(reports, signals.take(kept))
