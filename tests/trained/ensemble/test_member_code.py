"""Members whose code lies on PYTHONPATH, which has changed since they were trained."""

import shutil

import pytest

import isorun

WORKER = """
    import numpy as np
    from shift import SHIFT

    def train(job):
        _, val = job.split(20)
        y = (val + 0.5) * job.params.get("scale", 1)
        (job.dir / "shift").write_text(str(SHIFT))
        job.save_oof(y + SHIFT, y=y)
        return {"val_rmse": abs(SHIFT)}

    def predict(model_dir, data):
        return np.array([SHIFT, float((model_dir / "shift").read_text())])
"""


@pytest.mark.slow
def test_each_member_keeps_the_modules_that_it_trained_with(project, monkeypatch):
    project.write("code/train.py", WORKER)
    project.write("rows.txt", "")
    monkeypatch.chdir(project.path)
    monkeypatch.delenv("ISORUN_STORE", raising=False)

    def train(name, shift, *more):
        project.write(f"{name}/shift.py", f"SHIFT = {shift}")
        project.env["PYTHONPATH"] = str(project.path / name)
        project.isorun("run", "code/train.py", "--folds", 2, "--name", name, *more)

    train("low", -1, "-p", "class_weight={0: 1, 1: 5}")
    train("high", 1)
    monkeypatch.setenv("PYTHONPATH", str(project.path / "high"))
    monkeypatch.syspath_prepend(project.path / "high")
    document = isorun.ensemble("low", "high", name="mix").ensemble
    assert [each["weight"] for each in document["members"]] == [0.5, 0.5]
    assert isorun.ensemble("low", "high", name="mix").ensemble == document
    assert isorun.refit("mix", name="final", quiet=True).ok
    for name, expected in (("low", -1), ("mix", 0), ("final", 0)):
        assert isorun.predict(name, "rows.txt", quiet=True)["prediction"].tolist() == [expected] * 2

    with pytest.raises(isorun.UsageError, match="is a refit of mix"):
        isorun.ensemble("low", "high", name="final")
    with pytest.raises(isorun.UsageError, match="different trials"):
        isorun.publish("low:0", "served", trial=1)
    shutil.rmtree("isorun-runs/high")
    train("high", 1, "-p", "scale=3")
    with pytest.raises(isorun.UsageError, match="high:0 has other parameters"):
        isorun.refit("mix", name="again")
    assert (
        isorun.compare("low", "high", metric="rmse")["pairs"][0]["why_not_paired"] == "their targets differ"
    )
