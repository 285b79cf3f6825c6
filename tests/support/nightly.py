"""A small model to retrain: a NumPy worker, its data and its TOML file."""

import json
import random

WORKER = """
    import os, signal, time
    from pathlib import Path
    import numpy as np
    from reading import load

    def train(job):
        with open("trained.log", "a") as log:
            print(job.fold, file=log)
        if Path("crash").exists():
            os.kill(os.getpid(), signal.SIGSEGV)
        while Path(f"pause-{job.fold}").exists():
            Path("paused").touch()
            time.sleep(0.02)
        x, y = load(job.data)
        fit = np.arange(len(y)) % (job.folds or 5) != (job.fold or 0)
        weights = np.linalg.lstsq(x[fit], 2 * y[fit] - 1, rcond=None)[0] * job.params.get("scale", 1)
        np.save(job.dir / "weights.npy", weights)
        print("noise that must not reach the mail")
        return {"val_accuracy": ((x[~fit] @ weights > 0) == y[~fit]).mean()}

    def predict(model_dir, data):
        return load(data)[0] @ np.load(model_dir / "weights.npy")

    def evaluate(predictions, data):
        return {"accuracy": ((predictions > 0) == load(data)[1]).mean()}
"""
READING = """
    import numpy as np

    def load(path):
        table = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)
        return table[:, :-1], table[:, -1]
"""
GATE = '[gate]\nholdout = "holdout.csv"\nmaximize = "accuracy"\n'


def rows(count, seed, weights=(1, 1, 1), shuffled=False):
    """A class for the sign of a weighted sum. The holdout's weights are equal, so others teach it badly."""
    draw = random.Random(seed)
    inputs = [[round(draw.gauss(0, 1), 5) for _ in weights] for _ in range(count)]
    labels = [int(sum(w * x for w, x in zip(weights, row, strict=True)) > 0) for row in inputs]
    if shuffled:
        draw.shuffle(labels)
    lines = [",".join(map(str, [*row, label])) for row, label in zip(inputs, labels, strict=True)]
    return "\n".join(["a,b,c,y", *lines, ""])


def set_up(project, top="", gate=GATE, publish=""):
    project.write("train.py", WORKER)
    project.write("reading.py", READING)
    project.write("train.csv", rows(300, 1, (1, 1, 0.3)))
    project.write("holdout.csv", rows(300, 0))
    configure(project, top, gate, publish)


def configure(project, top="", gate=GATE, publish="", name="nightly"):
    text = f'worker = "train.py"\ndata = "train.csv"\n{top}\n{gate}\n[publish]\n{publish}\n'
    return project.write(f"{name}.toml", text)


def retrain(project, *arguments, code=0, verb="retrain"):
    [model] = project.json(verb, "nightly.toml", *arguments, code=code)["models"]
    return model


def brief(model):
    return model["decision"], model["version"], model["live"]


def manifest(project, live="live"):
    return json.loads((project.path / live / "manifest.json").read_text())
