"""`isorun.isolate(tuner)` and `job.hp`, with the real KerasTuner, each in a script of its own."""

import subprocess
import sys

import pytest

START = """
import os
import keras, keras_tuner, numpy as np, tensorflow as tf
import isorun

x = np.random.default_rng(0).normal(size=(64, 3)).astype("float32")
y = x @ [1.0, 2.0, 3.0]

def build(hp):
    hidden = keras.layers.Dense(hp.Int("units", 2, 6))
    model = keras.Sequential([keras.Input((3,)), hidden, keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(hp.Float("lr", 1e-3, 3e-2, sampling="log")), "mse")
    return model

def dataset():
    return tf.data.Dataset.from_tensor_slices((x, y)).batch(16)
"""


def run_script(project, text):
    path = project.write("script.py", text)
    path.write_text(START + path.read_text())
    done = subprocess.run(
        [sys.executable, path], cwd=project.path, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


def test_a_tuner_holds_the_results_of_its_isolated_trials(project):
    run_script(
        project,
        """
        class Custom(keras_tuner.GridSearch):
            def run_trial(self, trial, offset, rows):
                assert len(rows) == len(rows()) == 4
                n = trial.hyperparameters.Int("n", 0, 4)
                if n == 1:
                    os.abort()
                if n == 3:
                    raise keras_tuner.errors.FailedTrialError("skip it")
                return {"score": n + offset, "pid": os.getpid()}

        job = isorun.Job.local({"units": 5})
        assert build(job.hp).layers[0].units == 5
        assert job.hp.Int("n", 2, 6, parent_name="units", parent_values=4) is None
        assert job.params == job.hp.values == {"units": 5, "lr": 0.00547722557505}

        custom = Custom(objective=keras_tuner.Objective("score", "max"), project_name="custom")
        isorun.isolate(custom, jobs=2).search(10, rows=dataset)
        trials = {trial.hyperparameters["n"]: trial for trial in custom.oracle.trials.values()}
        assert [trials[n].score for n in range(5)] == [10, None, 12, None, 14]
        assert "SIGABRT" in trials[1].message and "skip it" in trials[3].message
        assert len({os.getpid(), *(trials[n].metrics.get_last_value("pid") for n in (0, 2, 4))}) == 4
        assert type(custom) is Custom and not custom.oracle.ongoing_trials

        tuner = keras_tuner.RandomSearch(build, "val_loss", max_trials=2, seed=1)
        try:
            isorun.isolate(tuner).search(x, y, validation_data=dataset())
        except isorun.UsageError as error:
            assert "search(validation_data=make_data" in str(error) and not tuner.oracle.trials
        else:
            raise AssertionError("a dataset was accepted")
        callbacks = [keras.callbacks.CSVLogger("epochs.csv")]
        isorun.isolate(tuner, jobs=2).search(x, y, epochs=2, validation_data=dataset, callbacks=callbacks)
        assert os.path.exists("epochs.csv")
        reloaded = keras_tuner.RandomSearch(build, "val_loss", max_trials=2)
        [best], [model] = reloaded.oracle.get_best_trials(), reloaded.get_best_models()
        assert best.hyperparameters.values == tuner.get_best_hyperparameters()[0].values
        np.testing.assert_allclose(model.evaluate(dataset()), best.score, rtol=1e-5)
        """,
    )


@pytest.mark.slow
def test_hyperband_promotes_from_saved_weights_and_bayesian_search_repeats(project):
    run_script(
        project,
        """
        class Rows(keras.utils.PyDataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return x[index::4], y[index::4]

        class Model(keras_tuner.HyperModel):
            def build(self, hp):
                return build(hp)

            def fit(self, hp, model, rows, **keywords):
                before = model.evaluate(x, y, verbose=0)
                history = model.fit(rows, shuffle=hp.Boolean("shuffle"), **keywords)
                return {"val_loss": min(history.history["val_loss"]), "before": before}

        tuner = keras_tuner.Hyperband(Model(), "val_loss", max_epochs=2, factor=2, seed=1)
        isorun.isolate(tuner, jobs=2).search(Rows(), validation_data=(x, y), verbose=0)
        trials = tuner.oracle.trials
        promoted = [trial for trial in trials.values() if "tuner/trial_id" in trial.hyperparameters.values]
        assert promoted and all(trial.status == "COMPLETED" for trial in trials.values())
        for trial in promoted:
            earlier = trials[trial.hyperparameters["tuner/trial_id"]]
            np.testing.assert_allclose(trial.metrics.get_last_value("before"), earlier.score, rtol=1e-4)
        assert "shuffle" in tuner.get_best_hyperparameters()[0].values

        class Bowl(keras_tuner.BayesianOptimization):
            def run_trial(self, trial):
                return (trial.hyperparameters.Float("x", -1, 1) - 0.3) ** 2

        plain, isolated = (Bowl(max_trials=6, num_initial_points=3, seed=1, project_name=n) for n in "ab")
        plain.search()
        isorun.isolate(isolated, jobs=1).search()
        scores = [[trial.score for trial in one.oracle.trials.values()] for one in (plain, isolated)]
        assert scores[0] == scores[1], scores

        twice = keras_tuner.RandomSearch(build, "loss", 1, executions_per_trial=2, project_name="c")
        log = keras.callbacks.CSVLogger("twice.csv", append=True)
        isorun.isolate(twice).search(dataset, epochs=1, callbacks=[log])
        assert len(open("twice.csv").readlines()) == 3
        """,
    )


@pytest.mark.slow
def test_job_hp_defines_a_conditional_space(project):
    project.write(
        "train.py",
        """
        def train(job):
            hp = job.hp
            kind = hp.Choice("kind", ["wide", "deep"])
            with hp.conditional_scope("kind", ["wide"]):
                units = hp.Int("units", 8, 16, step=2, sampling="log")
            with hp.name_scope("deep"):
                skip = hp.Boolean("skip") if kind == "deep" else None
            assert hp.Fixed("rate", 0.5) == hp["rate"] == 0.5 and hp.get("extra") == 7
            return {"loss": units or 0, "skip": bool(skip)}
        """,
    )
    trials = project.json("search", "train.py", "-p", "extra=7")["trials"]
    found = sorted((*trial["params"].items(), trial["metrics"]["loss"]["mean"]) for trial in trials)
    assert [entry[1:3] + entry[4:] for entry in found] == [
        (("kind", "deep"), ("deep/skip", False), 0),
        (("kind", "deep"), ("deep/skip", True), 0),
        (("kind", "wide"), ("units", 8), 8),
        (("kind", "wide"), ("units", 16), 16),
    ]


def test_job_hp_without_keras_tuner_gives_the_install_command(project):
    project.write(
        "train.py", "import sys\nsys.modules['keras_tuner'] = None\ndef train(job): getattr(job, 'hp')"
    )
    assert "pip install keras-tuner" in project.isorun("run", "train.py", code=1).stderr
