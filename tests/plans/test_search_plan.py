"""The search's decisions, with results taken from a formula in place of processes."""

import logging
import math
import random
import threading
import warnings
from collections import Counter
from statistics import median

import optuna
import pytest
from search_bench import Bench

from isorun.core.records import Status
from isorun.plans.search.samplers.tpe import quiet_optuna

HARDNESS = [0.0, 3.0, -2.0, 1.0, 5.0]


def bowl(values, fold):
    return (values["x"] - 0.3) ** 2 + HARDNESS[fold] + random.Random(f"{values}{fold}").gauss(0, 0.002)


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random", "qmc", "grid"])
def test_a_finite_space_is_used_up_without_a_repeat_across_resumes(sampler):
    space = {"x": "int:1..3", "kind": ["a", 1, True], "y": {"values": [[1], [2]], "when": {"kind": "a"}}}
    bench = Bench(space, sampler=sampler, folds=2)
    assert len(bench.run(bowl, slots=8, trials=5).trials) == 5 and not bench.notes
    bench.run(bowl, slots=8, trials=50)
    assert len(bench.trials) == bench.distinct == 12
    assert all(("y" in trial.params) == (trial.params["kind"] == "a") for trial in bench.trials)
    assert "all 12 configurations" in bench.notes[-1]
    assert len(bench.started) == len(set(bench.started))


@pytest.mark.parametrize("sampler", ["random", "qmc"])
def test_a_search_in_three_parts_draws_what_it_would_in_one(sampler):
    whole = Bench({"x": "0..1"}, sampler=sampler).run(bowl, trials=10)
    parts = Bench({"x": "0..1"}, sampler=sampler)
    for total in (4, 7, 10):
        parts.run(bowl, trials=total)
    assert [trial.params for trial in parts.trials] == [trial.params for trial in whole.trials]
    assert parts.distinct == 10


def test_a_range_too_narrow_for_its_trials_ends():
    bench = Bench({"x": {"low": 1.0, "high": math.nextafter(1, 2)}}, sampler="random").run(bowl, trials=9)
    assert len(bench.trials) == bench.distinct == 2


def test_tpe_learns_from_the_ledger_and_thirty_trials_are_the_default():
    bench = Bench({"x": "0..100"}).run(bowl)
    assert len(bench.trials) == 30
    for total in range(31, 41):
        bench.run(bowl, trials=total)
    assert median(trial.params["x"] for trial in bench.trials[30:]) < 20


@pytest.mark.parametrize("bad", [None, math.nan, -math.inf])
@pytest.mark.parametrize("sampler", ["tpe", "gp"])
@pytest.mark.slow
def test_the_sampler_avoids_a_region_that_fails_and_no_such_trial_wins(bad, sampler):
    bench = Bench({"x": "0..1"}, folds=2, trials=40, sampler=sampler)
    bench.run(lambda values, fold: bad if values["x"] > 0.4 else abs(values["x"] - 0.2))
    assert sum(trial.params["x"] > 0.4 for trial in bench.trials[20:]) <= 5
    assert bench.best.params["x"] <= 0.4
    failed = [trial.number for trial in bench.trials if trial.status is Status.FAILED]
    assert failed and not any((number, 1) in bench.started for number in failed)


@pytest.mark.parametrize("slots", [1, 3, 16])
def test_pruning_compares_like_folds_and_keeps_every_slot_busy(slots):
    options = {"folds": 5, "trials": 40, "sampler": "random"}
    full = Bench({"x": "0..1"}, pruner="none", **options).run(bowl, slots)
    bench = Bench({"x": "0..1"}, **options).run(bowl, slots)
    assert len(full.started) == 200 and len(bench.started) <= (110 if slots < 16 else 140)
    assert abs(bench.best.params["x"] - 0.3) < 0.06
    assert bench.idle_turns == full.idle_turns == 0
    assert bench.most_open <= min(slots, 10)
    finished = [sum(job.status is Status.SUCCEEDED for job in trial.jobs) for trial in bench.trials]
    assert all(finished[trial.number] <= 2 for trial in bench.trials[10:] if trial.params["x"] > 0.7)


def test_a_trial_that_ties_or_leads_is_never_pruned():
    bench = Bench({"x": "int:1..6"}, folds=3, sampler="grid").run(lambda v, fold: fold - v["x"] // 2)
    assert all(trial.status is Status.SUCCEEDED for trial in bench.trials)


@pytest.mark.parametrize("pruner", ["median", "hyperband"])
def test_steps_are_compared_within_their_fold_also_after_a_resume(pruner):
    bench = Bench({"x": "0..1"}, folds=3, sampler="random", pruner=pruner).run(bowl, steps=12, trials=20)
    bench.run(bowl, steps=12, trials=30)
    reports = Counter(report.trial for report in bench.reports)
    assert bench.best is min(bench.trials, key=lambda trial: abs(trial.params["x"] - 0.3))
    late = [trial for trial in bench.trials[20:] if trial.params["x"] > 0.6]
    assert late and all(trial.status is Status.PRUNED and reports[trial.number] < 12 for trial in late)


def test_a_pruner_that_hears_no_reports_says_so():
    assert "never reported loss" in Bench({"x": "0..1"}, pruner="median").run(bowl, trials=2).notes[0]


def test_optuna_is_silent_and_its_level_comes_back(caplog):
    logger = optuna.logging.get_logger("optuna")
    logger.addHandler(caplog.handler)
    try:
        with caplog.at_level(logging.DEBUG, "optuna"):
            Bench({"x": "0..1"}).run(bowl, trials=6)
            assert logger.level == logging.DEBUG and not caplog.records
    finally:
        logger.removeHandler(caplog.handler)


def test_searches_in_two_threads_leave_the_hosts_warnings_and_logging_alone():
    logger = optuna.logging.get_logger("optuna")
    before = logger.level, list(warnings.filters)
    inside, first_left = threading.Event(), threading.Event()

    def second():
        with quiet_optuna():
            inside.set()
            first_left.wait()

    thread = threading.Thread(target=second)
    with quiet_optuna():
        thread.start()
        inside.wait(0.3)
    first_left.set()
    thread.join()
    assert (logger.level, warnings.filters) == before


@pytest.mark.parametrize(("hours", "trials"), [(4, 4), (0.5, 2)])
def test_a_resumed_search_counts_on_all_its_slots_to_fit_the_budget(hours, trials):
    bench = Bench({"x": "0..1"}, folds=5, pruner="none").run(bowl, slots=8, trials=2)
    for job in (job for trial in bench.trials for job in trial.jobs):
        job.attempts[-1].seconds = 3600
    assert len(bench.run(bowl, slots=8, trials=4, time_budget=hours * 3600).trials) == trials
