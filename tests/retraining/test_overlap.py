"""The overlap check reads a table as the tabular worker does, or says that it could not."""

import zipfile

import pandas as pd
import pytest

from isorun.retraining.gate import overlap

FRAME = pd.DataFrame(
    {
        "city": ["Köln", "Zürich", "Köln"],
        "day": pd.to_datetime(["2024-01-31", "2024-02-01", "2024-02-02"]),
        "y": [0, 1, 1],
    }
)
HOLDOUT = "City,day,y\nKÖLN,31.01.2024,0\nZürich,01.02.2024,1\nKöln,03.02.2024,1\n"


def second_sheet(path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Read me": ["Sales"]}).to_excel(book, sheet_name="cover", index=False)
        FRAME.to_excel(book, sheet_name="data", index=False)


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("sales.csv", FRAME.to_csv(index=False))


@pytest.mark.parametrize("save", [second_sheet, zipped, lambda path: FRAME.to_csv(path, encoding="cp1252")])
def test_rows_are_found_in_whatever_the_worker_reads(tmp_path, save):
    (tmp_path / "holdout.csv").write_text(HOLDOUT)
    save(tmp_path / "data.xlsx")
    found = overlap.find(str(tmp_path / "holdout.csv"), str(tmp_path / "data.xlsx"), {"target": "y"})
    assert found == ([True, True, False], "rows", None)


@pytest.mark.parametrize(
    ("name", "marks", "unit", "is_unknown"),
    [
        ("data.csv", [False, True, False], "lines", False),
        ("data.tsv", [], "rows", True),
        ("data.bin", [False], "files", False),
    ],
)
def test_data_that_is_no_table_is_compared_as_it_can_be(tmp_path, name, marks, unit, is_unknown):
    (tmp_path / "holdout.csv").write_text(HOLDOUT)
    (tmp_path / name).write_text("city,day,y\na,b,c,d\nZürich,01.02.2024,1\n")
    found = overlap.find(str(tmp_path / "holdout.csv"), str(tmp_path / name), {})
    assert (found.marks, found.unit, "4 cells" in (found.problem or "")) == (marks, unit, is_unknown)


def test_parquet_files_that_cannot_be_compared_are_not_passed_by_their_lines(tmp_path):
    rows = pd.DataFrame({"a": range(50), "b": range(50), "y": range(50)})
    rows.to_parquet(tmp_path / "data.parquet")
    rows[:20].set_axis(["p", "q", "r"], axis=1).assign(s=1).to_parquet(tmp_path / "holdout.parquet")
    assert overlap.find(str(tmp_path / "holdout.parquet"), str(tmp_path / "data.parquet"), {}).problem
