"""A retrained model of the user's own refuses a table that is plainly unlike its training data."""

import numpy as np
import pytest

from isorun.errors import UsageError
from isorun.trained.predict import input_check

ABOUT = {
    "worker": {"built_in": None},
    "profile": {
        "unit": "rows",
        "rows": 100,
        "columns": {"a": {"range": [1, 5, 10]}, "b": {"bounds": [40, 60]}},
    },
}
WORKER = """
import csv

def train(job):
    (job.dir / "model").write_text("1")
    return {{"val_loss": 1}}

def predict(model_dir, data):
    return [float({cell}) + 0.5 for row in csv.DictReader(open(data))]
"""


def checked(tmp_path, text):
    (tmp_path / "copy").mkdir()
    (tmp_path / "new.csv").write_text(text)
    copy = input_check.check(str(tmp_path / "new.csv"), ABOUT, tmp_path / "copy")
    return copy and copy.read_text()


@pytest.mark.parametrize(
    ("text", "cause"), [("a,b\n5,50\n-999,50\n", "'-999'.*--unchecked"), ("a,b\n45,2\n55,3\n", "swapped")]
)
def test_numbers_of_another_kind_are_refused(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        checked(tmp_path, text)


@pytest.mark.parametrize("text", ["a,b\n20,70\n30,80\n25,90\n", "id,b\nx,50\n", "a,b\n1,2,3\n"])
def test_drift_and_other_layouts_are_left_to_the_worker(tmp_path, text):
    assert checked(tmp_path, text) is None


def test_columns_in_another_order_are_copied_in_that_of_training(tmp_path):
    assert checked(tmp_path, "b;id;a\n50;x;5\n") == "a;id;b\n5;x;50\n"


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "by_name"), [('row["a"]', True), ("list(row.values())[0]", False)])
def test_another_order_is_refused_only_if_it_changes_the_predictions(project, cell, by_name):
    rows = np.random.default_rng(0).uniform(1, 10, (50, 2)).round(2)
    project.write("train.csv", "a,b\n" + "".join(f"{a},{b}\n" for a, b in rows))
    project.write("train.py", WORKER.format(cell=cell))
    project.write("n.toml", 'worker = "train.py"\ndata = "train.csv"\n')
    project.write("new.csv", "b,a\n7,2\n")
    project.isorun("retrain", "n.toml")
    if by_name:
        assert "2.5" in project.isorun("predict", "live", "new.csv").stdout
    else:
        assert "in another order" in project.refused("predict", "live", "new.csv")
        assert "7.5" in project.isorun("predict", "live", "new.csv", "--unchecked").stdout
