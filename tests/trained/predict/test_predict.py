"""`isorun predict` and `show --oof`."""

import csv
import io
import os

import numpy as np
import pandas as pd
import pytest

TABLES = """
    import os
    import pandas as pd

    WHOLE_NUMBERS = "amounts"

    def train(job):
        (job.dir / "weight").write_text(str((job.fold + 1) * job.params["scale"]))
        return {"val_loss": job.params["scale"]}

    def predict(model_dir, data):
        with open("pids.log", "a") as log:
            print(os.getpid(), file=log)
        table, weight = pd.read_csv(data, dtype={"id": str}), int((model_dir / "weight").read_text())
        vote = "odd" if weight % 2 else "even"
        return pd.DataFrame({"id": table["id"], "y": table["x"] * weight, "vote": vote})

    def finish(predictions, model_dir):
        return predictions.assign(label=["=big" if y > 2 else "007" for y in predictions["y"]])
"""


def test_predict_writes_the_finished_mean_of_the_best_trial(project):
    project.write("train.py", TABLES)
    project.write("new.csv", 'x,id\n1,007\n-2,"a,\nb"\n3,@x\n')
    project.isorun("run", "train.py", "-p", "scale=2,1", "--folds", 3, "--name", "r")
    done = project.isorun("predict", "r", "new.csv", "-o", "out.csv", "--device", "cpu", "--quiet")
    assert (done.stdout, done.stderr) == ("", "")
    written = (project.path / "out.csv").read_text()
    assert list(csv.reader(io.StringIO(written))) == [
        ["id", "y", "vote", "label"],
        ["007", "2.0", "odd", "007"],
        ["a,\nb", "-4.0", "odd", "007"],
        ["@x", "6.0", "odd", "'=big"],
    ]
    assert len(set(project.lines("pids.log"))) == 3

    project.isorun("predict", "r", "new.csv", "-o", "out.parquet", "--trial", 0)
    frame = pd.read_parquet(project.path / "out.parquet")
    assert (frame["id"][2], frame["y"].tolist()) == ("@x", [4, -8, 12])

    project.write("risky.csv", "x,id\n1,@SUM(A1)\n")
    assert "text in id got an apostrophe" in project.isorun("predict", "r", "risky.csv", "-q").stderr

    project.write("bad.csv", "id\n1\n")
    before = set(os.listdir(project.path))
    assert "KeyError: 'x'" in project.refused("predict", "r", "bad.csv", "-o", "out.csv", "-q", code=1)
    assert (project.path / "out.csv").read_text() == written and set(os.listdir(project.path)) == before
    assert "would be lost" in project.refused("predict", "r", "new.csv", "-o", "new.csv")
    assert "does not exist" in project.refused("predict", "r", "gone.csv")
    assert "job.save_oof" in project.refused("show", "r", "--oof", "oof.csv")
    project.write("train.py", "def train(job): pass")
    assert "no function predict(model_dir, data)" in project.refused(
        "predict", "r", "new.csv", "--worker", "train.py"
    )


def test_oof_equals_cross_val_predict(project):
    from sklearn.datasets import load_iris
    from sklearn.model_selection import StratifiedKFold, cross_val_predict
    from sklearn.naive_bayes import GaussianNB

    worker = """
        from sklearn.datasets import load_iris
        from sklearn.naive_bayes import GaussianNB

        def train(job):
            x, y = load_iris(return_X_y=True)
            fit, val = job.split(len(y), stratify=y)
            job.save_oof(GaussianNB().fit(x[fit], y[fit]).predict_proba(x[val]), [f"{i:03}" for i in val])
    """
    project.write("train.py", worker)
    project.isorun("run", "train.py", "--folds", 4, "--seed", 7, "--name", "r")
    project.isorun("show", "r", "--oof", "oof.csv")
    frame = pd.read_csv(project.path / "oof.csv", dtype={"id": str})
    x, y = load_iris(return_X_y=True)
    splitter = StratifiedKFold(4, shuffle=True, random_state=7)
    assert list(frame.columns) == ["row", "id", "fold", "prediction_0", "prediction_1", "prediction_2"]
    expected = cross_val_predict(GaussianNB(), x, y, cv=splitter, method="predict_proba")
    np.testing.assert_allclose(frame.iloc[:, 3:], expected, rtol=1e-12, atol=1e-15)
    assert frame["row"].tolist() == list(range(150)) and frame["id"][7] == "007"
    for fold, (_, val) in enumerate(splitter.split(x, y)):
        assert frame["row"][frame["fold"] == fold].tolist() == val.tolist()


def test_oof_refuses_folds_that_do_not_belong_together(project):
    from isorun import UsageError, load

    worker = """
        from isorun.job.splits import Split

        def train(job):
            fault, k = job.params["fault"], job.fold
            rows = {"twice": [0, 1 + k], "outside": [k, 7 + k]}.get(fault, [3 - k, 1 - k])
            if fault == "split":
                job._split = Split(None, rows, 5, f"signature {k}")
            assert fault != "failed" or k
            values = [[row, row] if fault == "columns" and k else row * 10 for row in rows]
            job.save_oof(values, rows=rows, total=5 + k * (fault == "length"))
    """
    faults = {
        "twice": "Row 0 was validated more than once",
        "outside": "row 7, which is outside",
        "split": "split the data in different ways",
        "length": "different data: 5 rows and 6",
        "columns": "different columns",
        "failed": "1 of its 2 jobs succeeded",
    }
    project.write("train.py", worker)
    project.isorun(
        "run", "train.py", "-p", f"fault=no,{','.join(faults)}", "--folds", 2, "--name", "r", code=1
    )
    result = load("r", store=project.path / "isorun-runs")
    good = {"row": [0, 1, 2, 3], "fold": [1, 0, 1, 0], "prediction": [0, 10, 20, 30]}
    assert result.oof(0).to_dict("list") == good
    for trial, message in enumerate(faults.values(), 1):
        with pytest.raises(UsageError, match=message):
            result.oof(trial)
