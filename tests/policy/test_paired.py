"""Trials share their folds, so they are compared by paired differences."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from isorun.core.records import Attempt, JobRecord, RunStatus, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.policy import paired
from isorun.results.leaderboard import close_call
from isorun.results.result import RunResult
from isorun.store.folders import RunFolder
from isorun.store.ledger import Header


@pytest.mark.parametrize("count", [2, 3, 4, 5, 10, 31, 1000])
def test_the_interval_is_scipys(count):
    first, second = np.random.default_rng(count).normal(size=(2, count))
    found = paired.difference(first.tolist(), second.tolist())
    assert (found.low, found.high) == pytest.approx(stats.ttest_rel(first, second).confidence_interval())


def verdict(*scores):
    trials = [
        TrialRecord(
            number,
            {"x": number},
            Status.SUCCEEDED,
            jobs=[
                JobRecord(fold, Status.SUCCEEDED, {"val_accuracy": score}, attempts=[Attempt(1)])
                for fold, score in enumerate(row)
            ],
        )
        for number, row in enumerate(scores)
    ]
    header = Header(Settings(folds=len(scores[0])), {}, RunStatus.COMPLETE, None, 0, [])
    return " ".join(close_call(RunResult(RunFolder(Path("/runs/r")), header, trials)))


def test_a_trial_that_loses_every_fold_is_no_rival_however_much_the_folds_differ():
    assert verdict([0.6, 0.7, 0.8, 0.9, 0.95], [0.59, 0.68, 0.77, 0.89, 0.91]) == ""


def test_an_erratic_trial_is_a_rival_however_alike_the_winners_folds_are():
    text = verdict([0.8] * 5, [0.79] * 5, [0.9, 0.6, 0.85, 0.7, 0.85])
    assert "ahead of trial 2" in text and "1 other trial may be as good" in text


def test_a_tie_is_named_and_one_fold_proves_nothing():
    assert "ties with trial 1" in verdict([0.5, 0.7], [0.5, 0.7])
    assert verdict([0.5], [0.5]) == ""
