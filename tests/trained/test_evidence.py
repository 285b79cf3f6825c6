"""What a run shows about its folds decides how they are combined, blended and referred to."""

import numpy as np
import pandas as pd
import pytest

import isorun
from isorun.trained.ensemble.metrics import METRICS
from isorun.trained.ensemble.selection import select

RARE = """
    import numpy as np, pickle
    from sklearn.naive_bayes import GaussianNB

    def train(job):
        y = np.array([0, *[1] * 9, *[2] * 9, 3])
        x = (y * 10 + np.arange(20) / 20)[:, None]
        fit, val = job.split(20, stratify=y)
        model = GaussianNB().fit(x[fit], y[fit])
        (job.dir / "model").write_bytes(pickle.dumps(model))
        if job.params["oof"]:
            job.save_oof(model.predict_proba(x[val]), y=y[val])

    def predict(model_dir, data):
        return pickle.loads((model_dir / "model").read_bytes()).predict_proba(np.load(data))
"""


@pytest.mark.parametrize("oof", [False, True])
def test_folds_that_lack_a_class_meet_by_class(project, oof):
    project.write("train.py", RARE)
    project.isorun("run", "train.py", "--folds", 2, "-p", f"oof={oof}", "--name", "r")
    project.isorun("publish", "r", "served")
    found = isorun.load_model(project.path / "served").predict(np.array([[10.2], [20.7]]))
    np.testing.assert_allclose(found, [[0, 1, 0, 0], [0, 0, 1, 0]], atol=1e-6)
    if oof:
        rows = isorun.load("r", store=project.path / "isorun-runs").oof()
        assert rows.filter(like="prediction").to_numpy().argmax(axis=1)[1:-1].tolist() == [1] * 9 + [2] * 9


def test_ordered_folds_are_weighted_by_earlier_rows_only():
    def held_out(future):
        y = np.r_[np.full(40, 5.0), np.full(20, future)][:, None]
        values = np.stack([np.zeros((60, 1)), np.full((60, 1), 10.0)])
        folds = [slice(0, 20), slice(20, 40), slice(40, 60)]
        return select(values, y, folds, 1, METRICS["rmse"], ordered=True).blend.held_out.ravel().tolist()

    assert held_out(1.0) == held_out(9.0) == [5.0] * 60


def test_class_numbers_are_not_blended_and_a_replaced_run_does_not_stand_for_its_refit(project):
    worker = """
        import numpy as np

        def train(job):
            y = np.arange(60) % 3
            _, val = job.split(60, stratify=y)
            job.save_oof(y[val], y=y[val])
            return {"val_accuracy": job.params["score"]}
    """
    project.write("train.py", worker)
    project.isorun("run", "train.py", "--folds", 2, "-p", "score=0.5", "--name", "a")
    assert "saved class numbers" in project.refused("ensemble", "a")
    project.isorun("refit", "a", "--name", "final")
    assert project.json("compare", "final", "a")["pairs"][0]["difference"] == 0
    (project.path / "isorun-runs/a").rename(project.path / "elsewhere")
    project.isorun("run", "train.py", "--folds", 2, "-p", "score=0.9", "--name", "a")
    assert "which has been replaced" in project.refused("compare", "final", "a")


def test_each_member_of_a_notebooks_blend_gets_its_own_predict(project):
    def trainer(sign):
        def train(job):
            _, val = job.split(20)
            job.save_oof(val + 0.5 + sign, y=val + 0.5)

        return train

    store, x = project.path / "isorun-runs", pd.DataFrame({"x": [1.0, 2.0]}, index=[7, 8])
    runs = [
        isorun.run(trainer(s), folds=2, name=n, store=store, quiet=True) for n, s in (("a", 1), ("b", -1))
    ]
    blend = isorun.ensemble(*runs, quiet=True)
    workers = {"a": lambda folder, data: data.x * 10, "b": lambda folder, data: data.x * 100}
    assert blend.predict(x, worker=workers, quiet=True).prediction.to_dict() == {7: 55, 8: 110}
    with pytest.raises(isorun.UsageError, match="trained by different code"):
        blend.predict(x, worker=workers["a"])
