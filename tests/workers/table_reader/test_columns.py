"""How columns and parameters are understood, and what is refused."""

import io
import math
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from isorun_workers.table_reader.columns.dates import parse_dates
from isorun_workers.table_reader.columns.values import Conventions, Values
from isorun_workers.table_reader.files.table import TableError
from isorun_workers.table_reader.files.text import read_text
from isorun_workers.tabular_lib.dataset import read_dataset
from isorun_workers.tabular_lib.settings import Network, Settings

N = 24
AMOUNTS = [f"{n * 1.5 + 0.25}" for n in range(N)]


@pytest.fixture
def read(tmp_path):
    def build(columns, delimiter=",", **params):
        columns = {"base": AMOUNTS, "target": ["p", "q"], **columns}
        rows = [[str(cells[row % len(cells)]) for cells in columns.values()] for row in range(N)]
        path = tmp_path / "t.csv"
        path.write_text("".join(delimiter.join(row) + "\n" for row in [list(columns), *rows]))
        return read_dataset(path, Settings.read(params))

    return build


def values(content, **conventions):
    return Values(read_text(lambda: io.BytesIO(content.encode()), "file", ["x"]), Conventions(**conventions))


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("x", ["1", "2.5", "NA", "-", "#DIV/0!", "inf"], "number"),
        ("paid", range(100, 100 + N), "number"),
        ("id_score", AMOUNTS, "number"),
        ("x", ["red", "None"], "category"),
        ("x", ["0", "1", "2", "0", "1", "3+"], "category"),
        ("zip", ["01234", "90210"], "category"),
        ("shop_id", [4, 17], "category"),
        ("version", ["1.2.10", "1.3.11"], "category"),
        ("PassengerId", range(500, 500 + N), "id-like"),
        ("code", [f"{n:04}" for n in range(N)], "id-like"),
        ("ticket", [f"AB-{n}" for n in range(N)], "id-like"),
        ("review", [f"it was good {n}" for n in range(N)], "text"),
        ("x", ["2024-01-05", "2024-03-01 10:30"], "date"),
        ("x", ["2024-01", "2024-02"], "date"),
        ("x", ["21:07", "3:07 am", "18.00.00"], "clock time or duration"),
        ("x", ["2h 50m", "45m", "19h"], "clock time or duration"),
        ("x", [f"{n:02}{n * 7 % 60:02}" for n in range(N)], "clock time or duration"),
        ("x", [f"{n}.5{'kM'[n % 2]}" for n in range(N)], "amount with a unit"),
        ("x", [f"{n} kg" for n in range(N)], "amount with a unit"),
        ("x", ["3G", "4G", "5G"], "category"),
        ("x", ["2:1", "0:0"], "category"),
        ("seat", [f"{n % 12}{'AKM'[n % 3]}" for n in range(N)], "category"),
        ("x", range(N), "unused"),
        ("x", ["same"], "unused"),
        ("x", [""], "unused"),
    ],
)
def test_kinds_are_judged_and_printed(read, name, cells, kind):
    dataset = read({name: cells})
    assert dataset.verdicts[name].kind == kind
    assert (name in dataset.columns) == (kind not in ("id-like", "unused"))
    assert repr(name) in dataset.account


def test_a_slip_among_numbers_is_refused_until_the_user_decides(read):
    column = {"x": [*AMOUNTS[:-1], "unknown"]}
    with pytest.raises(TableError, match="line 25: column 'x' holds 'unknown', which is not a number"):
        read(column)
    assert np.isnan(read(column, missing="Unknown").columns["x"][-1])
    assert read(column, categorical="x").columns["x"].tolist()[-1] == "unknown"
    assert list(read(column, drop=["X"]).columns) == ["base"]


def test_a_number_that_means_missing(read):
    np.testing.assert_array_equal(read({"x": ["-999.0", "2"]}, missing=-999).columns["x"][:2], [np.nan, 2])


@pytest.mark.parametrize(
    ("content", "conventions", "expected"),
    [
        ("x,y\n1.234,a\n", {}, 1.234),
        ("x;y\n1.234;2,5\n", {}, 1234),
        ("x;y\n1,234;2,5\n", {}, 1.234),
        ("x;y\n1,234;2.5\n", {}, 1234),
        ("x;y\n1,234;2.5\n", {"decimal": "comma"}, 1.234),
        ("x;y\n1.234;a\n", {"decimal": "point"}, 1.234),
        ("x;y\n12,5 %;a\n", {}, 0.125),
        ("x;y\n−1 234,50 €;a\n", {}, -1234.5),
        ("x;y\n12,34,567.5;a\n", {}, 1234567.5),
        ("x;y\n+1,5E3;a\n", {}, 1500),
    ],
)
def test_numbers(content, conventions, expected):
    assert values(content, **conventions).numbers("x", "").tolist() == [expected]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x;y\n1.234;a\n", "line 2.*decimals or thousands.*-p decimal"),
        ('x,y\n"1,234",a\n', "decimals or thousands"),
        ("x;y\n1.5;a\n2.5;a\n3,5;a\n", "line 4.*written differently"),
        ("x,y\n$5,a\n€5,a\n", r"mixes \$ and €"),
        ("x,y\n5%,a\n5,a\n", "mixes % and bare numbers"),
    ],
)
def test_ambiguous_numbers_are_refused(content, cause):
    with pytest.raises(TableError, match=cause):
        values(content).numbers("x", "")


