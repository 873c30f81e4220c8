"""Feature tables as people save them, and what is reported about them."""

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from fixguard.errors import FixguardError
from fixguard_train.audit import audit
from fixguard_train.dataset import from_table
from fixguard_train.sheets import is_manifest
from fixguard_train.tables import load_tables
from workbook import CHANNELS, workbook

TABLE = workbook(2400)
TEXT = TABLE.write_csv()
LONG_NAMES = {"DO": "Carrier_Doppler_hz", "PD": "Pseudorange_m", "RX": "RX_time"}


def load(tmp_path, text, **options):
    (tmp_path / "table").write_bytes(text.encode())
    return load_tables([tmp_path / "table"], **options)


def assert_same(table, frame=TABLE):
    assert list(table.columns) == [name.lower() for name in TABLE.columns[:-1]]
    np.testing.assert_array_equal(
        np.column_stack([*table.columns.values(), table.label]), frame.to_numpy()
    )


def write_workbook(path, rows, first_row=0):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("About").write(0, 0, "Notes come first")
        sheet = book.add_worksheet()
        for number, row in enumerate(rows, first_row):
            sheet.write_row(number, 0, row)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.replace(",", ";").replace(".", ","),
        TEXT.replace(",", "\t").replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        '\ufeffOur "flight, 3 May\n\n' + TEXT.swapcase() + ",,,\n\n# exported\n",
        TEXT.replace(",", " , ").replace("\n", "\n\n"),
        TABLE.write_csv(quote_style="always").replace(".", ","),
        TABLE.select(TABLE.columns[::-1]).rename(LONG_NAMES).write_csv(),
        TABLE.with_row_index("").write_csv(),
        TABLE.with_columns(note=pl.lit("fine, really")).write_csv(),
        TABLE[:100].write_csv() + TABLE[100:].write_csv(),
        pl.concat([TABLE, TABLE.tail(1)])
        .with_row_index("")
        .write_csv()
        .replace("\n2400,", "\nTotal,"),
    ],
    ids=range(12),
)
def test_text_as_people_save_it(text, tmp_path):
    assert_same(load(tmp_path, text))


def test_parquet_and_excel(tmp_path):
    TABLE.write_parquet(tmp_path / "[a].dat")
    write_workbook(tmp_path / "b.xlsx", [["Title"], [], TABLE.columns, *TABLE.rows()], 2)
    assert_same(load_tables([tmp_path / "[a].dat"]))
    assert_same(load_tables([tmp_path / "b.xlsx"]))


@pytest.mark.parametrize("merged", [True, False])
def test_wide_workbook_loses_only_its_idle_channels(merged, tmp_path):
    values = TABLE.to_numpy()[:800].copy()
    busy = np.arange(len(values)) % 11 > 0
    values[~busy] = 0
    names = [
        LONG_NAMES.get(name, name) if channel == 0 or not merged else None
        for name in TABLE.columns
        for channel in range(CHANNELS)
    ]
    channels = [f"ch{channel}" for channel in range(CHANNELS)] * TABLE.width
    wide = values.reshape(-1, CHANNELS, TABLE.width).transpose(0, 2, 1).reshape(-1, len(names))
    write_workbook(tmp_path / "wide.xlsx", [names, channels, *wide.tolist()])
    assert_same(load_tables([tmp_path / "wide.xlsx"]), TABLE[:800].filter(busy))


@settings(max_examples=25)
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=6), st.booleans())
def test_grouped_digits_read_as_the_number(tmp_path, cents, commas):
    cells = [f"{value / 100:,.2f}" for value in cents]
    swap = str.maketrans(",.", ".,") if commas else {}
    table = load(tmp_path, "x;label\n" + "".join(f"{c.translate(swap)};clean\n" for c in cells))
    assert table.columns["x"].tolist() == [value / 100 for value in cents]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n", "label column is missing"),
        ("a,label\n", "no rows"),
        ("a,label\n1,0\nNaN,1\n", "line 3, column A: 'NaN' is not a finite number"),
        ("title\na,label\n1,0\n\n,1\n", "line 5, column A: an empty cell"),
        ("a,b,label\n1,,0\n2,,1\n", "column B: an empty cell"),
        ("a,label\n1,0\ninf,1\n", "'inf' is not a finite"),
        ("a,label\n1,0\n#DIV/0!,1\n2,1\n", "line 3, column A: '#DIV/0!' is not a finite"),
        ("a,label\n1,0\n2,maybe\n", "'maybe' is no label"),
        ("a,label\n1,0\n2\n", "empty cell is no label"),
        ("a,label\n1,5,0\n", "line 2: more cells"),
        ("a;label\n1,234;0\n5;1\n", "'1,234' is ambiguous"),
        ("a;label\n1,5;0\n5.5;1\n", "'1,5' is ambiguous"),
        ("a,A,label\n1,2,0\n", "A appears twice"),
        ("a,label\n1,0\n2,0\n", "one class only"),
        ("a,b,label\n1,7,0\n2,7,1\n", "B is constant"),
        ("tow,prn,label\n1,7,0\n2,8,1\n", "every column gives the label away"),
        ("PK\x03\x04 and no more", "table: "),
    ],
)
def test_bad_table(text, cause, tmp_path):
    with pytest.raises(FixguardError, match=cause):
        from_table(load(tmp_path, text))


def test_tables_must_agree_on_their_columns(tmp_path):
    TABLE.write_csv(tmp_path / "a.csv")
    TABLE.drop("CN0").write_csv(tmp_path / "b.csv")
    with pytest.raises(FixguardError, match=r"b\.csv: the column CN0 is missing"):
        load_tables([tmp_path / "a.csv", tmp_path / "b.csv"])
    both = load_tables([tmp_path / "a.csv", tmp_path / "b.csv"], ignore=("C/N0",))
    assert np.bincount(both.recording).tolist() == [len(TABLE)] * 2


def test_a_table_that_names_its_files_is_no_manifest(tmp_path):
    table = load(tmp_path, "file,x,label\n" + "".join(f"f{n // 20},{n},0\n" for n in range(60)))
    assert not is_manifest(tmp_path / "table")
    assert table.recording.max() == 2


def test_report_and_inputs(tmp_path):
    text = TABLE.with_columns(kind=pl.col("Output") * 7, uptime=pl.col("RX") * 3).write_csv()
    found, sound = audit(load(tmp_path, text, ignore=("kind",)))
    assert (found.rows, found.attack_rows) == (2400, (TABLE["Output"] > 0).sum())
    assert (found.duplicates, found.conflicts, (~sound).sum()) == (96, 48, 144)
    data = from_table(load(tmp_path, text), keep=("DO",))
    tells = {item.column: item.tells for item in data.audit.giveaways}
    assert [tells[name] for name in ("prn", "tow", "uptime", "pc", "kind")] == [
        *("satellite", "time", "time", "gain", "label")
    ]
    assert data.names == ("do", "cn0", "ec/pc", "lc/pc")
