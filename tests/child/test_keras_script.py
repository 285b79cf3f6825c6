import sys

from harness import jobs_of

import isorun

SCRIPT = """
import os
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
import argparse
import keras
import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--out")
args = parser.parse_args()
x = np.linspace(-1, 1, 64)[:, None]
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
model.compile(keras.optimizers.SGD(args.lr), "mse")
model.fit(x, 2 * x, epochs=3, validation_split=0.25)
model.save(os.path.join(args.out, "model.keras"))
"""


def test_an_ordinary_argparse_keras_script_is_searched_with_no_edit(project):
    project.write("legacy.py", SCRIPT)
    options = ("-p", "lr=log:1e-4..1e-1", "--trials", "3", "--minimize", "loss", "--name", "s")
    command = (sys.executable, "legacy.py", "--lr", "{lr}", "--out", "{dir}")
    document = project.json("search", *options, "--", *command)
    assert {job["attempts"][0]["start"] for job in jobs_of(document)} == {"fork"}
    best = isorun.load("s", store=project.path / "isorun-runs").best
    assert best.params["lr"] == max(trial["params"]["lr"] for trial in document["trials"])
    assert (best.jobs[0].dir / "model.keras").exists()
