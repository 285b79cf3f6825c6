"""A function's digests must survive a restart, and must not survive a change."""

import json
import os
import subprocess
import sys

import pytest

from isorun.pickling import digests, inspect

_CELL = """
import abc, collections, dataclasses, enum, functools, pathlib, re, sys
import numpy as np, pandas as pd

class Kind(enum.Enum):
    A = 1

class Base(abc.ABC):
    @property
    def size(self): return 10

@dataclasses.dataclass
class Config(Base):
    units: int = 11

@functools.cache
def cached(): return 12

def helper(rate=13, *, depth=14): return nested(), rate in {"a", "b", "c"}
def nested(): return helper, 15

config, words, kind = Config(), {"one", "two", "three", "16"}, Kind.A
array, objects = np.arange(17.0)[::2], np.array(["18", None])
frame = pd.DataFrame({"a": [19], "b": ["text 20"]})
lists, rng = pd.Series([[21]]), np.random.default_rng(22)
bound = functools.partial(helper, 23, depth=24)
mixed = collections.OrderedDict(path=pathlib.Path("25"), pattern=re.compile("26"), call=lambda: 27)
loop = [28]; loop.append(loop)
unused = 29

def train(job):
    print(config, words, kind, array, objects, frame, lists, rng, file=sys.stderr)
    return bound, mixed, loop, cached(), 30
"""


def _digests(source):
    namespace = {"__name__": "__main__"}
    exec(compile(source, f"<cell {os.urandom(4).hex()}>", "exec"), namespace)
    return digests.by_name(namespace["train"])


def test_another_process_gets_the_same_digests():
    report = (
        "import cloudpickle, json, isorun.pickling.digests as digests\n"
        "cloudpickle.dumps(train)\n"
        "print(json.dumps(digests.by_name(train)))"
    )
    first, second = (
        json.loads(
            subprocess.check_output(
                [sys.executable, "-c", f"{prefix}{_CELL}\n{report}"],
                env={**os.environ, "PYTHONHASHSEED": seed},
            )
        )
        for prefix, seed in (("", "1"), ("\n# A comment.\n", "2"))
    )
    assert first == second and "frame" in first


_NAMES = {
    10: "config",
    11: "config",
    12: "cached",
    13: "rate",
    14: "depth",
    15: "nested",
    16: "words",
    17: "array",
    18: "objects",
    19: "frame",
    20: "frame",
    21: "lists",
    22: "rng",
    23: "the arguments of bound",
    24: "depth",
    25: "mixed",
    26: "mixed",
    27: "mixed",
    28: "loop",
    29: None,
    30: "train",
}


@pytest.mark.parametrize("number", _NAMES)
def test_a_change_is_found_under_its_name(number):
    before, after = _digests(_CELL), _digests(_CELL.replace(str(number), "99"))
    assert {name for name in before if before[name] != after[name]} == {_NAMES[number]} - {None}


def test_a_deeply_nested_value_still_has_a_digest():
    cell = "deep = [{}]\nfor _ in range(200): deep = {{0: deep}}\ndef train(job): return deep"
    assert _digests(cell.format(1)) == _digests(cell.format(1)) != _digests(cell.format(2))


def test_the_frameworks_of_a_function():
    def train(job):
        from scipy import stats

        return stats, job.split(10)

    def other(text):
        return text.split()

    assert inspect.frameworks([*inspect.imports(train), "keras.src.layers", "json"], []) == [
        *("keras", "scipy", "scipy.stats", "sklearn", "sklearn.model_selection"),
        "isorun.job.frameworks.keras.callbacks",
    ]
    assert not list(inspect.imports(other))


def test_a_library_in_another_folder_is_preloaded_only_if_a_new_interpreter_finds_it(tmp_path, monkeypatch):
    (tmp_path / "h5py").mkdir()
    (tmp_path / "h5py/__init__.py").touch()
    (tmp_path / "h5py-1.dist-info").mkdir()
    (tmp_path / "h5py-1.dist-info/RECORD").write_text("h5py/__init__.py,,")
    (tmp_path / "pandas.py").touch()  # The user's own.
    assert inspect.frameworks(["h5py", "pandas", "numpy"], [str(tmp_path)]) == ["numpy"]
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert inspect.frameworks(["h5py", "pandas", "numpy"], [str(tmp_path)]) == ["h5py", "numpy"]
