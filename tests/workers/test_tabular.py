"""The tabular worker with real Keras, called in this process."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import COMMAND
from isorun_workers.table_reader.files.table import TableError

import isorun


@pytest.fixture(scope="module")
def tabular():
    from isorun_workers import tabular

    return tabular


def shops(count, seed):
    random = np.random.default_rng(seed)
    size, region = random.normal(size=count).round(4), random.choice(["north", "south"], count)
    return pd.DataFrame(
        {
            "id": [f"{n:04}" for n in range(count)],
            "size": size,
            "region": region,
            "tier": np.where(size + (region == "north") > 0.5, "high", "low"),
            "sales": 50_000 + 1000 * size + 2000 * (region == "north"),
        }
    )


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def trained(tabular, tmp_path_factory):
    """Two folds of a file in which one row has no target and one class has a single row."""
    folder = tmp_path_factory.mktemp("tabular")
    frame = shops(200, 0)
    frame.loc[3, "tier"], frame.loc[4, "tier"], frame.loc[5, "size"] = None, "rare", None
    data = saved(frame, folder / "train.csv")
    params = {"target": "tier", "drop": "sales", "epochs": 12, "lr": 0.01}
    jobs = [isorun.Job.local(params=params, fold=n, folds=2, data=data, dir=folder / str(n)) for n in (0, 1)]
    with pytest.warns(UserWarning, match="least populated class"):
        for job in jobs:
            assert tabular.train(job)["val_accuracy"] > 0.85
    return [job.dir for job in jobs]


def test_out_of_fold_rows_keep_their_place_in_the_file(trained):
    parts = [np.load(folder / "oof.npz") for folder in trained]
    rows, ids = (np.concatenate([part[key] for part in parts]).tolist() for key in ("rows", "ids"))
    assert sorted(rows) == [row for row in range(200) if row != 3]
    assert ids == [f"{row:04}" for row in rows]


def test_folds_predict_the_same_columns_and_their_mean_is_scored(tabular, trained, tmp_path, capsys):
    frame = shops(60, 1)
    frame.loc[0, "region"], frame.loc[1, "tier"], frame.loc[2, "tier"] = "west", None, "novel"
    data = saved(frame.iloc[:, ::-1], tmp_path / "new.csv")
    first, second = (tabular.predict(folder, data).set_index("id") for folder in trained)
    assert list(first) == list(second) == ["prob_high", "prob_low", "prob_rare"]
    finished = tabular.finish(((first + second) / 2).reset_index(), trained[0])
    assert list(finished)[:2] == ["id", "predicted_tier"]
    assert finished["id"].tolist() == frame["id"].tolist()

    scores = tabular.evaluate(finished, data, trained[0])
    assert scores["accuracy"] == pytest.approx((finished["predicted_tier"] == frame["tier"]).sum() / 59)
    assert scores["accuracy"] > 0.85
    assert tabular.evaluate(finished, data) == scores
    said = capsys.readouterr().err
    assert said.count("'west'") == 1
    assert "want of a target: 'new.csv', line 3" in said
    assert "unseen in training: line 4" in said
    with pytest.raises(TableError, match="59 predictions for the 60 rows"):
        tabular.evaluate(finished[1:], data, trained[0])


def test_a_copied_folder_predicts_without_isorun(tabular, trained, tmp_path):
    data = saved(shops(5, 2).drop(columns=["id", "tier"]), tmp_path / "new.csv")
    shutil.copytree(trained[0], tmp_path / "model")
    subprocess.run([*COMMAND, "init", "tabular", tmp_path / "copy"], check=True)
    assert sorted(path.name for path in (tmp_path / "copy").iterdir()) == [
        "table_reader",
        "tabular.py",
        "tabular_lib",
        "worker_lib",
    ]
    script = (
        "import sys; sys.modules['isorun'] = sys.modules['isorun_workers'] = None; "
        "sys.path.insert(0, 'copy'); import tabular; "
        "print(tabular.predict('model', 'new.csv').to_numpy().tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    np.testing.assert_allclose(json.loads(output), tabular.predict(trained[0], data), atol=1e-5)


def test_regression_reports_in_the_units_of_the_target(tabular, tmp_path):
    frame = shops(200, 0)
    data = saved(frame, tmp_path / "train.csv")
    job = isorun.Job.local(params={"target": "sales", "epochs": 10}, data=data, dir=tmp_path / "job")
    epochs = []
    job._report = lambda step, metrics, **_: epochs.append(metrics)
    result = tabular.train(job)
    assert result["val_r2"] > 0.9
    assert 10 < result["val_mae"] <= result["val_rmse"] < 500
    assert len(epochs) == 10
    assert result.pop("best_epochs") == 10
    assert {name: epochs[-1][name] for name in result} == pytest.approx(result, rel=1e-4)

    finished = tabular.finish(tabular.predict(job.dir, data), job.dir)
    errors = finished["predicted_sales"] - frame["sales"]
    assert tabular.evaluate(finished, data, job.dir)["mae"] == pytest.approx(errors.abs().mean())
    assert errors.abs().mean() < 500


def test_too_few_groups_for_the_folds(tabular, tmp_path):
    data = saved(shops(30, 0), tmp_path / "train.csv")
    job = isorun.Job.local(params={"target": "tier", "group": "region"}, folds=3, data=data, dir=tmp_path)
    with pytest.raises(TableError, match=r"too few groups \(2\) to be split into 3"):
        tabular.train(job)


TWO_DEVICES = """
import sys, isorun, tabular, tensorflow as tf

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

class Mirrored(isorun.Job):
    def strategy(self):
        return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

print(tabular.train(Mirrored.local(params={"epochs": 2}, dir=sys.argv[1]))["val_accuracy"])
"""


@pytest.mark.slow
def test_the_embedded_data_trains_on_two_devices(tabular, tmp_path):
    command = [sys.executable, "-B", "-c", TWO_DEVICES, tmp_path]
    done = subprocess.run(command, cwd=Path(tabular.__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) > 0.9
