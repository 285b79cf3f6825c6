import io

import numpy as np
import pandas as pd
import pytest

from isorun.errors import WorkerError
from isorun.loader.folds import mean
from isorun.loader.predictions import Predictions
from isorun.predictions import format as file_format
from isorun.predictions import oof
from isorun.predictions.checks import flaw
from isorun.predictions.write import guarded, printable, write_csv


def of(value):
    return Predictions.of(value, "predict")


def test_an_array_keeps_its_shape(tmp_path):
    cube = np.arange(12, dtype="float32").reshape(2, 3, 2)
    file_format.save(of(cube), tmp_path / "p.npz")
    averaged = mean([file_format.load(tmp_path / "p.npz"), of(3 * cube)], "amounts")
    np.testing.assert_array_equal(averaged.value(), 2 * cube)
    assert [name for name, _ in averaged.columns()] == [f"prediction_{index}" for index in range(6)]


def test_a_frame_keeps_ids_and_votes_on_labels(tmp_path):
    def fold(label, number):
        frame = {"key": [2**60 + 1, 2], "note": ["007", None], "label": [label, "x"], 0: [number, None]}
        return of(pd.DataFrame(frame).astype({0: "Float64"}).set_index("key"))

    file_format.save(mean([fold("a", 1), fold("bb", 2), fold("bb", 6)], "amounts"), tmp_path / "p.npz")
    frame = file_format.load(tmp_path / "p.npz").value()
    assert frame.iloc[0].to_dict() == {"key": 2**60 + 1, "note": "007", "label": "bb", 0: 3.0}
    assert frame["note"][1] == "" and np.isnan(frame[0][1])


@pytest.mark.parametrize("other", [[1.0], ["a", "b"], pd.DataFrame({"y": [1.0, 2.0]}), [[1, 2], [3, 4]]])
def test_unlike_folds_are_refused(other):
    with pytest.raises(WorkerError, match="fold 1 gave"):
        mean([of([1.0, 2.0]), of(other)])


@pytest.mark.parametrize("value", [None, 3.0, {"y": 1}, [[1], [1, 2]], pd.DataFrame({"y": [[1, 2]]})])
def test_what_is_no_table_is_refused(value):
    with pytest.raises(WorkerError, match="predict returned"):
        of(value)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"y": [0.1, 0.2, 0.2, 0.2]}, None),
        ({"label": list("abab"), "confidence": [1.0] * 4}, None),
        ({"count": [1, 2, 3, 4]}, None),
        ({"y": [0.5, 0.5, 0.5, 0.50000006]}, "constant"),
        ({"label": list("aaaa")}, "constant"),
        ({"file": list("abcd"), "p": [0.3] * 4, "q": [0.7] * 4}, "constant"),
        ({"Customer": [1.0, 1.0, 2.0, 2.0], "y": [0.0] * 4}, "constant"),
        ({"row": [1, 2, 3, 4], "predicted_price_index": [0.5] * 4}, "constant"),
        ({"y": [0.1, np.inf, np.nan, 0.2]}, "not finite in 2 of 4"),
        ({"y": [0.1]}, "fewer than 2"),
    ],
)
def test_flaws(columns, expected):
    found = flaw(of(pd.DataFrame(columns))._replace(ids=["Customer"]))
    assert found is None if expected is None else expected in found


def test_csv_cells():
    columns = [("=a", np.array(["-1", "x\ry\x1b[2J"])), ("b", np.array([0.1, np.nan], dtype="float32"))]
    write_csv(columns, text := io.StringIO())
    assert text.getvalue() == '\'=a,b\n-1,0.1\n"x\ny\x1b[2J",\n'
    assert printable(columns)[0][1].tolist() == ["-1", "xy"]


@pytest.mark.parametrize(
    "value", [(np.arange(3), np.ones(3)), [np.ones((3, 1)), np.ones((2, 1))], np.ones((3, 0))]
)
def test_several_outputs_are_not_taken_for_rows(value):
    with pytest.raises(WorkerError, match="predict returned"):
        of(value)


@pytest.mark.parametrize("row", [np.ones(2), np.ones((1, 2)), np.float32(1), (1, 2)])
def test_a_list_of_rows_is_a_table(row):
    assert of([row] * 3).rows == 3


