"""A loop with a name carries on where it stopped."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import python

import isorun

_PROGRAM = """
import random
import numpy as np

class Score:
    def __init__(self, value):
        self.value = value

def note():
    print("trained", fold, file=open("trained", "a"))

random.seed(0)
oof, scores, rate = np.zeros(3), [], float(sys.argv[1])
for fold in isorun.isolate(range(3), name="folds"):
    if fold == 2 and os.environ.get("CRASH"):
        os.abort()
    note()
    oof[fold] = rate * float(Path("data.txt").read_text())
    scores.append(Score(random.random()))
print(oof, [round(score.value, 2) for score in scores if type(score) is Score], round(random.random(), 2))
"""


def test_a_restart_skips_the_finished_passes_unless_the_code_or_its_inputs_changed(project):
    project.write("data.txt", "2")
    project.env["CRASH"] = "1"
    assert "SIGABRT" in python(project, _PROGRAM, "1", code=1).stderr
    del project.env["CRASH"]
    assert "began: rate." in python(project, _PROGRAM, "3", code=1).stderr
    assert (
        "began: the loop's code." in python(project, _PROGRAM.replace("rate *", "rate /"), "1", code=1).stderr
    )
    assert (
        "began: the loop's item."
        in python(project, _PROGRAM.replace("range(3)", "[0, 2]"), "1", code=1).stderr
    )
    project.write("data.txt", "3")
    assert "data.txt." in python(project, _PROGRAM, "1", code=1).stderr
    project.write("data.txt", "2")
    assert python(project, "# A comment.\n" + _PROGRAM, "1").stdout == "[2. 2. 2.] [0.84, 0.76, 0.42] 0.26\n"
    assert (project.path / "trained").read_text().split()[1::2] == ["0", "1", "2"]


@pytest.mark.parametrize("afresh", [False, True])
def test_the_same_process_carries_on_with_its_variables_as_they_are_or_set_anew(tmp_path, afresh):
    def cell(scores, table):
        for fold in isorun.isolate(range(3), name="folds", store=tmp_path / "runs"):
            if fold == 2 and not (tmp_path / "fixed").exists():
                os.abort()
            scores.append(os.getpid())
            table[fold] += 1

    cell_state = [], np.zeros(3)
    with pytest.raises(isorun.CallError):
        cell(*cell_state)
    first = list(cell_state[0])
    (tmp_path / "fixed").touch()
    scores, table = ([], np.zeros(3)) if afresh else cell_state
    for _ in range(2):
        cell(scores, table)
        assert scores[:2] == first and len(scores) == 3 and table.tolist() == [1, 1, 1]


def test_the_passes_that_a_released_version_stored_are_restored(project):
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "loop-1", project.path, dirs_exist_ok=True)
    command = [sys.executable, "folds.py"]
    done = subprocess.run(command, cwd=project.path, env=project.env, capture_output=True, text=True)
    if sys.version_info[:2] == (3, 11):
        expected = "trained 2\n[[2.0, 2.0], [4.0, 4.0], [6.0, 6.0]] [0.84, 0.76, 0.42] 2\n"
        assert done.stdout == expected, done.stderr
    else:
        assert "began: the loop's code" in done.stderr  # Another Python compiles it differently.
