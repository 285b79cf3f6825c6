"""Both built-in workers on Keras's other backends."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

SCRIPT = """
import isorun
from isorun_workers import image, tabular
from sklearn.datasets import load_diabetes

load_diabetes(as_frame=True).frame.to_csv("t.csv", index=False)
job = isorun.Job.local({"patience": 2, "dropout": 0.1}, data="t.csv")
assert tabular.train(job)["val_r2"] > 0.2
scores = tabular.evaluate(tabular.predict(job.dir, "t.csv"), "t.csv", job.dir)
assert scores["r2"] > 0.35, scores
assert tabular.train(isorun.Job.local({"epochs": 2}))["val_accuracy"] > 0.9
assert image.train(isorun.Job.local({"epochs": 2, "width": 8, "lr": 0.02}))["val_accuracy"] > 0.7
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_workers_learn(backend, tmp_path):
    if not find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    env = {**os.environ, "KERAS_BACKEND": backend}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
