"""Whatever happens to the code meanwhile, every model predicts as it did when it was scored."""

import random
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import isorun

WORKER = """
import importlib
import numpy as np
import scale

def features(x):
    power = float(open("conf/power.yaml").read())
    return np.c_[scale.FACTOR * x**power, importlib.import_module("ex" + "tra").of(x) + {0}]

def train(job):
    x = np.linspace(1, 2, 30)
    y, (fit, val) = np.exp(x), job.split(len(x))
    weights = np.linalg.lstsq(features(x[fit]), y[fit], rcond=None)[0]
    np.save(job.dir / "weights.npy", weights)
    np.save(job.dir / "scored.npy", features(np.array([1.25, 1.75])) @ weights)
    job.save_oof(features(x[val]) @ weights, y=y[val])
    return {{"val_rmse": np.sqrt(np.mean((features(x[val]) @ weights - y[val]) ** 2))}}

def predict(model_dir, data):
    return features(np.loadtxt(data)) @ np.load(model_dir / "weights.npy")
"""
FILES = {
    "train.py": WORKER,
    "scale.py": "FACTOR = {0}",
    "extra.py": "def of(x): return x / {0}",
    "conf/power.yaml": "{0}",
}


def write(project, name, number):
    project.write(name, FILES[name].format(number))


@contextmanager
def editing(project, chance, after=None):
    """Edit, break and delete the files at random moments, once the path `after` exists."""
    stop = threading.Event()

    def edit():
        while not stop.wait(chance.uniform(0, 0.03)):
            name, how = chance.choice(list(FILES)), chance.random()
            if after and not after.exists():
                continue
            if how < 0.5:
                write(project, name, chance.randint(5, 9))
            elif how < 0.75:
                project.write(name, "def (")
            else:
                (project.path / name).unlink(missing_ok=True)

    (editor := threading.Thread(target=edit)).start()
    try:
        yield
    finally:
        stop.set()
        editor.join()


def scored(result):
    return np.mean([np.load(job.dir / "scored.npy") for job in result.trials[0].jobs], axis=0)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
def test_every_model_predicts_as_it_was_scored(project, monkeypatch, seed):
    chance, expected = random.Random(seed), {}
    monkeypatch.chdir(project.path)
    project.write("new.txt", "1.25\n1.75\n")
    for number, name in enumerate(("mon", "tue"), 1):
        for file in FILES:
            write(project, file, number)
        with editing(project, chance, after=project.path / "isorun-runs" / name / "attempts"):
            first = chance.randrange(3)
            project.isorun("run", "train.py", "--name", name, "--folds", 3, "--fold", first)
            result = isorun.resume(name, stored_code=True, quiet=True)
        assert result.ok
        expected[name] = scored(result)
        for job in result.trials[0].jobs:
            x, weights = np.array([1.25, 1.75]), np.load(job.dir / "weights.npy")
            by_hand = np.c_[number * x**number, x / number + number] @ weights
            assert np.allclose(np.load(job.dir / "scored.npy"), by_hand)
    with editing(project, chance):
        name = chance.choice(["mon", "tue"])
        expected["final"] = scored(isorun.refit(name, name="final", quiet=True))
        assert np.allclose(expected["final"], expected[name], rtol=0.05)
        members = isorun.ensemble("mon", "tue", name="mix", quiet=True).ensemble["members"]
        expected["mix"] = sum(each["weight"] * expected[each["run"]] for each in members)
        for name, wanted in expected.items():
            assert np.allclose(isorun.predict(name, "new.txt", quiet=True).iloc[:, -1], wanted), name
