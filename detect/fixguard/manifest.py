"""Manifests: tables of recordings and what happened in them."""

import csv
import io
import math
import os
import re
import unicodedata
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard.files import write_atomically

MAX_FILE_BYTES = 32 << 20
MAX_TITLE_LINES = 50
TIMES = ("clean_until_s", "alarm_by_s")
COLUMNS = ("file", "group", "label", *TIMES)
SEPARATORS = "\t,;|"
NO_VALUE = {"", "-", "na", "n/a", "nan", "none", "null"}


class Label(StrEnum):
    CLEAN = "clean"
    SPOOFED = "spoofed"
    JAMMED = "jammed"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Row:
    path: Path
    label: Label
    group: str = ""
    clean_until_s: float | None = None
    alarm_by_s: float | None = None
    format: str = ""


def column_name(cell: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", cell.lower()).strip("_")


def _find_header(lines: list[str]) -> tuple[int, str]:
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if {"file", "label"} <= set(map(column_name, cells)):
                return index, separator
    raise ValueError("no header row with the columns 'file' and 'label'")


def _seconds(cells: dict[str, str], column: str) -> float | None:
    text = cells.get(column, "")
    if text.lower() in NO_VALUE:
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"{column} {text!r} is ambiguous: drop the comma, or make it a point")
    try:
        seconds = float(text.replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{column} {text!r} is not a number of seconds")
    return seconds


def _row(cells: dict[str, str], folder: Path) -> Row:
    file, label = cells.get("file", ""), cells.get("label", "")
    if not file or "\0" in file:
        raise ValueError("no file is named")
    if label.lower() not in set(Label):
        raise ValueError(f"label {label!r} is not one of {', '.join(Label)}")
    row = Row(
        folder / file.replace("\\", "/"),
        Label(label.lower()),
        unicodedata.normalize("NFKC", cells.get("group", "")).lower(),
        _seconds(cells, "clean_until_s"),
        _seconds(cells, "alarm_by_s"),
        cells.get("format", "").lower(),
    )
    if row.alarm_by_s is not None and row.alarm_by_s < (row.clean_until_s or 0):
        raise ValueError("alarm_by_s is before clean_until_s")
    return row


def load_manifest(path: Path) -> list[Row]:
    """Files are relative to the manifest. Only `file` and `label` are required."""
    where = str(path)
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            text = stream.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise ValueError(f"larger than {MAX_FILE_BYTES >> 20} MiB")
        lines = io.StringIO(text, newline="").readlines()
        first, separator = _find_header(lines)
        reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True, strict=True)
        header = [column_name(cell) for cell in next(reader)]
        if repeated := [name for name in COLUMNS if header.count(name) > 1]:
            raise ValueError(f"the column '{repeated[0]}' appears twice")
        for column in TIMES:  # Taken for a missing column, a misspelt one would pass every row.
            near = [name for name in header if name.startswith(column.removesuffix("_s"))]
            if near and column not in header:
                raise ValueError(f"the column '{near[0]}' should be '{column}', in seconds")
        rows = []
        where = f"{path}, line {first + 2}"
        for raw in reader:
            where = f"{path}, line {first + reader.line_num}"
            cells = [cell.strip() for cell in raw]
            if any(cells[len(header) :]):
                raise ValueError("more cells than the header has columns")
            if (
                any(cells)
                and not cells[0].startswith("#")
                and list(map(column_name, cells)) != header
            ):
                rows.append(_row(dict(zip(header, cells, strict=False)), path.parent))
    except UnicodeDecodeError as error:
        raise FixguardError(f"{path}: not UTF-8 text; save the manifest as UTF-8") from error
    except (ValueError, csv.Error) as error:
        raise FixguardError(f"{where}: {error}") from error
    if not rows:
        raise FixguardError(f"{path}: the manifest lists no recordings")
    return rows


def save_manifest(rows: list[Row], path: Path) -> None:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in rows:
        times = ["" if t is None else f"{t:.2f}" for t in (row.clean_until_s, row.alarm_by_s)]
        writer.writerow([os.path.relpath(row.path, path.parent), row.group, row.label, *times])
    write_atomically(path, text.getvalue().encode())
