"""A job imports its module anew, so a constant that the caller has assigned must not be lost unnoticed."""

import subprocess
import sys

import pytest

MODEL = """
import config
UNITS = 8
DEPTH = 1
DEPTH += 1
cached = None
config.SEED = 2

def load():
    global cached
    cached = 1

def train(job):
    return {"size": UNITS * DEPTH * config.LR}
"""


@pytest.mark.parametrize(
    ("line", "refused"),
    [("model.UNITS = 16", "model.UNITS"), ("config.LR = 0.1", "config.LR"), ("model.load()", None)],
)
def test_it_is_refused_unless_the_modules_assign_it_themselves(project, line, refused):
    project.write("config.py", "LR: float = 0.5\nSEED = 1\n")
    project.write("model.py", MODEL)
    code = f"import config, isorun, model; {line}; print(isorun.run(model.train).trials[0].jobs[0].metrics)"
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=project.path, env=project.env, capture_output=True, text=True)
    assert f"{refused} has another value" in done.stderr if refused else done.stdout == "{'size': 8.0}\n"
