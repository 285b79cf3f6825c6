"""A job's score is that of the model that it saved."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from harness import jobs_of, warnings_of

from isorun.job.frameworks.keras.renamed import RenamedMetrics

# Each style in keras_styles.py, the epoch that it is scored by, and its warning.
QUICK = {
    "stop_fires": (2, None),
    "returns_nothing": (2, None),
    "returns_the_last_entries": (2, "last_epoch_score"),
    "best_checkpoint_alone": (2, "scored_epoch"),
    "fine_tuned": (2, None),
    "measures_by_calling_the_model": (2, None),
}
OTHERS = {
    "evaluates_a_model_that_it_saves_by_hand": (2, None),
    "best_moving_average": (3, "scored_epoch"),
    "refitted_without_validation": (None, "val_loss was last measured in epoch 2 of fit 1"),
    "refitted_and_evaluated": (2, None),
    "moving_average": (5, None),
    "best_weights_loaded_back": (2, None),
    "best_checkpoint_and_final_model": (5, "scored_epoch"),
    "plain": (5, None),
    "stop_never_fires": (2, None),
    "stop_without_restoring": (3, None),
    "watches_another_metric": (3, None),
    "returns_nothing_without_callbacks": (2, None),
    "returns_the_lists": (2, None),
    "returns_something_else": (2, None),
    "returns_the_minimum": (2, None),
    "returns_the_last_entry_rounded": (2, "last_epoch_score"),
    "evaluates_itself": (5, None),
    "best_checkpoint_and_its_minimum": (2, None),
    "best_and_last_checkpoints": (2, "scored_epoch"),
    "best_model_reloaded_and_saved": (2, None),
    "best_model_saved_through_tensorflow": (2, None),
    "own_callback_restores": (2, None),
    "one_fit_for_each_epoch": (1, "scored_epoch"),
    "validates_every_other_epoch": (5, None),
    "restores_what_a_callback_changed": (2, None),
    "backed_up": (2, None),
    "wrapped_for_serving": (2, None),
    "fine_tuned_but_returns_the_first_history": (5, None),
    "second_model_is_the_one": (2, None),
    "changed_after_the_fit": (5, None),
    "returns_an_unsaved_minimum": (5, "last_epoch_score"),
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "styles", [QUICK, pytest.param(OTHERS, marks=pytest.mark.slow)], ids=["quick", "others"]
)
def test_the_score_is_the_reloaded_models_or_the_job_fails(project, styles):
    script = Path(__file__).with_name("keras_styles.py")
    env = {**project.env, "TMPDIR": str(project.path)}
    done = subprocess.run([sys.executable, "-P", script, *styles], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads(done.stdout.splitlines()[-1])
    assert {
        name: (each["epoch"], next(iter(each["warnings"]), None)) for name, each in found.items()
    } == styles
    for name, each in found.items():
        assert each["epoch"] is None or each["scored"] == pytest.approx(each["saved"], rel=1e-5), name
        assert (
            "scored_epoch" not in each["warnings"]
            or f"epoch {each['epoch']}" in each["warnings"]["scored_epoch"]
        )


TWO_STAGES = """
import json, pathlib, sys
import keras
import numpy as np

folder = pathlib.Path(sys.argv[1])
x = np.random.default_rng(0).normal(size=(32, 3)).astype("float32")
y = x.sum(1, keepdims=True)
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="zeros")])


class Error(keras.metrics.MeanAbsoluteError):
    def __init__(self):
        super().__init__(name=None)


show = keras.callbacks.LambdaCallback(on_epoch_end=lambda n, logs: print(f"twice={2 * logs['val_loss']}"))
for epochs in (1, 4):
    model.compile(keras.optimizers.SGD(0.13), "mse", metrics=[Error()], run_eagerly=True)
    stop = keras.callbacks.EarlyStopping(patience=9, restore_best_weights=True)
    model.fit(x, y, validation_data=(x, y / 2), epochs=epochs, verbose=2, callbacks=[stop, show])
model.save_weights(folder / "model.weights.h5")
model.load_weights(folder / "model.weights.h5")
(folder / "saved.json").write_text(json.dumps(model.evaluate(x, y / 2, verbose=0)))
"""


@pytest.mark.parametrize("start", ["fork", pytest.param("exec", marks=pytest.mark.slow)])
def test_an_unmodified_script_is_scored_by_the_weights_that_its_second_fit_restored(project, start):
    project.write("s.py", TWO_STAGES)
    command = ("--", sys.executable, "s.py", "{dir}")
    [job] = jobs_of(project.json("run", "--start", start, "--minimize", "val_error", *command))
    loss, error = json.loads(Path(job["dir"], "saved.json").read_text())
    found = [job["metrics"][name] for name in ("val_loss", "val_error", "val_error_1", "twice")]
    assert found == pytest.approx([loss, error, error, 2 * loss], rel=1e-5)
    assert (job["epoch"], warnings_of(job)) == (1, set())


@pytest.mark.parametrize(
    ("fits", "aliases"),
    [
        ([["val_f1"], ["val_f1_1"], ["val_f1_2"]], {"val_f1": "val_f1_2"}),
        ([["val_auc_3"]], {"val_auc": "val_auc_3"}),
        ([["p", "p_1"], ["p_9", "p_10"]], {"p": "p_9", "p_1": "p_10"}),
        ([["top_1", "top_5"], ["top_1", "top_5"]], {}),
        ([["loss"], ["loss", "loss_1"]], {}),
        ([["val_auc", "val_auc_1"]], {}),
    ],
)
def test_a_metric_that_keras_has_numbered_is_known_by_its_first_name(fits, aliases):
    renamed = RenamedMetrics(["val_auc"])
    assert [renamed.aliases(names) for names in fits][-1] == aliases


MANY = """
import json, os

metrics = {f"m{n}": n for n in range(2000)} | {"goal": 7}

def train(job):
    if job.params["how"] == "returned":
        return metrics
    for part in (list(metrics.items())[n : n + 100] for n in range(0, 2001, 100)):
        job.report(0, **dict(part))

if __name__ == "__main__":
    if os.environ["ISORUN_HOW"] == "printed":
        print(*(f"{name}={value}" for name, value in metrics.items()), sep="\\n")
    else:
        open(os.environ["ISORUN_DIR"] + "/metrics.json", "w").write(json.dumps(metrics))
"""


@pytest.mark.parametrize(
    "what",
    [("-p", "how=returned,reported", "w.py"), ("-p", "how=printed,file", "--", "python3", "w.py", "{how}")],
)
def test_the_limit_on_metrics_never_drops_the_objective(project, what):
    project.write("w.py", MANY)
    jobs = jobs_of(project.json("run", "--maximize", "goal", *what))
    assert [(job["metrics"]["goal"], len(job["metrics"])) for job in jobs] == [(7, 501)] * 2


def test_a_grid_whose_objective_is_missing_stops_after_its_first_job_and_fails(project):
    project.write("w.py", "def train(job):\n    return {'loss': 1}")
    run = project.json("run", "w.py", "--folds", "5", "--jobs", "1", "--maximize", "val_nothing", code=1)
    assert [job["status"] for job in jobs_of(run)] == ["succeeded", *["pending"] * 4]
    assert "val_nothing" in run["reason"]


def test_a_probe_variable_left_in_the_shell_does_not_reach_a_real_job(project):
    project.write("w.py", "import os\ndef train(job):\n    return {'probed': 'ISORUN_PROBE' in os.environ}")
    project.env["ISORUN_PROBE"] = "1"
    assert jobs_of(project.json("run", "w.py"))[0]["metrics"] == {"probed": 0}
