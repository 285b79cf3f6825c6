import numpy as np
import pytest
from sklearn import model_selection

from isorun import Job, WorkerError
from isorun.job.metrics import from_return_value

Y = np.arange(60) % 3
GROUPS = np.arange(60) // 4


@pytest.mark.parametrize(
    ("splitter", "options"),
    [
        ("KFold", {}),
        ("StratifiedKFold", {"stratify": Y}),
        ("GroupKFold", {"groups": GROUPS}),
        ("StratifiedGroupKFold", {"stratify": Y, "groups": GROUPS}),
        ("TimeSeriesSplit", {"ordered": True}),
    ],
)
def test_splits_equal_scikit_learns(splitter, options):
    shuffled = {} if "ordered" in options else {"shuffle": True, "random_state": 7}
    expected = getattr(model_selection, splitter)(5, **shuffled).split(Y, Y, options.get("groups"))
    for fold, (fit, validation) in enumerate(expected):
        unfolded = [Job.local(seed=7)] if fold == (4 if "ordered" in options else 0) else []
        for job in [Job.local(fold=fold, folds=5, seed=7), *unfolded]:
            np.testing.assert_equal(job.split(60, **options), (fit, validation))


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda job: job.split(Y), "number of rows first"),
        (lambda job: job.split(3), "5 folds of 3 rows"),
        (lambda job: job.split(59, stratify=Y), "60 values of stratify"),
        (lambda job: job.save_oof([1]), "Call job.split first"),
        (lambda job: job.split(60) and job.save_oof([1]), "1 predictions for 12"),
        (lambda job: job.batch_size(0), "whole number"),
        (lambda job: job.report("first", loss=1), "step first"),
    ],
)
def test_misuse_is_explained(misuse, words):
    with pytest.raises(WorkerError, match=words):
        misuse(Job.local())


def test_return_values():
    warned = []

    def convert(value):
        return from_return_value(value, lambda kind, message: warned.append(message))

    assert convert(None) is None
    assert convert(np.float32(0.5)) == {"value": 0.5}
    assert convert(type("History", (), {"history": {"loss": [3, 2]}})()) == {"loss": 2}
    assert convert({"a": np.array([1]), "b": True, "c": "7", "d": np.ones(2)}) == {"a": 1, "b": 1}
    assert [message[0] for message in warned] == ["c", "d"]


@pytest.mark.parametrize(
    "read",
    [lambda p: p["a"], lambda p: p.get("a"), lambda p: {**p}, dict, lambda p: p.copy(), lambda p: p | {}],
)
def test_every_way_of_reading_a_parameter_counts(read):
    job = Job.local({"a": 1})
    assert job._unread() == ["a"]
    read(job.params)
    assert job._unread() == []
