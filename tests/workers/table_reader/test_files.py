"""The same table gives the same inputs however it was saved, and a bad file names its fault."""

import csv
import datetime
import gzip
import io
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from isorun_workers.table_reader import ReadOptions, read_table
from isorun_workers.table_reader.files import table as table_module
from isorun_workers.table_reader.files.table import TableError
from isorun_workers.table_reader.files.text import read_text
from isorun_workers.tabular_lib.dataset import read_dataset
from isorun_workers.tabular_lib.preprocessing import Preprocessing
from isorun_workers.tabular_lib.settings import Settings

HEADER = ["id", "body mass", "count", "city", "seen", "kind"]
ROWS = [
    ["007", 1250.5, 3, "Zürich", datetime.date(2024, 1, 31), "a"],
    ["010", -2.25, None, "São Paulo, SP", datetime.date(2024, 2, 1), "b"],
    ["021", None, 1200, None, None, "a"],
    ["100", 0.125, 7, "Zürich", datetime.date(2023, 12, 5), "b"],
]


def text(delimiter=",", end="\n", missing="", cell=str, header=HEADER, rows=ROWS, **options):
    out = io.StringIO()
    body = [[missing if value is None else cell(value) for value in row] for row in rows]
    csv.writer(out, delimiter=delimiter, lineterminator=end, **options).writerows([header, *body])
    return out.getvalue()


def numbers(spell):
    return lambda value: spell(value) if isinstance(value, int | float) else str(value)


def dates(form):
    return lambda value: value.strftime(form) if isinstance(value, datetime.date) else str(value)


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(out)
    return out.getvalue()


