"""A short tour of isorun that touches each dependency. scripts/platforms runs it on several stacks."""

import re

import numpy as np
import pandas as pd
import pytest
import typer
from harness import ROOT, jobs_of, outcomes_of, wait_for
from PIL import Image
from typer.testing import CliRunner

from isorun.cli.main import app

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

# What the README's worker leaves to the reader. Its second fold waits to be killed.
AROUND_THE_WORKER = """
import os, pathlib, time
import keras
import numpy as np

def load(path):
    x = np.random.default_rng(0).normal(size=(96, 4))
    return x, (x.sum(1) > 0).astype(int)

class Model(keras.Sequential):
    def fit(self, *arguments, callbacks, **options):
        def pause(epoch, logs):
            if epoch == 10 and (os.environ["ISORUN_FOLD"], os.environ["ISORUN_ATTEMPT"]) == ("1", "1"):
                pathlib.Path("waiting").touch()
                time.sleep(600)

        callbacks = [*callbacks, keras.callbacks.LambdaCallback(on_epoch_begin=pause)]
        return super().fit(*arguments, callbacks=callbacks, **options)

def build(lr):
    model = Model([keras.Input((4,)), keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(lr), "binary_crossentropy", metrics=["accuracy"])
    return model
"""


def test_the_readmes_worker_is_killed_and_resumes(project):
    worker = re.search(r"^def train\(job\):\n(?:(?: .*)?\n)+", (ROOT / "README.md").read_text(), re.M)[0]
    project.write("train.py", AROUND_THE_WORKER + worker)
    process = project.spawn("run", "train.py", "-plr=0.1", "--folds=2", "--jobs=1", "--name=x")
    wait_for(lambda: (project.path / "waiting").exists() or process.poll() is not None, 600)
    process.kill()
    process.wait()
    first, second = jobs_of(project.json("resume", "x"))
    assert (outcomes_of(first), outcomes_of(second)) == (["succeeded"], ["interrupted", "succeeded"])
    assert second["metrics"]["val_accuracy"] > 0.8
    assert "resumed from the checkpoint" in "".join(project.lines(second["attempts"][1]["log"]))


def test_tabular_reads_trains_and_predicts(project):
    generator = np.random.default_rng(0)
    size, town = generator.normal(size=200), generator.choice(["Москва", "Тверь", "Самара"], 200)
    days = pd.date_range("2024-01-01", periods=200).strftime("%Y-%m-%d")
    label = np.where(size + (town == "Тверь") > 0.3, "yes", "no")
    table = pd.DataFrame({"size": size, "town": town, "day": days, "label": label})
    table.to_csv(project.path / "table.csv", index=False, sep=";", decimal=",", encoding="cp1251")
    table.to_excel(project.path / "new.xlsx", index=False)
    options = ["--data=table.csv", "-ptarget=label", "-pepochs=30", "-plr=0.01", "--folds=2", "--name=x"]
    assert project.json("run", "tabular", *options)["trials"][0]["metrics"]["val_accuracy"]["mean"] > 0.8
    project.isorun("predict", "x", "new.xlsx", "-o", "out.parquet")
    assert (pd.read_parquet(project.path / "out.parquet")["predicted_label"] == label).mean() > 0.8


def test_image_trains(project):
    generator = np.random.default_rng(0)
    for name, low in (("dark", 0), ("light", 150)):
        (project.path / "photos" / name).mkdir(parents=True)
        for number in range(12):
            pixels = generator.integers(low, low + 100, (16, 16, 3), "uint8")
            Image.fromarray(pixels).save(project.path / "photos" / name / f"{number}.png")
    [job] = jobs_of(project.json("run", "image", "--data=photos", "-pepochs=2", "-psize=16"))
    assert np.isfinite(job["metrics"]["val_loss"]) and (project.path / job["dir"] / "model.keras").exists()


def test_a_search_on_grouped_folds_and_its_reports(project):
    worker = """
    import numpy as np

    def train(job):
        groups, y = np.arange(60) // 5, np.arange(60) % 2
        fit, val = job.split(60, stratify=y, groups=groups)
        assert len(val) and not set(groups[fit]) & set(groups[val])
        job.save_oof(y[val] * 0.5)
        job.report(0, loss=1.0)
        return {"loss": (job.params["x"] - 0.3) ** 2}
    """
    project.write("w.py", worker)
    options = ["-px=0..1", "--trials=16", "--folds=2", "--minimize=loss", "--name=x", "--tensorboard"]
    found = project.json("search", "w.py", *options)
    assert found["trials"][found["best"]]["params"]["x"] == pytest.approx(0.3, abs=0.15)
    project.isorun("show", "x", "--html", "report.html", "--oof", "oof.csv")
    assert len(project.lines("oof.csv")) == 61 and "Plotly" in (project.path / "report.html").read_text()
    assert list(project.path.glob("isorun-runs/x/tensorboard/**/events.*"))


def test_every_verb_has_its_help(project):
    for verb in typer.main.get_command(app).commands:
        shown = CliRunner().invoke(app, [verb, "--help"], prog_name="isorun", catch_exceptions=False)
        assert shown.exit_code == 0 and f"isorun {verb}" in shown.output
    assert "isorun run" in project.isorun("run", "--help").stdout
    assert "Missing argument" in project.refused("predict")
    assert "--folds" in project.refused("run", "tabular", "--fols", "2")
