"""What each model learns from, and that its scores are those of the files that it saves."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from isorun_workers.table_reader.files.table import TableError

import isorun


@pytest.fixture(scope="module")
def tabular():
    from isorun_workers import tabular

    return tabular


def table(rows=600):
    """A tenth of the rows are "yes", by a threshold and a category, with some noise."""
    random = np.random.default_rng(0)
    x, shop = random.normal(size=rows).round(3), random.choice(list("abc"), rows)
    chance = np.where((x > 0.5) & (shop == "a"), 0.9, 0.002)
    return pd.DataFrame({"x": x, "shop": shop, "target": np.where(random.random(rows) < chance, "yes", "no")})


def train(tabular, frame, folder, **params):
    folder.mkdir()
    frame.to_csv(folder / "t.csv", index=False)
    job = isorun.Job.local(params, folds=3, data=folder / "t.csv", dir=folder / "job")
    return tabular.train(job), job.dir, np.load(job.dir / "oof.npz")["rows"]


@pytest.mark.parametrize("params", [{"model": "trees"}, {"model": "net", "patience": 3}])
def test_validation_rows_choose_nothing_and_score_the_saved_model(tabular, tmp_path, params):
    frame = table()
    metrics, folder, val = train(tabular, frame, tmp_path / "one", **params)
    frame.iloc[val].to_csv(data := tmp_path / "val.csv", index=False)
    predicted = tabular.finish(tabular.predict(folder, data), folder)
    scores = tabular.evaluate(predicted, data, folder)
    assert (scores["log_loss"], scores["auc"]) == pytest.approx((metrics["val_loss"], metrics["val_auc"]))
    assert scores["auc"] > 0.85
    assert predicted["prob_yes"].mean() == pytest.approx((frame["target"] == "yes").mean(), abs=0.03)

    frame.loc[val, "x"] = -frame.loc[val, "x"]
    spoilt, other, _ = train(tabular, frame, tmp_path / "other", **params)
    assert spoilt["val_loss"] > 2 * metrics["val_loss"]
    np.testing.assert_allclose(tabular.predict(other, data)["prob_yes"], predicted["prob_yes"], atol=1e-5)


def test_trees_learn_amounts_in_time_order_and_several_classes(tabular, tmp_path):
    frame = table().assign(day=np.datetime64("2024-01-01") + np.arange(600)[::-1] // 5)
    amounts = frame.assign(target=np.exp(frame["x"] + 5))
    options = {"model": "trees", "lr": 0.2}
    metrics, _, val = train(tabular, amounts, tmp_path / "a", time="day", log_target=True, **options)
    assert (metrics["val_rmsle"] < 0.3, sorted(val)) == (True, list(range(300, 450)))
    classes = frame.assign(target=pd.cut(frame["x"], [-9, -1, 1, 9], labels=["low", "mid", "high"]))
    assert train(tabular, classes, tmp_path / "b", **options)[0]["val_balanced_accuracy"] > 0.9


def test_trees_stop_early_on_classes_that_a_column_gives_away(tabular, tmp_path):
    frame = table(300).assign(closed=lambda frame: frame["target"] + "!")
    metrics = train(tabular, frame, tmp_path / "a", model="trees", fair="closed")[0]
    assert metrics["val_auc"] == 1
    assert metrics["best_epochs"] < 2500


def test_trees_without_lightgbm_say_how_to_install_it(tabular, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(TableError, match="pip install"):
        train(tabular, table(), tmp_path / "a", model="trees")


@pytest.mark.slow
def test_a_search_needs_no_ranges_and_leads_to_a_final_model(project):
    table(300).assign(serial=np.random.default_rng(0).permutation(300) + 500).to_csv(
        project.path / "t.csv", index=False
    )
    options = [
        "--data",
        "t.csv",
        "-p",
        "epochs=4",
        "--folds",
        2,
        "--trials",
        3,
        "--jobs",
        1,
        "--name",
        "tune",
    ]
    done = project.isorun("search", "tabular", *options)
    assert "as an identifier does: 'serial'" in done.stdout + done.stderr
    assert (done.stdout + done.stderr).count("Read 't.csv'") == 1
    trials = project.json("show", "tune")["trials"]
    assert {"model": "net", "width": 48, "lr": 0.01, "l2": 10}.items() <= trials[0]["params"].items()
    assert any("leaves" in trial["params"] for trial in trials)
    project.isorun("ensemble", "tune", "--name", "blend")
    project.isorun("refit", "blend", "--name", "final")
    assert project.isorun("predict", "final", "t.csv").stdout.startswith("predicted_target,prob_no,prob_yes")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("labels", [[0, 2], [False, True], [0.5, 1.5], ["007", "010"], ["1", "2"]])
def test_labels_keep_their_type(tabular, tmp_path, labels, suffix):
    frame = table(100)
    frame["target"] = np.array(labels)[(frame["x"] + np.resize([0.5, -0.5], 100) > 0).astype(int)]
    getattr(frame, f"to_{suffix}")(data := tmp_path / f"t.{suffix}", index=False)
    params = {"model": "trees", "rounds": 30, "task": "classification"}
    tabular.train(job := isorun.Job.local(params, data=data, dir=tmp_path / "job"))
    expected = [1, 2] if (labels[0], suffix) == ("1", "csv") else labels
    predicted = tabular.finish(tabular.predict(job.dir, data), job.dir)["predicted_target"]
    for found in (predicted, np.load(job.dir / "oof.npz")["y"]):
        assert repr(sorted(set(found.tolist()))) == repr(expected)


def test_trees_train_and_predict_without_keras(tmp_path):
    table(100).to_csv(tmp_path / "t.csv", index=False)
    script = (
        "import sys, isorun; from isorun_workers import tabular; "
        "tabular.train(isorun.Job.local({'model': 'trees', 'rounds': 5}, data='t.csv', dir='job')); "
        "print(len(tabular.predict('job', 't.csv')), {'keras', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "100 set()\n"


def test_an_unknown_parameter_is_refused_before_the_data_is_read(tabular):
    with pytest.raises(TableError, match=r"no parameter 'groups'. Did you mean group"):
        tabular.train(isorun.Job.local({"groups": "patient"}, data="absent.csv"))


def test_trees_of_a_large_table_are_trained_once(tabular, tmp_path, monkeypatch):
    monkeypatch.setattr(tabular.trees, "MANY_FOR_TREES", 100)
    monkeypatch.delattr("lightgbm.train")
    metrics, folder, _ = train(tabular, table(), tmp_path / "a", model="trees")
    assert metrics["val_auc"] > 0.85
    assert (folder / "model.txt").read_text().count("\nTree=") == metrics["best_epochs"]


def test_a_plain_input_is_mentioned_only_in_a_job(tabular, tmp_path, capsys, monkeypatch):
    fold = train(tabular, table(200), tmp_path / "a", model="trees", rounds=3)[1]
    capsys.readouterr()
    tabular.predict(fold, tmp_path / "a/t.csv")
    assert not capsys.readouterr().err
    monkeypatch.setenv("ISORUN_DIR", str(fold))
    tabular.predict(fold, tmp_path / "a/t.csv")
    assert "200 rows" in capsys.readouterr().err


def test_a_loaded_fold_is_read_again_only_if_its_files_change(tabular, tmp_path):
    one = train(tabular, table(200), tmp_path / "a", model="trees", rounds=3)[1]
    two = train(tabular, table(200), tmp_path / "b", model="trees", rounds=9)[1]
    data = tmp_path / "a/t.csv"
    first, loads = tabular.predict(one, data), tabular._loaded.cache_info().misses
    assert tabular.predict(one, data).equals(first) and tabular._loaded.cache_info().misses == loads
    (one / "model.txt").write_text((two / "model.txt").read_text())
    assert tabular.predict(one, data).equals(tabular.predict(two, data))


@pytest.mark.slow
def test_trees_train_and_predict_where_keras_cannot_be_imported(project):
    for name in ("keras", "tensorflow"):
        project.write(f"site-packages/{name}.py", f"open({str(project.path / 'imported')!r}, 'w')\n1 / 0")
    project.env["PYTHONPATH"] = str(project.path / "site-packages")
    table(200).to_csv(project.path / "t.csv", index=False)
    project.isorun(
        "run", "tabular", "--data=t.csv", "-ptarget=target", "-pmodel=trees", "--folds=2", "--name=r"
    )
    project.isorun("publish", "r", "live")
    for model in ("r", "live"):
        project.isorun("predict", model, "t.csv", "-o", f"{model}.csv")
    assert not (project.path / "imported").exists()