def zipped(**members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def under_header(line):
    return text().replace("\n", f"\n{line}\n", 1)


GERMAN = numbers(lambda value: f"{value:,}".translate(str.maketrans(",.", ".,")))
FORMS = {
    "plain": lambda: text(),
    "bom": lambda: text().encode("utf-8-sig"),
    "crlf": lambda: text(end="\r\n"),
    "cr": lambda: text(end="\r"),
    "no final newline": lambda: text().rstrip(),
    "semicolons and decimal commas": lambda: text(";", cell=numbers(lambda v: str(v).replace(".", ","))),
    "thousands points": lambda: text(";", cell=GERMAN),
    "thousands commas": lambda: text(cell=numbers("{:,}".format)),
    "thousands spaces": lambda: text(cell=numbers(lambda v: f"{v:,}".replace(",", "\u202f"))),
    "currency": lambda: text(cell=numbers(lambda v: f"(${-v})" if v < 0 else f"${v}")),
    "full-width digits": lambda: text().replace("1250.5", "１２５０．５"),
    "tabs": lambda: text("\t"),
    "bars": lambda: text("|"),
    "windows-1252": lambda: text().encode("cp1252"),
    "utf-16": lambda: text("\t", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda: text().encode("utf-16-be"),
    "decomposed accents": lambda: unicodedata.normalize("NFD", text()),
    "no-break spaces": lambda: text().replace(" ", "\xa0"),
    "title": lambda: "Sightings, 2024\n\n" + text(),
    "padded title that names the target": lambda: "Target,kind,,,,\n,,,,,\n" + text(),
    "sep line": lambda: "sep=;\n" + text(";"),
    "blank rows": lambda: "\n" + under_header("\n  ") + "\n\n",
    "units row": lambda: under_header(",kg,-,,,"),
    "repeated header": lambda: under_header(",".join(HEADER)),
    "total and footnote": lambda: text() + "Total,1248.375,1210,,,\n\nSource: field notes\n",
    "two totals": lambda: text() + "Subtotal,1248.375,1210,,,\nGrand total,1248.375,1210,,,\n",
    "markdown fence": lambda: f"```csv\n{text()}```\n",
    "stray spaces": lambda: text(cell=lambda v: f" {v}  ", header=[f" {name} " for name in HEADER]),
    "spaces around quotes": lambda: text(quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "trailing separator": lambda: text(end=",\n"),
    "header case": lambda: text(header=[name.upper().replace(" ", "_") for name in HEADER]),
    "column order": lambda: text(header=HEADER[::-1], rows=[row[::-1] for row in ROWS]),
    "NA": lambda: text(missing="NA"),
    "n/a": lambda: text(missing="n/a"),
    "day first": lambda: text(cell=dates("%d/%m/%Y")),
    "month first": lambda: text(cell=dates("%m/%d/%y")),
    "month names": lambda: text(cell=dates("%B %d, %Y")),
    "time zone": lambda: text(cell=dates("%Y-%m-%dT02:00:00+02:00")),
    "pandas index": lambda: pd.DataFrame(ROWS, columns=HEADER).to_csv(),
    "gzip": lambda: gzip.compress(text().encode()),
    "zip": lambda: zipped(table=text()),
    "parquet": lambda: pd.DataFrame(ROWS, columns=HEADER).astype({"kind": "category"}).to_parquet(),
    "xlsx": lambda: workbook(data=[HEADER, *ROWS]),
    "xlsx with a cover": lambda: workbook(cover=[["Read me"]], data=[["Sightings"], [], HEADER, *ROWS]),
}


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "my données.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def encoded(dataset):
    return Preprocessing.fit(dataset, dataset.rows).encode(dataset.columns)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(save, form):
    plain = read_dataset(save(text()), Settings(target="kind"))
    path = save(FORMS[form]())
    dataset = read_dataset(path, Settings(target="kind"))
    mass, city, count, seen = dataset.columns.values()
    np.testing.assert_array_equal(mass, [1250.5, -2.25, np.nan, 0.125])
    np.testing.assert_array_equal(count, [3, np.nan, 1200, 7])
    np.testing.assert_array_equal(seen / 86_400, [19753, 19754, np.nan, 19696])
    assert city.tolist() == ["Zürich", "São Paulo, SP", "", "Zürich"]
    assert dataset.ids.to_pylist() == ["007", "010", "021", "100"]
    assert (dataset.target.classes, dataset.y.tolist()) == (["a", "b"], [0, 1, 0, 1])
    np.testing.assert_array_equal(encoded(dataset), encoded(plain))
    trained = Preprocessing.fit(plain, plain.rows)
    np.testing.assert_array_equal(trained.encode(trained.read(trained.open(path))), encoded(plain))


def test_every_skipped_or_padded_row_is_reported(save):
    table = read_table(save("Title\na,b,c\n1,2,3\n\n4,5\na,b,c\nTotal,5,3\n"))
    assert table.columns["c"].to_pylist() == ["3", ""]
    assert table.notes == [
        "Skipped text above the header: line 1.",
        "Skipped blank rows: line 4.",
        "Rows shorter than the header, whose last cells count as missing: line 5.",
        "Skipped a repeat of the header: line 6.",
        "Skipped a total or a note below the table: line 7.",
    ]


@pytest.mark.parametrize(
    "rows", ["total,1\nx,2\n", "total,1\ntotal,2\n", "NA,NA\n1,2\n", "x,1\nNew York,\n", "1,2\n#3,4\n"]
)
def test_rows_that_only_resemble_a_footer_or_units_are_data(save, rows):
    table = read_table(save("a,b\n" + rows))
    assert (len(table), table.notes) == (2, [])


def test_a_header_that_looks_like_data_is_reported(save):
    assert read_table(save("a,1.5\nb,2.5\n")).notes == [
        "Taken as the header, though it looks like data: line 1."
    ]


def test_one_column_with_decimal_commas(save):
    assert read_table(save("x\n1,5\n2,5\n"), ["x"]).columns["x"].to_pylist() == ["1,5", "2,5"]


def test_xlsx_keeps_zeros_that_are_in_the_cell_format(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id"])
    book.active.cell(2, 1, 7).number_format = "00000"
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx").columns["id"].to_pylist() == ["00007"]


def test_parquet_keeps_long_ids_whole(save):
    path = save(pd.DataFrame({"id": [12345678901234.0, None], "tags": [[1], [2]]}).to_parquet())
    assert read_table(path).columns["id"].to_pylist() == ["12345678901234", ""]


def test_a_named_sheet_and_a_named_encoding(save):
    path = save(workbook(old=[["a"], [1]], new=[["a"], [2]]))
    assert read_table(path, ["a"], ReadOptions(sheet="New")).columns["a"].to_pylist() == ["2"]
    path = save("город\nМосква\n".encode("cp1251"))
    assert read_table(path, (), ReadOptions(encoding="cp1251")).columns["город"].to_pylist() == ["Москва"]


BAD = {
    "is empty": "\n\n",
    "header but no rows": "a,b\n",
    "line 3: this row has 3 cells": "a,b\n1,2\n1,2,3\n4,5\n",
    "line 2: a quote is not closed": 'a,b\n1,"x\n2,y\n3,z\n',
    "line 3: a quote is not closed": 'a,b\n1,2\n1,"x\n2,"y"\n3,z\n',
    "longer than the limit": "a,b\n1," + "x" * 200_000,
    "2 columns named 'a'": "a,a\n1,2\n",
    "the limit is 20,000": "a" + "," * 20_000 + "\n",
    "line 2: there is a NUL byte": "a,b\n1,2\0\n",
    "not a CSV": '[{"a": 1}]',
    "old .xls": b"\xd0\xcf\x11\xe0" + bytes(20),
    "damaged or incomplete": workbook(data=[["a"], [1]])[:-40],
    "several sheets: 'one', 'two'": workbook(one=[["a"], [1]], two=[["a"], [2]]),
    "archive of 'train', 'test'": zipped(train="a\n1\n", test="a\n2\n"),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_names_the_cause(save, cause):
    with pytest.raises(TableError, match=cause) as caught:
        read_table(save(BAD[cause]), ["a"])
    assert caught.value.isorun_fatal
    assert "\n" not in str(caught.value)


def test_a_folder_a_missing_file_and_too_much_data(save, tmp_path, monkeypatch):
    with pytest.raises(TableError, match="is a folder"):
        read_table(tmp_path)
    with pytest.raises(TableError, match="No such file"):
        read_table(tmp_path / "absent.csv")
    monkeypatch.setattr(table_module, "MAX_BYTES", 1000)
    with pytest.raises(TableError, match="more than the limit"):
        read_table(save(gzip.compress(b"1\n" * 1000)))


CELLS = st.text('ab1 ,;\t|"\né', max_size=6).map(lambda middle: f"<1{middle}>")


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.lists(CELLS, min_size=2, max_size=2), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_written_cells_come_back(rows, delimiter):
    table = read_text(
        lambda: io.BytesIO(text(delimiter, header=["x", "y"], rows=rows).encode()), "file", ["y"]
    )
    assert [column.to_pylist() for column in table.columns.values()] == np.transpose(rows).tolist()


def test_a_frame_reads_as_its_file_does(save):
    frame = pd.DataFrame(ROWS, columns=HEADER, index=[9, 3, 3, 1])
    frame = frame.assign(
        mixed=[1, "two", None, 2.5],
        flag=[True, False, True, False],
        size=pd.Categorical(["s", None, " m", "s"]),
        month=pd.period_range("2024-01", periods=4, freq="M"),
        narrow=np.float32([0.1, 2.5, np.nan, 1.25]),
    )
    written = save(frame.astype({"count": "Int64"}).to_csv(index=False))
    assert read_table(frame).columns == read_table(written).columns
    assert list(read_table(np.eye(2)).columns) == ["1", "2"]
    with pytest.raises(TableError, match="is no table"):
        read_table(np.zeros((2, 2, 2)))


def test_the_format_is_reported(save):
    found = read_table(save(zipped(t="a;b\n1;2\n"))).format
    assert (found.kind, found.delimiter, found.compression, found.member) == ("text", ";", "zip", "t")
    assert read_table(save(workbook(Sales=[["a"], [1]]))).format.sheet == "Sales"


def test_spaces_separate_numbers_and_named_columns_but_not_words(save):
    path = save('  0.5   98\t"a b" \n 12.5    6\t"c"\n' * 400)
    table = read_table(path, (), ReadOptions(header=False))
    assert [column[-2].as_py() for column in table.columns.values()] == ["0.5", "98", "a b"]
    assert list(read_table(save("name kind\nx y\n"), ["kind"]).columns) == ["name", "kind"]
    assert list(read_table(save("full name\nAda King\nAl Ray\n")).columns) == ["full name"]
    assert list(read_table(save("a 1\tb 2\n1 000\t2 000\n"), ["a 1"]).columns) == ["a 1", "b 2"]
