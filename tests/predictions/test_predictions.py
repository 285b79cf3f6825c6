import io

import numpy as np
import pandas as pd
import pytest

from isorun.errors import WorkerError
from isorun.predictions.checks import flaw
from isorun.predictions.format import Predictions, mean
from isorun.predictions.write import printable, write_csv


def of(value):
    return Predictions.of(value, "predict")


def test_an_array_keeps_its_shape(tmp_path):
    cube = np.arange(12, dtype="float32").reshape(2, 3, 2)
    of(cube).save(tmp_path / "p.npz")
    averaged = mean([Predictions.load(tmp_path / "p.npz"), of(3 * cube)])
    np.testing.assert_array_equal(averaged.value(), 2 * cube)
    assert [name for name, _ in averaged.columns()] == [f"prediction_{index}" for index in range(6)]


def test_a_frame_keeps_ids_and_votes_on_labels(tmp_path):
    def fold(label, number):
        frame = {"key": [2**60 + 1, 2], "note": ["007", None], "label": [label, "x"], 0: [number, None]}
        return of(pd.DataFrame(frame).astype({0: "Float64"}).set_index("key"))

    mean([fold("a", 1), fold("bb", 2), fold("bb", 6)]).save(tmp_path / "p.npz")
    frame = Predictions.load(tmp_path / "p.npz").value()
    assert frame.iloc[0].to_dict() == {"key": 2**60 + 1, "note": "007", "label": "bb", 0: 3.0}
    assert frame["note"][1] == "" and np.isnan(frame[0][1])


@pytest.mark.parametrize("other", [[1.0], ["a", "b"], pd.DataFrame({"y": [1.0, 2.0]}), [[1, 2], [3, 4]]])
def test_unlike_folds_are_refused(other):
    with pytest.raises(WorkerError, match="fold 1 gave"):
        mean([of([1.0, 2.0]), of(other)])


@pytest.mark.parametrize("value", [None, 3.0, {"y": [1]}, [[1], [1, 2]], pd.DataFrame({"y": [[1, 2]]})])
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
        ({"CustomerId": [1.0, 1.0, 2.0, 2.0], "y": [0.0] * 4}, "constant"),
        ({"y": [0.1, np.inf, np.nan, 0.2]}, "not finite in 2 of 4"),
        ({"y": [0.1]}, "fewer than 2"),
    ],
)
def test_flaws(columns, expected):
    found = flaw(of(pd.DataFrame(columns)).columns())
    assert found is None if expected is None else expected in found


def test_csv_cells():
    columns = [("=a", np.array(["-1", "x\ry\x1b[2J"])), ("b", np.array([0.1, np.nan], dtype="float32"))]
    write_csv(columns, text := io.StringIO())
    assert text.getvalue() == '\'=a,b\n-1,0.1\n"x\ny\x1b[2J",\n'
    assert printable(columns)[0][1].tolist() == ["-1", "xy"]


@pytest.mark.parametrize("value", [(np.arange(3), np.ones(3)), [np.ones((3, 1))] * 2, np.ones((3, 0))])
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
