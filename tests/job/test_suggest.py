"""`job.suggest_*` without a search: defaults, given values, and bad arguments."""

import pytest

from isorun import Job, WorkerError


def test_a_value_that_is_not_given_is_the_default_or_the_middle():
    job = Job.local()
    assert job.suggest_int("a", 1, 4) == 2
    assert job.suggest_int("b", 8, 512, log=True) == 64
    assert job.suggest_int("c", 32, 200, step=32) == 96
    assert job.suggest_float("d", 1e-4, 1e-2, log=True) == 1e-3
    assert job.suggest_float("e", 0.1, 0.5, step=0.1) == 0.3
    assert job.suggest_float("f", 0, 1, default=0) == 0
    assert job.suggest_categorical("g", ["relu", None]) == "relu"
    assert job.suggest_categorical("h", ["relu", None], default=None) is None
    assert job.params == {"a": 2, "b": 64, "c": 96, "d": 1e-3, "e": 0.3, "f": 0, "g": "relu", "h": None}
    assert not job.tuning


def test_a_given_value_wins_and_takes_the_codes_type():
    job = Job.local({"lr": 1, "n": 9.0, "shape": [4, 2], "f": "max", "text": 32, "act": "elu"})
    assert repr((job.suggest_float("lr", 0, 0.1), job.suggest_int("n", 1, 2))) == "(1.0, 9)"
    assert job.suggest_categorical("shape", [(8,), (4, 2)]) == (4, 2)
    assert job.suggest_categorical("f", [min, max]) is max
    assert job.suggest_categorical("text", ["16", "32"]) == "32"
    assert job.suggest_categorical("act", ["relu"]) == "elu"
    assert job._unread() == []
    assert Job.local({"opt": {"lr": 0.25}}).suggest_float("opt.lr", 0, 1) == 0.25


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda job: job.suggest_int("n", 5, 1), "is empty"),
        (lambda job: job.suggest_int("n", 0.5, 3), "whole number"),
        (lambda job: job.suggest_int("n", 1, 9, step=2, log=True), "both log"),
        (lambda job: job.suggest_float("n", 0, 1, log=True), "above 0"),
        (lambda job: job.suggest_float("n", 0, float("nan")), "must be a number"),
        (lambda job: job.suggest_float("n", 0, 1, step=0), "above 0"),
        (lambda job: job.suggest_float("a b", 0, 1), "cannot name"),
        (lambda job: job.suggest_float("text", 0, 1), "given as 'x'"),
        (lambda job: job.suggest_int("half", 0, 1), "given as 0.5"),
        (lambda job: job.suggest_categorical("n", []), "choices"),
        (lambda job: job.suggest_categorical("n", "abc"), "must be a list"),
        (lambda job: job.suggest_categorical("n", [object()]), "cannot be stored"),
        (lambda job: job.suggest_categorical("n", [lambda: 1, lambda: 2]), "Two choices"),
    ],
)
def test_bad_arguments_are_named(ask, words):
    with pytest.raises(WorkerError, match=words):
        ask(Job.local({"text": "x", "half": 0.5}))