def test_ambiguous_dates_are_refused_until_the_user_decides():
    content = "x,y\n01/02/1970,a\n"
    with pytest.raises(TableError, match=r"line 2.*'01/02/1970'.*-p dates=dmy"):
        values(content).dates("x", "")
    assert values(content, dates="dmy").dates("x", "") == 31 * 86_400
    assert values(content, dates="mdy").dates("x", "") == 86_400
    assert values("x,y\n01/02/1970,01/31/1970\n").dates("x", "") == 86_400


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC)),
    st.sampled_from(
        ["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%d %b %Y %I:%M:%S %p", "%a, %B %d, %Y %H:%M:%S +0000"]
    ),
)
def test_written_dates_come_back(moment, form):
    assert parse_dates(pa.array([moment.strftime(form)]))["dmy"][0] == math.floor(moment.timestamp())


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.floats(-1e100, 1e100), st.sampled_from([",.", ".,", " ,", "'."]))
def test_written_numbers_come_back(number, marks):
    cell = f"{number:,}".translate(str.maketrans(",.", marks))
    decimal = "point" if marks[1] == "." else "comma"
    assert values(f"x;y\n{cell};a\n", decimal=decimal).numbers("x", "").tolist() == [number]


@pytest.mark.parametrize(
    ("cells", "params", "classes"),
    [
        (["yes", "No", "None"], {}, ["No", "None", "yes"]),
        (["10", "2.0", "2", "-1"], {}, ["-1", "2", "10"]),
        (["01", "02"], {}, ["01", "02"]),
        ([1, 2], {"task": "regression"}, ()),
        ([0.5, 1.5], {}, ()),
        ([0.5, 1.5], {"task": "classification"}, ["0.5", "1.5"]),
        (range(100, 100 + N), {}, ()),
    ],
)
def test_the_task_follows_the_target(read, cells, params, classes):
    assert read({"target": cells}, **params).target.classes == classes


def test_rows_without_a_target_are_said_aloud(read):
    dataset = read({"target": ["p", "NA", *["p", "q"] * 11]})
    assert dataset.rows.tolist() == [0, *range(2, N)]
    assert "with no target: 1 row (line 3)" in dataset.account


def test_the_account_keeps_text_as_text_and_flags_letter_case(read):
    account = read({"\x1b[31mx": ["Male", "male"]}, keep_case=True).account
    assert "\x1b" not in account
    assert "differ only in letter case or width, and stay apart: 'Male' and 'male'" in account


def test_groups_are_numbered_as_scikit_learn_would_sort_them(read):
    assert read({"g": [10, 9, 100]}, group="g").groups[:3].tolist() == [1, 0, 2]
    with pytest.raises(TableError, match="group column 'g' has no value on lines 3, 5"):
        read({"g": ["a", ""]}, group="g")


@pytest.mark.parametrize(
    ("columns", "params", "cause"),
    [
        ({}, {"target": "taget"}, "no column 'taget'.*Did you mean 'target'"),
        ({}, {"target": "q"}, "no column 'q'"),
        ({}, {"drop": "nothing"}, "no column 'nothing' .-p drop"),
        ({}, {"id": "target"}, "both target and id"),
        ({}, {"drop": "base"}, "no column to learn from"),
        ({}, {"task": "regression"}, "holds 'p', which is not a number"),
        ({}, {"task": "ranking"}, "classification, regression or auto"),
        ({}, {"encoding": "klingon"}, "encoding that Python knows"),
        ({"target": ["p"]}, {}, "is always 'p'"),
        ({"target": [f"n{n}" for n in range(N)]}, {}, "24 different values in 24 rows"),
    ],
)
def test_unusable_requests_name_the_cause(read, columns, params, cause):
    with pytest.raises(TableError, match=cause):
        read(columns, **params)


def test_no_target_lists_the_columns(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n1,5;2,5\n")
    with pytest.raises(TableError, match=r"-p target=NAME.*'a', 'b'"):
        read_dataset(tmp_path / "t.csv", Settings())


def test_other_spellings_of_parameters():
    network = Network.read({"units": 8.0, "learning_rate": 0.5, "depth": 0})
    assert (network.width, network.lr, network.depth) == (8, 0.5, 0)


@pytest.mark.parametrize(
    "params",
    [
        {"width": 8, "units": 8},
        {"width": 7.5},
        {"depth": True},
        {"epochs": 0},
        {"dropout": 1},
        {"lr": "fast"},
        {"lr": math.nan},
        {"batch_size": -1},
    ],
)
def test_bad_parameters_are_named(params):
    with pytest.raises(TableError, match=next(iter(params))):
        Network.read(params)
