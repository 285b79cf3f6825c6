"""`predict --columns`, and predictions that do not line up with the input."""

import argparse

import numpy as np
import pytest

from isorun import IsorunError, UsageError
from isorun.loader.predictions import Predictions
from isorun.loader.table import Table
from isorun.trained.predict import columns


def written(path, predicted, wanted, checked=True):
    (path / "in.csv").write_text("Id;x\n007;1\n\n010;2\n003;3\n")
    made = Predictions("frame", list(predicted), list(map(np.array, predicted.values())))
    made, rows = Table(path / "in.csv", argparse.Namespace(ONE_ROW_EACH=checked), {}).aligned(made)
    chosen = columns.select(made.columns(), columns.parse(wanted), str(path / "in.csv"), {}, rows)
    return {name: values.tolist() for name, values in chosen}


def test_ids_come_from_the_input_as_they_are_written(tmp_path):
    assert written(tmp_path, {"p": [1, 2, 3]}, "Id, y=p") == {"Id": ["007", "010", "003"], "y": [1, 2, 3]}


def test_a_workers_sorting_is_undone(tmp_path):
    found = written(tmp_path, {"Id": [3, 7, 10], "p": [3, 1, 2]}, {"Id": "Id", "x": "x", "y": "p"})
    assert found == {"Id": ["007", "010", "003"], "x": ["1", "2", "3"], "y": [1, 2, 3]}


@pytest.mark.parametrize(
    ("wanted", "message"), [("a,,b", "NEW=OLD"), ("p,p", "twice"), ("y=prob", "have: p")]
)
def test_bad_columns_are_refused(tmp_path, wanted, message):
    with pytest.raises(UsageError, match=message):
        written(tmp_path, {"p": [1, 2, 3]}, wanted)


def test_ids_are_never_set_beside_fewer_predictions(tmp_path):
    with pytest.raises(IsorunError, match="3 rows, and there are 2 predictions"):
        written(tmp_path, {"p": [1, 2]}, "Id,p", checked=False)


def test_rows_that_were_left_out_are_matched_by_id(tmp_path):
    assert written(tmp_path, {"Id": [3, 7], "p": [0.3, 0.7]}, "Id,x,p") == {
        "Id": ["007", "003"],
        "x": ["1", "3"],
        "p": [0.7, 0.3],
    }


def test_dropped_rows_are_noticed_and_whole_numbers_can_vote(project):
    worker = """
        import numpy as np

        def train(job):
            pass

        def predict(model_dir, data):
            label = 2 * (model_dir.name != "fold-0")
            return [np.full((2, 1), label), np.ones((2, 2 if data.suffix == ".csv" else 1))]
    """
    project.write("train.py", worker)
    project.write("two.csv", 'note\n"a\nb"\nc\n')
    project.write("three.csv", "x\n1\n2\n3\n")
    project.isorun("run", "train.py", "--folds", 3, "--name", "r")
    done = project.isorun("predict", "r", "two.csv", "--vote")
    assert done.stdout == "output_0,output_1_0,output_1_1\n" + "2,1.0,1.0\n" * 2
    assert "Warning" not in done.stderr
    assert "has 3 rows, and predict returned 2" in project.refused(
        "predict", "r", "three.csv", "--vote", "-q", code=1
    )
    assert "WHOLE_NUMBERS" in project.refused("predict", "r", "two.csv", "-q", code=1)
    assert "If they are batches" in project.refused("predict", "r", "train.py", "--average", "-q", code=1)
