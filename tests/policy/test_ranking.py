import math
import random

import pytest

from isorun.config.options import parse_options
from isorun.core.objectives import Requirement
from isorun.core.records import JobRecord, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.errors import UsageError
from isorun.policy import ranking


def trials_of(*rows, folds=1):
    def jobs(row):
        metrics = dict(zip(("accuracy", "latency"), row, strict=True))
        return [JobRecord(fold, Status.SUCCEEDED, metrics) for fold in range(folds)]

    return [TrialRecord(n, {}, Status.SUCCEEDED, jobs=jobs(row)) for n, row in enumerate(rows)]


def objectives(**options):
    return ranking.objectives_of(Settings(**parse_options(options, ".")), [])


def numbers(trials):
    return [trial.number for trial in trials]


def test_the_objective_that_is_written_first_leads_and_the_next_breaks_ties():
    trials = trials_of((0.9, 9), (0.9, 5), (0.7, 1), (0.6, 2), (0.99, math.nan))
    both = objectives(maximize="accuracy", minimize="latency")
    assert numbers(both.ranked(trials)) == [1, 0, 2, 3] and numbers(both.front(trials)) == [1, 2]
    assert objectives(minimize="latency", maximize="accuracy").best(trials).number == 2
    assert numbers(both.surplus(trials, 1)) == [0, 3, 4]


def test_the_front_is_what_its_definition_says():
    rng = random.Random(0)
    both = objectives(minimize=["accuracy", "latency"], require="latency>0")
    for _ in range(200):
        rows = [(rng.randrange(5), rng.randrange(5)) for _ in range(12)]
        allowed = [row for row in rows if row[1] > 0]
        unbeaten = [a for a in allowed if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in allowed)]
        assert sorted(numbers(both.front(trials_of(*rows)))) == [
            n for n, a in enumerate(rows) if a in unbeaten
        ]


def test_only_a_trial_that_meets_the_requirements_ranks_and_the_nearest_keeps_its_models():
    trials = trials_of((0.9, 9), (0.8, 0.1), (0.95, math.nan), (0.7, 6), folds=3)
    limited = objectives(maximize="accuracy", require="latency<=0.1")
    assert numbers(limited.ranked(trials)) == [1] and numbers(limited.near_misses(trials)) == [3, 0, 2]
    impossible = objectives(maximize="accuracy", require=["latency<0.1", "accuracy>=0.5"])
    assert impossible.best(trials) is None and numbers(impossible.surplus(trials, 1)) == [0, 2, 3]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (" val/top 1 >= 9e-1 ", ("val/top 1", ">=", 0.9)),
        ("r2>-1", ("r2", ">", -1)),
        ("model_size ≤ 2M", ("model_size", "<=", 2 << 20)),
        ("seconds<1m30s", ("seconds", "<", 90)),
    ],
)
def test_requirements_are_read_as_people_write_them(text, parts):
    parsed = Requirement.parse(text)
    assert parsed[:3] == parts and Requirement.parse(parsed.text) == parsed


@pytest.mark.parametrize(
    "text", ["a", "a=5", "a=<5", "a==5", "<5", "a<", "a<5ms", "a<nan", "1<a<2", "a<1,b<2"]
)
def test_a_malformed_requirement_is_refused_with_an_example(text):
    with pytest.raises(UsageError, match="latency_ms<=5"):
        objectives(require=text)


@pytest.mark.parametrize(
    ("seen", "chosen"),
    [
        ({"loss", "val_auc"}, ("val_auc", True)),
        ({"accuracy", "val_rmse"}, ("val_rmse", False)),
        ({"loss", "val_auc", "val_score"}, ("val_score", True)),
        ({"loss", "val_gain"}, None),
        ({"loss", "value"}, ("loss", False)),
    ],
)
def test_no_training_metric_outranks_a_validation_one(seen, chosen):
    assert ranking.objectives_among(Settings(), seen).first == chosen
