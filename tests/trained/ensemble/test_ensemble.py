"""`isorun ensemble`, `compare`, `publish` and `predict --columns`, on two workers with known answers."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from harness import ROOT, Project

import isorun

# A model's probability of "yes" is the input's column that its parameter `use` names.
FRAMES = """
    import csv, os
    import numpy as np
    from helper import NAME

    def read(data, column):
        return np.array([row[column] for row in csv.DictReader(open(data))])

    def frame(p):
        import pandas as pd
        return pd.DataFrame({"prob_no": 1 - p, "prob_yes": p})

    def train(job):
        y, p = read(job.data, "y"), read(job.data, job.params["use"]).astype(float)
        val = np.arange(job.fold, len(y), job.folds)
        (job.dir / "use").write_text(job.params["use"])
        job.refit
        job.save_oof(frame(p[val]), y=y, rows=val, total=len(y))
        return {"val_loss": -np.log(np.where(y == "yes", p, 1 - p))[val].mean()}

    def predict(model_dir, data):
        print(NAME, os.getpid(), file=open(data.with_name("pids.log"), "a"))
        return frame(read(data, (model_dir / "use").read_text()).astype(float))

    def finish(predictions, model_dir):
        return predictions.assign(label=np.where(predictions["prob_yes"] > 0.5, "yes", "no"))

    def evaluate(predictions, data):
        return {"accuracy": (predictions["label"] == read(data, "y")).mean()}
"""
# The same, with arrays, and with the classes numbered the other way round.
ARRAYS = """
    import csv, os
    import numpy as np
    from helper import NAME

    def read(data, column):
        return np.array([row[column] for row in csv.DictReader(open(data))])

    def train(job):
        fault = job.params.get("fault")
        y, p = 1 * (read(job.data, "y") == "no"), 1 - read(job.data, "c").astype(float)
        val = np.arange(job.fold, len(y), job.folds)[::-1]
        val = (val + 1) % len(y) if fault == "folds" else val
        y = {"targets": np.roll(y, 1), "none": None, "classes": np.arange(len(y)) % 3}.get(fault, y)
        p = {"classes": np.full((len(p), 3), 1 / 3), "nan": p * np.nan}.get(fault, p)
        job.refit
        job.save_oof(p[val], y=None if y is None else y[val], rows=val, total=len(p) + (fault == "rows"))
        return {"val_loss": 1}

    def predict(model_dir, data):
        print(NAME, os.getpid(), file=open(data.with_name("pids.log"), "a"))
        return 1 - read(data, "c").astype(float)
