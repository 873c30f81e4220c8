"""Feature tables: one labelled row of numbers for each satellite and instant."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fixguard.errors import FixguardError
from fixguard.manifest import NO_VALUE, column_name
from fixguard_train.sheets import LABELS, LINE, Sheet, read_sheet

Column = NDArray[np.float64]

# The second paper's columns, and what its wide workbook and GNSS-SDR call them.
PUBLISHED = ("prn", "do", "pd", "rx", "tow", "cp", "ec", "lc", "pc", "pip", "pqp", "tcd", "cn0")
ALIASES = {
    "carrier_doppler_hz": "do",
    "pseudorange_m": "pd",
    "rx_time": "rx",
    "tow_at_current_symbol_s": "tow",
    "carrier_phase_cycles": "cp",
    "abs_e": "ec",
    "abs_l": "lc",
    "abs_p": "pc",
    "prompt_i": "pip",
    "prompt_q": "pqp",
    "c_n0": "cn0",
    "cn0_snv_db_hz": "cn0",
}
RECORDINGS = ("recording", "file", "flight", "run", "scenario", "group")
WORDS = {
    **dict.fromkeys(["clean", "authentic", "real", "normal", "benign", "jammed", "no", "false"], 0),
    **dict.fromkeys(["spoofed", "spoof", "spoofing", "attack", "yes", "true"], 1),
}
# Numbers that can be read in only one way.
DECIMAL_COMMA = r"^[+-]?(\d*,(\d{1,2}|\d{4,}|\d+[eE].*)|(0|\d{4,})?,\d+|\d+(\.\d{3})+,\d+)$"
DECIMAL_POINT = r"^[+-]?(\d*\.(\d{1,2}|\d{4,}|\d+[eE].*)|(0|\d{4,})?\.\d+|\d+(,\d{3})+\.\d+)$"
GROUPING = "[ '\u2019\u00a0\u202f]"
MAX_VALUE = 1e30  # Models are fitted in single precision.


@dataclass(frozen=True)
class Table:
    columns: dict[str, Column]
    label: NDArray[np.int64]  # Zero is harmless; any other number is a kind of attack.
    recording: NDArray[np.int64]
    notes: list[str] = field(default_factory=list)

    def take(self, rows: NDArray[np.int64] | NDArray[np.bool_]) -> "Table":
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Table(columns, self.label[rows], self.recording[rows], self.notes)

    def need(self, names: tuple[str, ...]) -> Column:
        if missing := [name.upper() for name in names if name not in self.columns]:
            raise FixguardError(f"the table is missing the column {', '.join(missing)}")
        return np.column_stack([self.columns[name] for name in names])


def canonical(name: str) -> str:
    return ALIASES.get(column_name(name), column_name(name))


def _refuse(frame: pl.DataFrame, name: str, bad: pl.Series, why: str) -> None:
    if bad.any():
        line, value = frame.filter(bad).select(LINE, name).row(0)
        more = f" ({bad.sum():,} such cells)" if bad.sum() > 1 else ""
        shown = "an empty cell" if value is None else repr(value)
        raise ValueError(f"line {line}, column {name.upper()}: {shown} {why}{more}")


def _long(sheet: Sheet, label: str) -> tuple[pl.DataFrame, bool]:
    """Named columns. A wide table's channels go one below another, and that is said."""
    channels = sheet.channels or [None] * len(sheet.names)
    places: dict[tuple[str, int | None], str] = {}
    for at, (name, channel) in enumerate(zip(sheet.names, channels, strict=True)):
        key = (name if name == label else canonical(name), channel)
        if name and places.setdefault(key, str(at)) != str(at):
            raise ValueError(f"the column {name.upper()} appears twice")
    names = list(dict.fromkeys(name for name, _ in places))
    parts = []
    for channel in dict.fromkeys(c for c in channels if c is not None or not sheet.channels):
        picks = {name: places.get((name, channel), places.get((name, None))) for name in names}
        if missing := [name for name, place in picks.items() if place is None]:
            raise ValueError(f"the column {missing[0].upper()} is missing for channel {channel}")
        parts.append(sheet.frame.select(LINE, **{n: pl.col(str(at)) for n, at in picks.items()}))
    return pl.concat(parts, how="vertical_relaxed", rechunk=False), len(parts) > 1


def _uses_decimal_commas(frame: pl.DataFrame) -> bool:
    texts = frame.select(pl.col(pl.String), LINE)
    columns = [texts[name] for name in texts.columns[:-1]]
    with_commas = [c for c in columns if c.str.contains(",", literal=True).any()]
    if not with_commas:
        return False
    commas = any(
        c.str.replace_all(GROUPING, "").str.contains(DECIMAL_COMMA).any() for c in with_commas
    )
    points = any(c.str.contains(DECIMAL_POINT).any() for c in columns)
    if commas == points:
        for column in with_commas:
            bad = column.str.contains(r"^[+-]?[\d.]*,[\d.,]*$").fill_null(False)
            _refuse(texts, column.name, bad, "is ambiguous: use one decimal mark and no grouping")
    return commas


