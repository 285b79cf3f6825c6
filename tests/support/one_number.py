"""A worker whose model is one number, so that a prediction shows which models made it."""

import isorun

WORKER = """
import os, pathlib, time
import numpy as np

def train(job):
    k = job.params["k"]
    (job.dir / "m").write_text(str(k))
    (job.dir / "train.log").write_text("trained")
    if job.params.get("remember_path"):
        (job.dir / "path").write_text(str(job.dir / "m"))
    if k < 0 or os.path.exists("fail"):
        raise ValueError("it failed")
    _, rows = job.split(30)
    job.save_oof(np.full(len(rows), k + 0.5), y=rows + 0.5)
    return {"val_loss": k}

def predict(model_dir, data):
    path = model_dir / "path"
    k = float((pathlib.Path(path.read_text()) if path.exists() else model_dir / "m").read_text())
    if os.path.exists("pause"):
        open("paused", "w").close()
    while os.path.exists("pause"):
        time.sleep(0.02)
    return np.full(1, k + 0.5)
"""


def set_up(project, monkeypatch):
    project.write("w.py", WORKER)
    project.write("one.csv", "x\n1\n")
    monkeypatch.chdir(project.path)
    monkeypatch.delenv("ISORUN_STORE", raising=False)
    return project


def train(k, params=None, **options):
    options = {"name": "a", "folds": 2, "overwrite": True, "quiet": True, "retries": 0, **options}
    return isorun.run("w.py", params={"k": k, **(params or {})}, **options)


def predicted(name):
    return isorun.load_model(name).predict("one.csv").iloc[0, -1] - 0.5