def test_folds_in_different_orders_are_refused():
    folds = [of(pd.DataFrame({"id": ids, "y": [0.1, 0.2, 0.3]})) for ids in ([1, 2, 3], [3, 1, 2])]
    with pytest.raises(WorkerError, match="different orders"):
        mean(folds)


def stored(path, value, y=None):
    oof.save(path / "oof.npz", value, None, [4, 0, 2], 5, None, y)
    return oof.OutOfFold.load(path / "oof.npz")


def test_out_of_fold_rows_and_predict_read_a_frame_alike(tmp_path):
    frame = pd.DataFrame({"p": pd.Series([0.1, None, 0.3], dtype=object), "text": ["a", None, "c"]})
    for columns in (stored(tmp_path, frame).columns, of(frame).columns()):
        np.testing.assert_array_equal(columns[0][1], [0.1, np.nan, 0.3])
        assert columns[1][1].tolist() == ["a", "", "c"]


PRICE, KIND = np.array([[1.0], [2.0], [3.0]]), np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize(
    ("value", "names"),
    [
        ([PRICE, PRICE], ["output_0", "output_1"]),
        ((PRICE, KIND), ["output_0", "output_1_0", "output_1_1"]),
        ({"price": PRICE, "kind": KIND}, ["price", "kind_0", "kind_1"]),
    ],
)
def test_each_output_of_a_model_gets_columns(tmp_path, value, names):
    fold = stored(tmp_path, value)
    averaged = mean([fold.predictions, of(value)])
    assert [name for name, _ in fold.columns] == [name for name, _ in averaged.columns()] == names
    assert fold.columns[0][1].tolist() == [1, 2, 3]
    assert type(averaged.value()) is type(value)
    np.testing.assert_equal(averaged.value(), value)


def test_targets_may_cover_the_fold_or_all_rows(tmp_path):
    assert stored(tmp_path, PRICE, pd.Series(list("abcde"))).y.tolist() == ["e", "a", "c"]
    assert stored(tmp_path, PRICE, [7, 8, 9]).y.tolist() == [7, 8, 9]
    heads = stored(tmp_path, {"a": PRICE, "b": PRICE}, {"b": np.ones(3), "a": np.zeros(3)})
    assert heads.y.tolist() == [[0, 1]] * 3
    with pytest.raises(WorkerError, match="2 values of y for 3 rows"):
        stored(tmp_path, PRICE, [7, 8])


def test_a_file_without_layout_or_targets_is_a_table(tmp_path):
    facts = {"format": 1, "total": 2, "signature": "s", "rows": [1, 0], "names": ["prediction_0", "b"]}
    np.savez(tmp_path / "oof.npz", column_0=[0.5, 0.25], column_1=["x", "y"], **facts)
    fold = oof.OutOfFold.load(tmp_path / "oof.npz")
    assert {name: v.tolist() for name, v in fold.columns} == {"prediction_0": [0.5, 0.25], "b": ["x", "y"]}
    assert fold.y is None and fold.ids is None


def test_signs_alone_are_no_formula():
    write_csv([("class", np.array(["+", "-", "+/-", "+A1", "-1+2"]))], text := io.StringIO())
    assert text.getvalue().split() == ["class", "+", "-", "+/-", "'+A1", "'-1+2"]


def test_ids_that_can_call_nothing_stay_exact():
    exact = ["@alice", "-Nx3kQ9_ab", "+44 20 7946 0000", "+1 (555) 010-0000"]
    risky = ["@SUM(A1)", "-cmd|x!A0", "+HYPERLINK(1)", "=x"]
    write_csv(columns := [("id", np.array(exact + risky))], text := io.StringIO())
    assert text.getvalue().splitlines()[1:] == exact + ["'" + each for each in risky]
    assert guarded([*columns, ("exact", np.array(exact))]) == ["id"]


def test_one_long_cell_does_not_pad_the_others(tmp_path):
    cells = ["x" * 50_000, *map(str, range(5000))]
    file_format.save(of(pd.DataFrame({"note": cells})), tmp_path / "p.npz")
    assert (tmp_path / "p.npz").stat().st_size < 200_000
    assert mean([file_format.load(tmp_path / "p.npz")] * 2).value()["note"].tolist() == cells
