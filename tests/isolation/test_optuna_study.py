"""`isorun.isolate(study)` against the same study without isorun."""

import copy
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import optuna
import pandas as pd
import pytest
import scipy.sparse
from harness import wait_for

import isorun


def facts(study):
    return [
        (t.state, t.values, t.params, t.distributions, t.intermediate_values, t.user_attrs)
        for t in study.trials
    ]


def test_a_seeded_study_equals_the_plain_one_trial_for_trial():
    def objective(trial):
        trial.set_user_attr("own", [isinstance(trial, optuna.Trial), trial.study.study_name])
        x = trial.suggest_float("x", -3, 3)
        if trial.suggest_categorical("kind", ["flat", None]):
            x += trial.suggest_int("shift", 0, 4, step=2)
        trial.set_user_attr("seen", [trial.number, trial.params, len(trial.study.trials), np.random.rand()])
        if trial.number == 3:
            raise ValueError("caught")
        for step in range(3):
            trial.report(x * x + 1 / (step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return float("nan") if trial.number == 1 else x * x

    def stop_at_twelve(study, trial):
        if trial.number == 11:
            study.stop()

    studies = []
    for wrap in (lambda study: study, lambda study: isorun.isolate(study, jobs=1)):
        np.random.seed(0)
        sampler = optuna.samplers.TPESampler(seed=1, n_startup_trials=4)
        study = optuna.create_study(study_name="same", sampler=sampler, pruner=optuna.pruners.MedianPruner(2))
        study.enqueue_trial({"x": 0.5, "kind": None})
        wrap(study).optimize(objective, n_trials=50, catch=ValueError, callbacks=[stop_at_twelve])
        studies.append(facts(study))
    assert studies[0] == studies[1]
    assert {state.name for state, *_ in studies[1]} == {"COMPLETE", "PRUNED", "FAIL"} and len(
        studies[1]
    ) == 12


def test_a_crash_a_hang_or_an_oom_fails_one_trial_with_its_cause():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if trial.number == 0:
            time.sleep(60)
        if trial.number == 1:
            os.kill(os.getpid(), signal.SIGSEGV)
        if trial.number == 2:
            raise MemoryError
        return x, os.getpid()

    study = optuna.create_study(directions=["minimize", "maximize"])
    isorun.isolate(study, timeout=2, jobs=2).optimize(objective, n_trials=5)
    outcomes = [trial.user_attrs.get("isorun_outcome") for trial in study.trials]
    assert outcomes == ["timeout", "crash", "host_oom", None, None]
    assert [trial.state.name for trial in study.trials] == ["FAIL"] * 3 + ["COMPLETE"] * 2
    assert len({os.getpid(), *(trial.values[1] for trial in study.trials[3:])}) == 3


def test_the_objective_reaches_the_callers_own_study_and_variables():
    study, history, large = optuna.create_study(), [], "x" * (3 << 20)

    def objective(trial):
        history.append(trial.number)
        copy.copy(study).set_user_attr("large", large)
        try:
            trial.suggest_float("x", 1, 0)
        except ValueError:
            study.stop()
        return len(study.user_attrs["large"])

    isorun.isolate(study, jobs=1).optimize(objective, n_trials=2)
    assert [trial.value for trial in study.trials] == [len(large)] and history == [0]


def test_what_a_trial_changes_is_an_error_if_trials_run_at_once(tmp_path):
    rng, own, scores = np.random.default_rng(0), random.Random(0), np.zeros(3)
    unused, data, shared = np.random.RandomState(0), np.ones((200_000, 2)), np.random.rand.__self__
    on_disk = np.asarray(np.memmap(tmp_path / "scores", "f8", "w+", shape=3))

    def objective(trial):
        scores[0] = on_disk[0] = 7
        return rng.random() + own.random() + shared.rand() + data.sum() + (unused is None)

    with pytest.raises(isorun.CallError, match="changed own, rng, scores, which cannot come back"):
        isorun.isolate(optuna.create_study()).optimize(objective, n_trials=1, n_jobs=2, catch=Exception)
    assert on_disk[0] == 7 and scores[0] == 0


def test_trials_that_only_read_may_run_at_once_and_the_last_one_may_raise():
    frame = pd.DataFrame({"x": np.arange(200_000.0), "kind": pd.Categorical(["a", "b"] * 100_000), "s": "t"})
    matrix, settings = scipy.sparse.eye(3, format="csr"), {"sizes": [1]}

    def objective(trial):
        part = frame[frame.kind == "a"].groupby("s").x.mean()
        return (part.iloc[0] + (matrix @ matrix + matrix).max() + settings["sizes"][0]) / (trial.number - 2)

    study = optuna.create_study()
    with pytest.raises(FloatingPointError), np.errstate(divide="raise"):
        isorun.isolate(study).optimize(objective, n_trials=3, n_jobs=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "COMPLETE", "FAIL"]


@pytest.mark.filterwarnings("ignore")
def test_by_default_trials_run_in_turn_and_share_their_choices_and_the_best_so_far():
    class Scaler:
        pass

    cost, best, data = {Scaler(): 2.0, Scaler(): 1.0}, None, np.zeros(200_000)

    class Sampler(optuna.samplers.BruteForceSampler):
        def after_trial(self, *arguments):
            data[12345] += 10
            super().after_trial(*arguments)

    def objective(trial):
        nonlocal best
        scaler = trial.suggest_categorical("scaler", list(cost))
        best = scaler if best is None or cost[scaler] < cost[best] else best
        return data[12345]

    study = optuna.create_study(sampler=Sampler(seed=0))
    isorun.isolate(study).optimize(objective)
    assert [trial.value for trial in study.trials] == [0, 10] and cost[best] == 1


def test_errors_are_raised_as_by_the_plain_study_or_before_any_trial():
    study, lock = optuna.create_study(), threading.Lock()
    with pytest.raises(isorun.UsageError, match=r"lock \(a lock\)"):
        isorun.isolate(study).optimize(lambda trial: lock.locked(), n_trials=2)
    assert not study.trials
    with pytest.raises(ZeroDivisionError):
        isorun.isolate(study, jobs=1).optimize(lambda trial: 1 / 0, n_trials=2)
    assert [trial.state.name for trial in study.trials] == ["FAIL"]
    with pytest.raises(isorun.UsageError, match="Optuna study or a KerasTuner tuner"):
        isorun.isolate(print)


def test_catch_does_not_hide_that_no_more_trials_can_run():
    study = optuna.create_study()
    with pytest.raises(isorun.CallError, match="No more calls can run"):
        isorun.isolate(study, jobs=1, max_failures=2).optimize(lambda trial: 1 / 0, 30, catch=Exception)
    assert len(study.trials) <= 3


@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_leaves_no_trial_running(project, jobs):
    project.write(
        "script.py",
        f"""
        import pathlib, time
        import isorun, optuna

        def objective(trial):
            pathlib.Path(f"began-{{trial.number}}").touch()
            time.sleep(200)

        study = optuna.create_study()
        try:
            isorun.isolate(study, jobs={jobs}).optimize(objective, n_trials=20, catch=Exception)
        except KeyboardInterrupt:
            print(*(trial.state.name for trial in study.trials))
        """,
    )
    command = [sys.executable, "script.py"]
    process = subprocess.Popen(command, cwd=project.path, env=project.env, stdout=subprocess.PIPE, text=True)
    wait_for(lambda: len(list(project.path.glob("began-*"))) == jobs)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[0].split() == ["FAIL"] * jobs
