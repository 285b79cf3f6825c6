"""A fit that was given none of isorun's callbacks has curves, and can be pruned."""

import pytest
from harness import jobs_of, outcomes_of

import isorun

TREES = """
import lightgbm, numpy as np

def train(job):
    x = np.linspace(0, 1, 100)[:, None]
    params = {"learning_rate": job.params["lr"], "metric": "l2", "verbosity": -1, "num_threads": 1}
    lightgbm.train(params, lightgbm.Dataset(x, x[:, 0]), 20, [lightgbm.Dataset(x, x[:, 0])])
"""
KERAS = """
import keras, numpy as np

def train(job):
    x = np.linspace(0, 1, 8)[:, None]
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(job.params["lr"]), "mse", run_eagerly=True)
    return model.fit(x, x, validation_data=(x, x), epochs=20, verbose=0)
"""


@pytest.mark.parametrize(
    "worker", [TREES, pytest.param(KERAS, marks=pytest.mark.slow)], ids=["trees", "keras"]
)
def test_a_hopeless_fit_is_pruned(project, worker):
    project.write("w.py", worker)
    run = project.json("search", "w.py", "-p", "lr=0.3,0.000001", "--sampler=grid", "--jobs=1", "--name=r")
    assert list(map(outcomes_of, jobs_of(run))) == [["succeeded"], ["pruned"]]
    curves = isorun.load("r", store=project.path / "isorun-runs").curves()
    assert list(curves[curves["trial"] == 0]["step"]) == list(range(20))
