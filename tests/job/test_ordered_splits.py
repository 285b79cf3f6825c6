"""No model of a time series trains on the future, and none is silently older than it seems."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

from isorun import Job, WorkerError

DAYS = np.repeat(np.arange(24), np.arange(24) % 3 + 1)
SHUFFLED = np.random.default_rng(0).permutation(DAYS)


def dates(days):
    return pd.Series(pd.Timestamp("2024-01-20") + pd.to_timedelta(days, "D"))


def test_without_folds_it_is_the_last_split_and_a_gap_counts_rows():
    fit, validation = Job.local().split(600, ordered=True, gap=7)
    np.testing.assert_equal((fit, validation), (np.arange(493), np.arange(500, 600)))


@pytest.mark.parametrize(
    ("days", "groups"),
    [
        (DAYS, DAYS),
        (DAYS, [f"week {day}" for day in DAYS]),
        (DAYS, DAYS * 7 % 24),
        (SHUFFLED, SHUFFLED),
        (SHUFFLED, dates(SHUFFLED)),
        (SHUFFLED, dates(SHUFFLED).dt.date),
        (SHUFFLED, dates(SHUFFLED).dt.tz_localize("UTC")),
        (DAYS[::-1], dates(DAYS[::-1]).astype(str)),
    ],
)
def test_groups_are_split_whole_and_in_order_of_time(days, groups):
    for fold, parts in enumerate(TimeSeriesSplit(3, gap=2).split(range(24))):
        found = Job.local(fold=fold, folds=3).split(len(days), groups=groups, ordered=True, gap=2)
        np.testing.assert_equal(found, tuple(np.flatnonzero(np.isin(days, part)) for part in parts))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gap": 1}, "only with ordered=True"),
        ({"ordered": True, "gap": -1}, "from 0 up"),
        ({"ordered": True, "gap": 40}, "smaller gap"),
        ({"ordered": True, "stratify": DAYS}, "Choose one"),
        ({"ordered": True, "groups": DAYS // 8}, "more rows or groups"),
        ({"ordered": True, "groups": [f"d{day}" for day in SHUFFLED]}, "which group is oldest"),
        ({"ordered": True, "groups": np.where(DAYS, DAYS, np.nan)}, "missing"),
    ],
)
def test_misuse_is_explained(options, words):
    with pytest.raises(WorkerError, match=words):
        Job.local().split(len(DAYS), **options)


def test_averaging_models_that_never_saw_the_newest_rows_gives_a_warning(project):
    project.write(
        "w.py",
        """
        def train(job):
            job.split(600, ordered=True)

        def predict(model_dir, data):
            return [1.0]
        """,
    )
    project.write("new.csv", "x\n1")
    project.isorun("run", "w.py", "--folds", "2", "--name", "r")
    assert "never trained on the newest 200 rows" in project.isorun("predict", "r", "new.csv").stderr
