"""What the styles of training share. Each style returns what its worker would, and has a way to reload.

The validation targets are half the training targets, so the validation loss falls and then rises.
"""

import json
import os
import signal
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np

X = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
Y = X.sum(1, keepdims=True)
EPOCHS = 8
STYLES = {}


def style(reload):
    """`reload(folder)` gives the saved model's predictions for X."""

    def add(function):
        STYLES[function.__name__] = function, reload
        return function

    return add


def loss_of(predictions):
    return float(np.mean((np.asarray(predictions).reshape(Y.shape) - Y / 2) ** 2))


def begin_epoch(epoch):
    """Note the epoch, and die at the seventh if the trial says so."""
    with open(f"epochs-{os.environ['ISORUN_TRIAL']}.txt", "a") as file:
        print(epoch, file=file)
    if epoch == 6 and os.environ["ISORUN_ATTEMPT"] == "1" and os.environ.get("KILL") == "kill":
        os.kill(os.getpid(), signal.SIGKILL)


def train(job):
    os.environ["KILL"] = job.params["kill"]
    _ = job.refit  # Every style trains on all rows.
    return STYLES[job.params["style"]][0](job)


def main():
    """`STYLE KILL DIR` trains as a script that knows nothing of isorun. `STYLE=DIR...` reloads."""
    if "=" not in sys.argv[1]:
        name, os.environ["KILL"], folder = sys.argv[1:]
        STYLES[name][0](SimpleNamespace(dir=Path(folder), seed=0))
        return
    found = [
        np.asarray(STYLES[name][1](Path(folder))) for name, folder in (w.split("=") for w in sys.argv[1:])
    ]
    print(json.dumps([[loss_of(each), zlib.crc32(each.tobytes())] for each in found]))