def _numbers(column: pl.Series, decimal_commas: bool) -> pl.Series:
    """Null where a cell is not a number."""
    if column.dtype.is_temporal():
        return column.cast(pl.Datetime("us"), strict=False).cast(pl.Float64) / 1e6
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    if column.dtype.is_nested():
        raise ValueError(f"the column {column.name.upper()} holds lists, not numbers")
    text = column.cast(pl.String)
    if not decimal_commas and not (plain := text.cast(pl.Float64, strict=False)).has_nulls():
        return plain
    text = text.str.replace_all(GROUPING, "").str.replace("\u2212", "-")
    text = text.str.replace_all("." if decimal_commas else ",", "", literal=True)
    return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _labels(frame: pl.DataFrame, name: str, decimal_commas: bool) -> NDArray[np.int64]:
    words = frame[name].cast(pl.String).str.to_lowercase().replace_strict(WORDS, default=None)
    values = _numbers(frame[name], decimal_commas).fill_null(words.cast(pl.Float64))
    bad = ~(values.is_between(0, 255) & (values == values.round())).fill_null(False)
    _refuse(frame, name, bad, "is no label: use 0 or 'clean', and 1, 2... or 'spoofed'")
    return values.to_numpy().astype(np.int64)


def _parse(sheet: Sheet, labels: tuple[str, ...], ignored: set[str]) -> Table:
    label = next(name for name in labels if name in sheet.names)
    frame, wide = _long(sheet, label)
    frame = frame.drop(ignored - {label}, strict=False)
    if frame[label].dtype == pl.String:  # Files that were joined repeat their header.
        frame = frame.filter(pl.col(label).str.to_lowercase().ne_missing(label))
    recording = np.zeros(frame.height, np.int64)
    if source := next((name for name in RECORDINGS if name in frame.columns), None):
        _refuse(frame, source, frame[source].is_null(), "names no recording")
        names = frame[source].cast(pl.String).str.to_lowercase()
        order = names.unique(maintain_order=True)
        recording = names.replace_strict(order, range(len(order))).to_numpy().astype(np.int64)
        frame = frame.drop(source)

    decimal_commas = _uses_decimal_commas(frame)
    columns, notes = {}, []
    for name in frame.columns:
        if name in (LINE, label):
            continue
        values = _numbers(frame[name], decimal_commas)
        if values.null_count() == len(values):
            words = frame[name].cast(pl.String).str.to_lowercase().drop_nulls()
            if not words.is_in(NO_VALUE).all():
                notes.append(f"{name.upper()} holds text, and is left out")
                continue
        bad = ~(values.abs() < MAX_VALUE).fill_null(False)
        _refuse(frame, name, bad, "is not a finite number; fill in or remove NaNs")
        columns[name] = values.to_numpy()
    if not columns:
        raise ValueError("no column holds numbers")
    table = Table(columns, _labels(frame, label, decimal_commas), recording, notes)
    if not wide:
        return table
    # An idle channel is all zeros, but may still show the receiver's time.
    telling = [columns["prn"]] if "prn" in columns else columns.values()
    busy = np.flatnonzero(np.logical_or.reduce([values != 0 for values in telling]))
    return table.take(busy[np.argsort(frame[LINE].to_numpy()[busy], kind="stable")])


def load_tables(paths: list[Path], label: str | None = None, ignore: tuple[str, ...] = ()) -> Table:
    """Each file is a recording of its own, or several if a column tells them apart."""
    labels = (column_name(label),) if label else LABELS
    tables: list[Table] = []
    for path in paths:
        try:
            table = _parse(read_sheet(path, labels), labels, set(map(canonical, ignore)))
        except ValueError as error:
            raise FixguardError(f"{path}: {error}") from error
        if not len(table.label):
            raise FixguardError(f"{path}: the table has no rows")
        if tables:
            if odd := sorted(table.columns.keys() ^ tables[0].columns.keys()):
                lacking = paths[0] if odd[0] in table.columns else path
                raise FixguardError(f"{lacking}: the column {odd[0].upper()} is missing")
            table = replace(table, recording=table.recording + tables[-1].recording.max() + 1)
        tables.append(table)
    return join_tables(tables)


def join_tables(tables: list[Table]) -> Table:
    """Columns come in one order whatever the files' was, so that the model is the same."""
    names = sorted(tables[0].columns, key=lambda name: ((*PUBLISHED, name).index(name), name))
    return Table(
        {name: np.concatenate([table.columns[name] for table in tables]) for name in names},
        np.concatenate([table.label for table in tables]),
        np.concatenate([table.recording for table in tables]),
        list(dict.fromkeys(note for table in tables for note in table.notes)),
    )
