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
    warnings = []
    found = overlap.find(
        str(tmp_path / "holdout.csv"), str(tmp_path / "data.xlsx"), {"target": "y"}, warnings.append
    )
    assert (found, warnings) == (([True, True, False], "rows"), [])


@pytest.mark.parametrize(("name", "told"), [("data.csv", 1), ("data.bin", 0)])
def test_only_a_table_that_cannot_be_read_is_a_warning(tmp_path, name, told):
    (tmp_path / "holdout.csv").write_text(HOLDOUT)
    (tmp_path / name).write_text("city,day,y\na,b,c,d\n")
    warnings = []
    overlap.find(str(tmp_path / "holdout.csv"), str(tmp_path / name), {}, warnings.append)
    assert ["line 2: this row has 4 cells" in warning for warning in warnings] == [True] * told
