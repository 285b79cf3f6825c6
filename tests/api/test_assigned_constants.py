"""A job imports its modules anew, so what the caller has set must not be lost unnoticed."""

import subprocess
import sys

import pytest

from isorun.errors import UsageError
from isorun.pickling import send

CONFIG = """
from pathlib import Path
LR: float = 0.5
SEED, UNUSED = 1, 1
LIMIT = 1
SPARE = 1
TABLE = None
DATA = Path("a")
COLUMNS = ["a"]
SEEN = {"a": 1}

class CFG:
    rate = 1

cfg = CFG()

def configure(lr):
    global LR
    LR = lr
"""
LOADING = """
import my_config

def load():
    my_config.TABLE = my_config.SEEN["b"] = 2
"""
MODEL = """
import my_config
from my_config import COLUMNS
UNITS = 8
DEPTH = 1
DEPTH += 1
my_config.LIMIT = 2

class Net:
    def __init__(self):
        self.rate = my_config.cfg.rate

def train(job):
    from my_loading import load
    load()
    LR = my_config.LR
    print(UNITS, DEPTH, LR, COLUMNS, vars(Net()))
    print(my_config.LIMIT, my_config.TABLE, my_config.DATA, my_config.CFG)
"""


@pytest.fixture
def cell(tmp_path, monkeypatch):
    """Runs a line beside the modules, and sends the function `train` as `isorun.run` does."""
    files = {"my_config": CONFIG, "my_loading": LOADING, "my_model": MODEL}
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)

    def run(line):
        start = "import functools, numpy, my_config as config, my_loading, my_model as model\n"
        exec(f"{start}train = model.train\n{line}", variables := {"__name__": "__main__"})
        return send.worker(variables["train"], tmp_path / "scratch")

    yield run
    for name in files:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("model.UNITS = 16", "my_model.UNITS"),
        ("config.LR = 0.1", "my_config.LR"),
        ("config.configure(0.1)", "my_config.LR"),
        ("config.DATA /= 'b'", "my_config.DATA"),
        ("config.CFG.rate = 2", "my_config.CFG.rate"),
        ("config.cfg.rate = 2", "my_config.cfg.rate"),
        ("model.COLUMNS = ['b']", "my_model.COLUMNS"),
        ("config.COLUMNS.append('b')", "COLUMNS"),
        ("config.SPARE = 2; train = lambda job: config.SPARE", "my_config.SPARE"),
        ("config.LR = 0.1; train = functools.partial(train)", "my_config.LR"),
    ],
)
def test_a_constant_that_the_caller_changed_is_refused(cell, line, name):
    with pytest.raises(UsageError, match=f"{name} has another value"):
        cell(line)


@pytest.mark.parametrize(
    "line",
    [
        "model.train(None)",
        "config.SPARE = 2",
        "config.LR = numpy.float64(0.5)",
        "def train(job): config.SPARE = job\ntrain(2)",
    ],
)
def test_it_is_sent_if_the_jobs_would_work_with_the_same_values(cell, line):
    assert cell(line).settings["worker"]


SETTINGS = """
import sys, isorun, keras, sklearn

def train(job):
    return {
        "half": keras.layers.Dense(1).compute_dtype == "float16",
        "frames": sklearn.get_config()["transform_output"] == "pandas",
    }

keras.mixed_precision.set_global_policy("mixed_float16")
with sklearn.config_context(transform_output="pandas"):
    print(isorun.run(train, name="a", quiet=True).trials[0].jobs[0].metrics)
isorun.run(train, name="a")
"""


def test_jobs_get_the_callers_library_settings_and_a_resume_compares_them(project):
    project.write("s.py", SETTINGS)
    done = subprocess.run(
        [sys.executable, "s.py"], cwd=project.path, env=project.env, capture_output=True, text=True
    )
    assert done.stdout == "{'half': 1.0, 'frames': 1.0}\n", done.stderr
    assert "ChangedInputsError" in done.stderr
    assert "sklearn.config.transform_output" in done.stderr
