"""The two stores of arrays: `job.cache`, and the file of a checkpoint."""

import logging
import random
import sys
from collections import deque
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from harness import jobs_of

from isorun import Job
from isorun.errors import WorkerError
from isorun.job.cache import cached
from isorun.job.frameworks.keras import checkpoint_file

ARRAYS = [
    np.arange(6.0).reshape(2, 3),
    np.arange(6, dtype="uint8").reshape(2, 3).T,
    np.array(3),
    np.empty((0, 4), "float16"),
    np.array([True, False]),
    np.array(["cat", "übel"]),
]


def refuse():
    raise AssertionError("computed twice")


@pytest.mark.parametrize("array", [*ARRAYS, np.zeros(2, "i4,f8"), np.array(["2020-01-01"], "M8[D]")])
def test_a_cached_array_comes_back_mapped_and_equal(tmp_path, array):
    for found in (cached(tmp_path, "x", lambda: array), cached(tmp_path, "x", refuse)):
        assert isinstance(found, np.memmap)
        np.testing.assert_array_equal(found, array, strict=True)


def test_containers_keep_their_shape(tmp_path):
    value = {"train": (np.ones(1), np.zeros(1)), 7: [np.ones(1)], "classes": ["a", "b"], "ids": None}
    assert cached(tmp_path, "x", lambda: value) == value


def test_a_change_stays_in_the_job_that_made_it(tmp_path):
    mine = cached(tmp_path, "x", lambda: np.ones(3))
    mine /= 2
    assert cached(tmp_path, "x", refuse).tolist() == [1, 1, 1]


def test_any_text_is_a_name_of_its_own(tmp_path):
    names = ["a/b", "a b", "A b", "../up", ".", "ü" * 999]
    assert [cached(tmp_path / "c", name, lambda: np.array(n)) for n, name in enumerate(names)] == [*range(6)]  # noqa: B023
    assert [path.name for path in tmp_path.iterdir()] == ["c"]


class Holder:
    def __init__(self, size):
        self.size = size

    def load(self):
        return np.ones(self.size)


def job_in(folder, size=2, lr=0.1, fold=0):
    job = Job.local({"aug.size": size, "lr": lr}, fold=fold, folds=2, dir=folder)
    job._spec = replace(job._spec, cache_dir=str(folder / "cache"))
    return job


def test_jobs_share_an_entry_only_if_they_agree_in_what_its_function_can_see(tmp_path):
    def ask(size, lr, fold):
        job = job_in(tmp_path, size, lr, fold)
        side, (_, val), rows, k = job.params["aug.size"], job.split(8), np.arange(8), job.fold
        table, named, part = {"size": side * 2}, SimpleNamespace(size=side), rows[val] / 2
        frame, log = pd.DataFrame({"x": part + side}), logging.getLogger()

        queue = deque(part + side)

        def helper():
            return np.ones(side)

        functions = {
            "reads": lambda: np.ones(job.params["aug"]["size"]),
            "holds": lambda: np.ones(side),
            "is given": partial(np.ones, side),
            "a dict": lambda: np.ones(table["size"]),
            "a namespace": lambda: np.ones(named.size),
            "a method": Holder(side).load,
            "a helper": lambda: helper() * 2,
            "splits": lambda: job.split(8)[1],
            "holds rows": lambda: part,
            "reads the fold": lambda: np.array(job.fold),
            "holds the fold": lambda: np.array(k),
            "uses nothing": lambda: log.debug(job.data) or rows,
            "a table": lambda: frame.to_numpy(),
            "another object": lambda: np.array(queue),
        }
        for name, function in functions.items():
            np.testing.assert_array_equal(job.cache(name, function), function(), name)
        assert job.params.unread == {"lr"}

    for size, lr, fold in [(2, 0.1, 0), (3, 0.1, 0), (3, 0.2, 1), (2, 0.3, 1), (2, 0.4, 1)]:
        ask(size, lr, fold)
    assert len(list(tmp_path.glob("cache/*/index.json"))) == 11 * 2 + 1 + 2 * 4


def test_equal_arrays_are_stored_once_and_a_shared_name_is_computed_once(tmp_path):
    for fold in (0, 1):
        job = job_in(tmp_path, fold=fold)
        job.cache("same", partial(lambda _: np.ones(9), fold))
        assert job.cache("named", partial(np.array, fold), shared=True) == 0
    first, second = tmp_path.glob("cache/same-*/0.npy")
    assert first.samefile(second)


@pytest.mark.parametrize("held", [None, np.random.default_rng, np.random.RandomState, random.Random])
def test_a_seeded_job_draws_the_same_with_the_cache_as_without(tmp_path, held):
    def draws(cache, seed):
        np.random.seed(seed)
        stream = held(seed) if held else np.random
        first, second = (cache(name, lambda: np.array(stream.random())) for name in "ab")
        return first, second, stream.random()

    for seed in (0, 1, 0, 1):
        assert draws(job_in(tmp_path).cache, seed) == draws(lambda _, function: function(), seed)
    assert len(list(tmp_path.glob("cache/*/index.json"))) == 4


UNSEEDED = """
import numpy as np

def train(job):
    a, b = (job.cache(name, lambda: np.random.rand(1))[0] for name in "ab")
    return {"a": a, "b": b, "next": np.random.rand()}
"""