"""
FAULTS = {
    "folds": "fold 0 validated other rows than that of nets:0",
    "rows": "its data has 601 rows",
    "classes": "it predicts the classes 0, 1, 2, and nets:0 predicts the classes no, yes",
    "targets": "its targets differ",
    "none": r"job.save_oof\(predictions, y=",
    "nan": None,
}


def table(rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    noisy = {name: 1 / (1 + np.exp(2 - 4 * y + 2 * rng.normal(size=rows))) for name in "abc"}
    columns = {"id": [f"{n:03}" for n in rng.permutation(rows)], **noisy, "bad": 1 - noisy["a"]}
    return pd.DataFrame({**columns, "y": np.array(["no", "yes"])[y]})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ensemble"))
    for folder, text in (("frames", FRAMES), ("arrays", ARRAYS)):
        project.write(f"{folder}/train.py", text)
        project.write(f"{folder}/helper.py", f"NAME = {folder!r}")
    table(600, 0).to_csv(project.path / "train.csv", index=False)
    table(40, 1).to_csv(project.path / "test.csv", index=False)
    common = ("--data", "train.csv", "--folds", 3)
    project.isorun("run", "frames/train.py", "-p", "use=a,b,bad", *common, "--name", "nets")
    project.isorun("run", "arrays/train.py", "-p", f"fault=no,{','.join(FAULTS)}", *common, "--name", "trees")
    return project


@pytest.fixture
def project(trained, tmp_path, monkeypatch):
    """A copy of the store. The workers stay where they were trained."""
    shutil.copytree(trained.path / "isorun-runs", tmp_path / "isorun-runs")
    shutil.copy(trained.path / "test.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ISORUN_STORE", raising=False)
    return Project(tmp_path)


def blend_of(document, rows):
    return sum(each["weight"] * rows[each["params"].get("use", "c")] for each in document["members"])


def test_two_workers_blend_into_a_submission_and_a_served_model(project):
    document = project.json("ensemble", "trees:0", "nets", "--name", "blend", "--metric", "auc")
    assert {(each["run"], each["trial"]) for each in document["members"]} >= {
        ("nets", 0),
        ("nets", 1),
        ("trees", 0),
    }
    assert sum(each["weight"] for each in document["members"]) == pytest.approx(1)
    assert document["metric"] == "auc" and document["score"] > document["best_single"] + 0.03
    result = isorun.load("blend")
    assert result.ok and result.best.metrics["val_auc"].mean == pytest.approx(document["score"])
    assert result.oof()["row"].tolist() == list(range(600))
    assert "other folds" in project.isorun("show", "blend").stdout
    assert "no jobs to run" in project.refused("resume", "blend")

    pairs = project.json("compare", "blend", "nets", "nets:1")["pairs"]
    assert [(pair["paired"], pair["real"]) for pair in pairs[:2]] == [(True, True), (True, True)]
    assert 0 < pairs[0]["low"] < pairs[0]["difference"] < pairs[0]["high"] and not pairs[2]["real"]

    project.isorun("clean", "nets", "trees", "--delete")
    project.isorun("predict", "blend", "test.csv", "-o", "out.csv", "--columns", "id,churn=prob_yes,label")
    out, expected = pd.read_csv("out.csv", dtype={"id": str}), blend_of(document, table(40, 1))
    assert list(out) == ["id", "churn", "label"] and out["id"].tolist() == table(40, 1)["id"].tolist()
    np.testing.assert_allclose(out["churn"], expected)
    assert out["label"].tolist() == np.where(expected > 0.5, "yes", "no").tolist()
    processes = set(project.lines("pids.log"))
    assert len(processes) == len(document["members"]) and len({p.split()[0] for p in processes}) == 2

    assert project.json("publish", "blend", "live")["ensemble"]["members"] == document["members"]
    assert "--overwrite" in project.refused("publish", "blend", "live")
    shutil.rmtree("isorun-runs")
    shutil.copy("test.csv", "holdout.csv")
    pages = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    serve = re.search(r'title="serve.py"\n(.*?)^```', pages, re.M | re.S)[1]
    check = "\nprint(model.worker.evaluate(mean, 'holdout.csv', folder / 'model'), 'isorun' in sys.modules)"
    served = subprocess.check_output([sys.executable, "-c", serve + check], text=True)
    accuracy = float(((expected > 0.5) == (table(40, 1)["y"] == "yes")).mean())
    assert f"{expected[0]:.6f}" in served and served.endswith(f"{{'accuracy': {accuracy}}} False\n")


def test_trials_that_do_not_match_are_named(project):
    for number, message in enumerate(list(FAULTS.values())[:-1], 1):
        with pytest.raises(isorun.UsageError, match=f"trees:{number} cannot be used: .*{message}"):
            isorun.ensemble("nets", f"trees:{number}")
    for keywords, message in (
        ({"metric": "r2"}, "does not apply"),
        ({"name": "trees"}, "is not an ensemble"),
    ):
        with pytest.raises(isorun.UsageError, match=message):
            isorun.ensemble("nets", **keywords)
    assert sorted(os.listdir("isorun-runs")) == [".code", ".gitignore", "nets", "trees"]
    assert "not finite: trees:6" in isorun.ensemble("nets", "trees:6", quiet=True).notes[0]
    [pair] = isorun.compare("nets:0", "trees:1")["pairs"]
    assert not pair["paired"] and pair["why_not_paired"] == "their folds validated different rows"


def test_out_of_fold_rows_survive_clean(project):
    before = isorun.ensemble("nets", name="before").ensemble
    assert len(project.json("clean", "nets", "--keep", "1")["runs"][0]["discarded"]) == 2
    after = isorun.ensemble("nets", name="after", quiet=True)
    assert after.ensemble["members"] == before["members"] and after.ensemble["missing"]
    assert "train_missing=True" in after.notes[0]


def test_a_blend_that_gains_nothing_gives_the_best_trial(project):
    from sklearn.metrics import roc_auc_score

    result = isorun.ensemble("nets:2", "nets:0", metric="auc")
    document, rows = result.ensemble, table(600, 0)
    assert [(each["trial"], each["weight"]) for each in document["members"]] == [(0, 1)]
    by_fold = [roc_auc_score(rows["y"][fold::3], rows["a"][fold::3]) for fold in range(3)]
    assert document["score"] == document["best_single"] == pytest.approx(np.mean(by_fold))
    assert "No blend of the 2 trials beats" in project.isorun("show", "nets-ensemble").stdout
    [pair] = project.json("compare", "nets-ensemble", "nets:0")["pairs"]
    assert pair["verdict"] == "no difference on any fold"
    with pytest.raises(isorun.UsageError, match="overwrite"):
        isorun.ensemble("nets")
    assert len(isorun.ensemble("nets", overwrite=True).ensemble["members"]) > 1


@pytest.mark.slow
def test_deleted_members_are_trained_again_and_an_ensemble_is_refitted(project):
    before = isorun.ensemble("nets:0", "nets:1", name="before").ensemble
    assert project.json("clean", "nets", "--keep", "1")["runs"][0]["discarded"]
    assert all(len(isorun.load("nets").oof(trial)) == 600 for trial in range(3))
    assert isorun.ensemble("nets:0", "nets:1", name="before").ensemble == before

    done = project.isorun("ensemble", "nets:0", "nets:1", "--name", "after", "--quiet")
    assert "--train-missing" in done.stderr
    assert "--train-missing" in project.refused("predict", "after", "test.csv")
    after = project.json("ensemble", "nets:0", "nets:1", "--name", "after", "--train-missing")
    assert after == {**before, "name": "after"}

    final = project.json("refit", "after", "--name", "final")
    assert final["trials"][0]["metrics"]["val_log_loss"]["mean"] == pytest.approx(after["score"])
    expected = blend_of(after, table(40, 1))
    np.testing.assert_allclose(isorun.predict("final", "test.csv", quiet=True)["prob_yes"], expected)
    worker = isorun.load("nets").settings.worker
    np.testing.assert_allclose(
        isorun.predict("after", "test.csv", worker=worker, quiet=True)["prob_yes"], expected
    )


@pytest.mark.parametrize("exchanges", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_kill_as_it_is_replaced_loses_nothing(project, exchanges):
    before = isorun.ensemble("nets").ensemble
    dying = f"""
import os, isorun
from isorun.system import drafts
exchange, rename = drafts._exchange, os.rename
drafts._exchange = lambda *paths: {exchanges} and (exchange(*paths), os._exit(9))
os.rename = lambda *paths: (rename(*paths), os._exit(9))
isorun.ensemble("nets")
"""
    assert subprocess.run([sys.executable, "-c", dying]).returncode == 9
    assert isorun.ensemble("nets").ensemble == before
    assert sorted(os.listdir("isorun-runs")) == [".code", ".gitignore", "nets", "nets-ensemble", "trees"]
