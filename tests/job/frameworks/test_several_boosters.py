"""Of a job's several boosted models, the one that it saved and meant is scored."""

import json
from pathlib import Path

import pytest
from harness import jobs_of

WORKER = """
import copy, pickle, lightgbm, numpy as np, xgboost

X = np.random.default_rng(0).normal(size=(64, 4))
Y = X.sum(1).astype("float32")

def fit(library, rate):
    if library == "linear":
        model = xgboost.XGBRegressor(booster="gblinear", learning_rate=rate, early_stopping_rounds=3)
        return model.fit(X, Y, eval_set=[(X, Y / 2)])
    if library == "xgboost":
        held_out = [(xgboost.DMatrix(X, Y / 2), "valid")]
        return xgboost.train({"eta": rate}, xgboost.DMatrix(X, Y), 5, evals=held_out)
    params = {"learning_rate": rate, "min_child_samples": 2, "metric": "rmse", "verbosity": -1}
    return lightgbm.train(params, lightgbm.Dataset(X, Y), 5, [lightgbm.Dataset(X, Y / 2)])

def loss(model):
    rows = xgboost.DMatrix(X) if isinstance(model, xgboost.Booster) else X
    return float(np.sqrt(np.mean((model.predict(rows) - Y / 2) ** 2)))

def train(job):
    library, how = job.params["how"].split("-")
    models = []
    for rate in (0.1, 0.6):
        models.append(model := fit(library, rate))
        if how in ("each", "overwritten"):
            model.save_model(job.dir / f"{rate if how == 'each' else 'model'}.json")
    first, last = map(copy.deepcopy, models) if how == "copied" else models
    if how in ("copied", "together", "pickled"):
        (job.dir / "model.pkl").write_bytes(pickle.dumps(models if how == "together" else first))
    if how == "bytes":
        data = first.save_raw() if library == "xgboost" else first.model_to_string().encode()
        (job.dir / "model").write_bytes(data)
    (job.dir / "expected.log").write_text(str(loss(last if how == "overwritten" else first)))
    if how in ("each", "together", "overwritten", "unsaved"):
        return {"val_loss": loss(first)}
"""


@pytest.mark.slow
def test_the_scored_fit_is_the_one_that_was_saved_or_whose_score_was_returned(project):
    project.write("w.py", WORKER)
    hows = ("each", "together", "overwritten", "unsaved", "copied", "bytes")
    ways = ["linear-pickled", *(f"{library}-{how}" for library in ("xgboost", "lightgbm") for how in hows)]
    jobs = jobs_of(project.json("run", "w.py", "--threads", "1", "-p", f"how={','.join(ways)}"))
    for way, job in zip(ways, jobs, strict=True):
        expected = json.loads(Path(job["dir"], "expected.log").read_text())
        assert job["metrics"]["val_loss"] == pytest.approx(expected, rel=1e-5), way