def test_unseeded_draws_are_shared_whichever_fold_comes_first(project):
    project.write("w.py", UNSEEDED)
    first, second = (
        job["metrics"] for job in jobs_of(project.json("run", "w.py", "--folds", 2, "--jobs", 1))
    )
    alone = jobs_of(project.json("run", "w.py", "--folds", 2, "--fold", 1))
    assert first["a"] == second["a"] != first["b"] == second["b"]
    assert first["next"] != second["next"]
    assert second in [job["metrics"] for job in alone]


CHANGED_GLOBALS = """
import os, numpy as np, pandas as pd
import config
FRAME, LARGE, PATTERN = pd.DataFrame({"a": [0]}), np.zeros(9 << 20), __import__("collections").deque([0])

def imports():
    from other import K
    return np.array(K)

def train(job):
    import other
    k = FRAME["a"] = LARGE[-1] = PATTERN[0] = config.K = other.K = job.params["k"]
    os.environ["K"] = str(k)
    functions = [
        (lambda: np.array(2)) if k == 2 else (lambda: np.array(3)),
        lambda: FRAME.to_numpy(),
        lambda: LARGE[-1:],
        lambda: np.array(PATTERN),
        lambda: np.array(int(os.environ["K"])),
        lambda: np.array(getattr(config, "K")),
        imports,
    ]
    return {f"f{n}": job.cache(str(n), each).item() for n, each in enumerate(functions)}
"""


def test_the_cache_sees_a_functions_code_and_what_the_job_changed_around_it(project):
    for name, text in {"w.py": CHANGED_GLOBALS, "config.py": "K = 0", "other.py": "K = 0"}.items():
        project.write(name, text)
    jobs = jobs_of(project.json("run", "w.py", "-p", "k=2,3"))
    assert [list(job["metrics"].values()) for job in jobs] == [[2] * 7, [3] * 7]


def test_a_scripts_globals_are_seen_by_the_cache(project):
    project.write(
        "s.py",
        """
        import sys, isorun, numpy as np
        job, size = isorun.current_job(), int(sys.argv[1])
        fit, _ = job.split(10)
        assert len(job.cache("a", lambda: np.zeros(size))) == size
        assert len(job.cache("b", lambda: np.zeros(int(sys.argv[1])))) == size
        assert (job.cache("c", lambda: fit * 1) == fit).all()
        """,
    )
    project.isorun("run", "-p", "size=2,3", "--folds", 2, "--", sys.executable, "s.py", "{size}")


def test_a_failed_or_damaged_entry_is_computed_again(tmp_path):
    with pytest.raises(AssertionError):
        cached(tmp_path, "x", refuse)
    cached(tmp_path, "x", lambda: np.zeros(999))
    [path] = tmp_path.rglob("*.npy")
    path.write_bytes(path.read_bytes()[:500])
    assert cached(tmp_path, "x", lambda: np.ones(1)) == 1


@pytest.mark.parametrize("value", [None, object(), np.array([{}]), {(1, 2): np.ones(1)}, [np.ones(1)] * 999])
def test_what_is_no_array_is_refused(tmp_path, value):
    with pytest.raises(WorkerError, match="cannot store"):
        cached(tmp_path, "x", lambda: value)


def test_a_function_that_asks_for_itself_is_refused_and_does_not_hang(tmp_path):
    with pytest.raises(WorkerError, match="same name"):
        cached(tmp_path, "x", lambda: cached(tmp_path, "x", refuse))


def test_a_checkpoint_file_keeps_every_kind_of_array(tmp_path):
    import ml_dtypes

    arrays = dict(enumerate([*ARRAYS[:5], np.ones(3, ml_dtypes.bfloat16)]))
    checkpoint_file.write(
        tmp_path / "a", {"epoch": 3}, ((str(n), array) for n, array in arrays.items()), sync=True
    )
    file = checkpoint_file.ArrayFile(tmp_path / "a")
    assert file.document == {"epoch": 3}
    for name, array in arrays.items():
        assert (file[str(name)].dtype, file[str(name)].tolist()) == (array.dtype, array.tolist())


def test_every_cut_and_every_flipped_byte_is_noticed(tmp_path):
    path = tmp_path / "a"
    checkpoint_file.write(path, {}, [("x", np.arange(4))], sync=False)
    whole = path.read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError):
                checkpoint_file.ArrayFile(path)


def test_a_save_that_fails_leaves_the_one_before(tmp_path):
    def failing():
        yield "x", np.zeros(4)
        raise OSError

    checkpoint_file.write(tmp_path / "a", 1, [("x", np.ones(4))], sync=False)
    with pytest.raises(OSError):
        checkpoint_file.write(tmp_path / "a", 2, failing(), sync=False)
    assert checkpoint_file.ArrayFile(tmp_path / "a")["x"].sum() == 4
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_a_checkpoint_of_the_first_release_is_upgraded(tmp_path):
    import ml_dtypes  # noqa: F401

    old = Path(__file__).with_name("checkpoint-0.1.0.ckpt").read_bytes()
    (tmp_path / "a").write_bytes(old)
    file = checkpoint_file.ArrayFile(tmp_path / "a")
    assert (file.document, file["step"], file.shape("none")) == ({"epoch": 3}, 7, (0, 4))
    assert (file["half"].dtype.name, file["half"].tolist()) == ("bfloat16", [1, 1, 1])
    assert np.load(tmp_path / "a")["model/0"].tolist() == [[0, 1, 2], [3, 4, 5]]
    (tmp_path / "a").write_bytes(b"x" + old[1:])
    with pytest.raises(ValueError, match="damaged"):
        checkpoint_file.ArrayFile(tmp_path / "a")
