"""A fleet's members and a rolling holdout get their rows in the format that the worker reads."""

import time

import numpy as np
import pandas as pd
import pytest

from isorun.config.publishing import folder_name
from isorun.errors import UsageError
from isorun.retraining.fleet.members import of_files
from isorun.retraining.gate.holdout import cut
from isorun.retraining.gate.settings import Gate
from isorun.retraining.table.rows import Rows

FRAME = pd.DataFrame({"x": [1.5, 2.0, None, 4.0], "note": ["Köln", 'a, "b"\nc', "d", "e"], "y": [0, 1, 0, 1]})
GERMAN = {"sep": ";", "decimal": ",", "encoding": "cp1252"}


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("t.csv", "csv", {}),
        ("t.csv", "csv", GERMAN),
        ("t.txt", "csv", {"sep": "\t", "encoding": "utf-16"}),
        ("t.csv.gz", "csv", {}),
        ("t.csv.zip", "csv", {}),
        ("t.parquet", "parquet", {}),
        ("t.xlsx", "excel", {}),
        ("t.jsonl", "json", {"orient": "records", "lines": True}),
    ],
)
def test_chosen_rows_read_as_they_did(tmp_path, monkeypatch, name, kind, options):
    parts = []
    for night, frame in enumerate((FRAME, pd.concat([FRAME, FRAME], ignore_index=True))):
        index = {} if kind in ("json", "parquet") else {"index": False}
        getattr(frame, f"to_{kind}")(tmp_path / name, **options, **index)
        Rows(str(tmp_path / name), [], {}).write(np.array([0, 1, 3]), part := tmp_path / f"{night}" / name)
        parts.append(part.read_bytes())
        monkeypatch.setattr(time, "time", lambda: 2e9)
    read = getattr(pd, f"read_{kind}")(part, **options)
    pd.testing.assert_frame_equal(read, FRAME.iloc[[0, 1, 3]].reset_index(drop=True))
    assert parts[0] == parts[1], "a member whose rows are the same is unchanged"


def test_the_holdout_is_the_newest_rows_in_any_order(tmp_path):
    (data := tmp_path / "d.csv").write_bytes(
        b"Export\r\n\r\nday,n\r\n20.01.2024,1\r\n05.01.2024,2\r\n,3\r\n13.01.2024,4\r\n14.01.2024,5"
    )
    gate = Gate(None, "m", False, time="Day", last="7d")
    found = cut(str(data), gate, {}, tmp_path)
    assert (
        tmp_path / "holdout/d.csv"
    ).read_bytes() == b"Export\r\n\r\nday,n\r\n20.01.2024,1\r\n14.01.2024,5\r\n"
    assert (found.train_rows, found.holdout_rows) == (3, 2)
    assert cut(str(data), gate._replace(time="n", last=2.0), {}, tmp_path).holdout_rows == 2
    with pytest.raises(UsageError, match="holds numbers"):
        cut(str(data), gate._replace(time="n"), {}, tmp_path)
    with pytest.raises(UsageError, match="no column 'date'"):
        cut(str(data), gate._replace(time="date"), {}, tmp_path)


def test_a_value_is_never_a_path():
    plain = ["17", "007", "Köln Süd", "a-b.c"]
    odd = [
        "..",
        ".",
        "../x",
        "/etc",
        "a/b",
        "a_b/",
        "-rf",
        "x.versions",
        "a\nb",
        "\x1b[2J",
        "x" * 300,
        "a.",
        "~",
    ]
    assert list(map(folder_name, plain)) == plain
    names = list(map(folder_name, odd))
    assert len(set(names)) == len(odd)
    assert all(
        name[0].isalnum() and name.isprintable() and "/" not in name and len(name) < 50 for name in names
    )


def test_files_name_their_members(project):
    for name in ("s/a.csv", "s/b.c.csv.gz", "s/.hidden.csv", "r/north/sales.csv", "r/south/sales.csv"):
        project.write(name, "")
    assert list(of_files("s/*", str(project.path)).data) == ["a", "b.c"]
    assert list(of_files("r/*/sales.csv", str(project.path)).data) == ["north", "south"]
    project.write("s/a.parquet", "")
    for pattern, message in (("s/*", "would both be the model 'a'"), ("t/*", "matches 0 files")):
        with pytest.raises(UsageError, match=message):
            of_files(pattern, str(project.path))
