"""CSV, Excel and Parquet files as named columns, however people have saved them."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import fastexcel
import polars as pl

from fixguard.errors import FixguardError
from fixguard.manifest import MAX_TITLE_LINES, SEPARATORS, column_name

MAX_FILE_BYTES = 2 << 30
MAX_COLUMNS = 1024
MAX_LINE_CHARS = 1 << 16
HEAD_ROWS = MAX_TITLE_LINES + 10
PARQUET_MAGIC = b"PAR1"
WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
LABELS = ("output", "label", "class", "target", "spoofed", "attack", "y")
LINE = "#line"  # No column's name can be this.
CELL_ERROR = r"^#(N/A|N/V|[A-Z/0]+[!?])$"  # A spreadsheet's, such as #DIV/0!.
TOTAL = r"(?i)^((grand )?totals?|sum):?$"
CHANNEL = re.compile(r"(?:ch(?:an(?:nel)?)?)?_?(\d{1,3})")


@dataclass(frozen=True)
class Sheet:
    """`frame` has a column for each of `names`, in order, and then LINE."""

    names: list[str]
    channels: list[int | None] | None  # From the second header row of a wide table.
    frame: pl.DataFrame


@dataclass(frozen=True)
class _Header:
    names: list[str]
    channels: list[int | None] | None
    end: int  # The first row after it.


def _find_header(rows: list[list[str]], labels: tuple[str, ...]) -> _Header | None:
    for index, row in enumerate(rows[: MAX_TITLE_LINES + 1]):
        names = [column_name(cell) for cell in row]
        if sum(map(bool, names)) < 2 or not set(labels) & set(names):
            continue
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"more than {MAX_COLUMNS} columns")
        below = [column_name(cell) for cell in rows[index + 1]] if index + 1 < len(rows) else []
        found = [CHANNEL.fullmatch(cell) for cell in below]
        names += [""] * (len(below) - len(names))
        # Each name of a wide table spans its channels: repeated, or merged and so blank.
        spans = len(set(names) - {""}) * 2 <= sum(map(bool, found))
        if not (spans and all(match or not cell for match, cell in zip(found, below, strict=True))):
            return _Header(names[: len(row)], None, index + 1)
        for at in range(1, len(found)):
            names[at] = names[at] or (names[at - 1] if found[at] else "")
        channels = [int(match[1]) if match else None for match in found]
        return _Header(names, channels + [None] * (len(names) - len(found)), index + 2)
    return None


def _no_header(labels: tuple[str, ...]) -> ValueError:
    return ValueError(
        f"the label column is missing: no header row has {', '.join(map(repr, labels))}"
        " (--label names another)"
    )


def _head_lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(islice(iter(lambda: stream.readline(MAX_LINE_CHARS), ""), HEAD_ROWS))


def _split(lines: list[str], separator: str) -> list[list[str]]:
    return [
        next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines
    ]


def _read_text(path: Path, labels: tuple[str, ...]) -> tuple[_Header, pl.DataFrame]:
    lines = _head_lines(path)
    for separator in SEPARATORS:
        if header := _find_header(_split(lines, separator), labels):
            break
    else:
        raise _no_header(labels)
    content = path.read_bytes()
    start = content.index(lines[0].encode()) + len("".join(lines[: header.end]).encode())
    # One column more than the header has, so that a row with too many cells shows.
    spare = f"{separator.join(map(str, range(len(header.names) + 1)))}{lines[0][-1]}".encode()
    body = io.BytesIO(spare + content[start:])
    del content
    return header, pl.read_csv(
        body,
        separator=separator,
        infer_schema=False,
        truncate_ragged_lines=True,
        eol_char="\r" if lines[0].endswith("\r") else "\n",
    )


def _read_workbook(path: Path, labels: tuple[str, ...]) -> tuple[_Header, pl.DataFrame]:
    book = fastexcel.read_excel(path)
    for name in book.sheet_names:
        head = book.load_sheet(
            name, header_row=None, skip_rows=0, n_rows=HEAD_ROWS, dtypes="string"
        ).to_polars()
        if header := _find_header([[cell or "" for cell in row] for row in head.rows()], labels):
            body = book.load_sheet(
                name, header_row=None, skip_rows=header.end, schema_sample_rows=None
            )
            return header, body.to_polars()
    raise _no_header(labels)


def _read_parquet(path: Path, labels: tuple[str, ...]) -> tuple[_Header, pl.DataFrame]:
    frame = pl.read_parquet(path, glob=False)
    if header := _find_header([frame.columns], labels):
        return _Header(header.names, None, 0), frame
    raise _no_header(labels)


def _magic(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(4)


def is_manifest(path: Path) -> bool:
    """A table may name each row's file too, but then it names the same one again and again."""
    if _magic(path) in (PARQUET_MAGIC, *WORKBOOK_MAGICS):
        return False
    try:
        lines = _head_lines(path)
        for rows in (_split(lines, separator) for separator in SEPARATORS):
            if (header := _find_header(rows, ("file",))) and "label" in header.names:
                at = header.names.index("file")
                files = [row[at] for row in rows[header.end :] if len(row) > at and row[at]]
                return len(files) < 10 or len(set(files)) * 2 > len(files)
    except (ValueError, csv.Error):
        pass  # Reading it as a table names the cause.
    return False


def read_sheet(path: Path, labels: tuple[str, ...]) -> Sheet:
    """The header is the first row with one of `labels`. Skips empty rows, comments and a total."""
    magic = _magic(path)
    read = _read_workbook if magic in WORKBOOK_MAGICS else _read_text
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"larger than {MAX_FILE_BYTES >> 30} GiB")
        header, frame = (_read_parquet if magic == PARQUET_MAGIC else read)(path, labels)
    except UnicodeDecodeError as error:
        raise FixguardError(
            f"{path}: neither a manifest nor a table in UTF-8 text, Excel or Parquet"
        ) from error
    except (ValueError, csv.Error, pl.exceptions.PolarsError, fastexcel.FastExcelError) as error:
        raise FixguardError(f"{path}: {str(error).strip().splitlines()[0]}") from error

    frame.columns = [str(at) for at in range(frame.width)]
    frame = frame.with_columns(pl.col(pl.String).str.strip_chars(' \t\r"\xa0').replace("", None))
    filled = pl.any_horizontal(pl.all().exclude(LINE).is_not_null()) if frame.width else False
    frame = frame.with_row_index(LINE, header.end + 1).filter(filled)
    if frame.height and frame["0"].dtype == pl.String:
        first = pl.col("0")
        comment = first.str.starts_with("#") & ~first.str.contains(CELL_ERROR)
        total = first.str.contains(TOTAL) & (pl.col(LINE) == pl.col(LINE).last())
        frame = frame.filter(~(comment | total).fill_null(False))
    if not frame.height:
        raise FixguardError(f"{path}: the table has no rows")
    width = len(header.names)
    for at in range(width, frame.width - 1):
        if lines := frame.filter(pl.col(str(at)).is_not_null())[LINE].head(1).to_list():
            raise FixguardError(f"{path}, line {lines[0]}: more cells than the header has columns")
    return Sheet(header.names, header.channels, frame.select(*map(str, range(width)), LINE))
