"""A run stores its code, and its jobs and its models use that copy whatever becomes of the project's."""

import os
import shutil
import subprocess
import sys

import pytest
from harness import jobs_of, wait_for

import isorun
from isorun.inputs import snapshot

WORKER = """
import importlib, os, time
from pathlib import Path
import helper

def value():
    return 100 * 1 + helper.TENS + importlib.import_module("parts." + "ones").ONES

def train(job):
    if job.fold == 0 and Path("pause").exists():
        Path("paused").touch()
        while Path("pause").exists():
            time.sleep(0.01)
    (job.dir / "model").write_text(str(value()))
    assert __file__ == os.path.abspath("w.py") and helper.__file__ == os.path.abspath("helper.py")
    return {"value": value()}
"""
PREDICT = "\ndef predict(model_dir, data):\n    return [value() + 0.5]\n"
SCRIPT = """
if __name__ == "__main__":
    import sys, types
    print("value:", train(types.SimpleNamespace(fold=int(sys.argv[1]), dir=Path(sys.argv[2])))["value"])
"""


@pytest.fixture
def coded(project):
    project.write("w.py", WORKER + PREDICT)
    project.write("helper.py", "TENS = 10")
    project.write("parts/ones.py", "ONES = 1")
    project.write("rows.csv", "x\n1\n")
    return project


def edit(project):
    worker = project.path / "w.py"
    worker.write_text(worker.read_text().replace("100 * 1", "100 * 2"))
    project.write("helper.py", "TENS = 20")
    project.write("parts/ones.py", "ONES = 2")


def delete(project):
    shutil.rmtree(project.path / "parts")
    for name in ("w.py", "helper.py"):
        (project.path / name).unlink()


def values(project, name="r"):
    return [job["metrics"].get("value") for job in jobs_of(isorun.load(name, store=store(project)).to_dict())]


def store(project):
    return project.path / "isorun-runs"


def predicted(project, *arguments):
    return float(project.isorun("predict", arguments[0], "rows.csv", *arguments[1:]).stdout.split()[-1])


@pytest.mark.parametrize(
    ("how", "change"),
    [
        pytest.param(["w.py"], edit, marks=pytest.mark.slow),
        (["w.py", "--start", "exec"], delete),
        pytest.param(["--", sys.executable, "w.py", "{fold}", "{dir}"], delete, marks=pytest.mark.slow),
        (["--start", "exec", "--", sys.executable, "w.py", "{fold}", "{dir}"], edit),
    ],
)
def test_a_change_during_the_run_changes_nothing(coded, how, change):
    coded.write("w.py", WORKER + SCRIPT)
    coded.write("pause", "")
    process = coded.spawn("run", "--name", "r", "--folds", 2, "--jobs", 1, *how)
    wait_for((coded.path / "paused").exists)
    change(coded)
    (coded.path / "pause").unlink()
    assert process.wait() == 0, coded.lines("err.txt")
    assert values(coded) == [111, 111]
    assert "Warning" not in "".join(coded.lines("err.txt"))


@pytest.mark.slow
def test_a_model_keeps_its_code_on_every_path(coded, monkeypatch):
    coded.isorun("run", "w.py", "--name", "r", "--folds", 2)
    edit(coded)
    assert predicted(coded, "r", "--worker", "w.py") == 222.5
    replayed = coded.isorun("replay", "r")
    assert "111" in replayed.stdout and "--current-code" in replayed.stderr
    assert "222" in coded.isorun("replay", "r", "--current-code").stdout
    delete(coded)
    coded.isorun("publish", "r", "live")
    assert predicted(coded, "r") == predicted(coded, "live") == 111.5
    monkeypatch.chdir(coded.path)
    assert isorun.load_model("r").predict("rows.csv").iloc[0, -1] == 111.5
    assert "helper" not in sys.modules and isinstance(open, type(len))


def test_a_refusal_shows_the_change_and_both_ways_on(coded):
    line = ("run", "w.py", "--name", "r", "--folds", 3, "-p", "rate=1")
    coded.isorun(*line, "--fold", 0)
    assert "rate: 1 -> 2" in coded.refused(*line[:-1], "rate=2")
    edit(coded)
    message = coded.refused("resume", "r")
    for part in ("-TENS = 10", "+TENS = 20", "+ONES = 2", "resume r --stored-code", "--allow-changes"):
        assert part in message
    coded.isorun("resume", "r", "--stored-code", "--fold", 1)
    document = coded.json("resume", "r", "--allow-changes")
    assert values(coded) == [111, 111, 222]
    assert [job["attempts"][-1]["version"] for job in jobs_of(document)] == [1, 1, 2]
    assert predicted(coded, "r") == (111.5 + 111.5 + 222.5) / 3
    assert "different versions" in coded.refused("publish", "r", "live")


def test_predict_may_be_added_if_nothing_else_changed(coded):
    coded.write("w.py", WORKER)
    coded.isorun("run", "w.py", "--name", "r")
    coded.write("w.py", "# Now with predict.\nimport json\n" + WORKER + PREDICT)
    assert predicted(coded, "r") == 111.5
    coded.write("w.py", WORKER + PREDICT + "helper.TENS = 20\n")
    assert "--worker" in coded.refused("predict", "r", "rows.csv")


def test_diff_and_show_code(coded):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "First"]):
        subprocess.run([*git, *words], cwd=coded.path, check=True, capture_output=True)
    coded.isorun("run", "w.py", "--name", "mon", "-p", "rate=1")
    assert isorun.diff("mon", store=store(coded))["files"] == []
    coded.write("helper.py", "TENS = 20")
    assert "-TENS = 10\n+TENS = 20" in coded.isorun("diff", "mon").stdout
    coded.isorun("run", "w.py", "--name", "tue", "-p", "rate=2")
    found = isorun.diff("mon", "tue", store=store(coded))
    assert [os.path.basename(each["path"]) for each in found["files"]] == ["helper.py"]
    assert found["parameters"] == [{"name": "rate", "old": [1], "new": [2]}]
    assert [found[side]["git"]["dirty"] for side in ("from", "to")] == [False, True]
    assert len({path.stat().st_ino for path in store(coded).rglob("w.py")}) == 1
    moved = shutil.move(store(coded) / "mon", coded.path / "elsewhere" / "mon")
    shutil.rmtree(store(coded))
    coded.isorun("show", "mon", "--store", os.path.dirname(moved), "--code", "old")
    assert coded.lines("old/helper.py") == ["TENS = 10"] and coded.lines("old/parts/ones.py") == ["ONES = 1"]
    assert "Name a new one" in coded.refused("show", "mon", "--store", "elsewhere", "--code", "old")


@pytest.mark.slow
def test_a_traceback_shows_the_lines_that_ran(project):
    project.write("w.py", "def train(job):\n    open('absent.json')  # as stored\n")
    project.isorun("run", "w.py", "--name", "r", code=1)
    project.write("w.py", "def train(job):\n    pass\n")
    [job] = jobs_of(project.json("resume", "r", "--stored-code", "--retry-failed", code=1))
    first, second = (attempt["stack"] for attempt in job["attempts"])
    assert first == second and f'"{project.path}/w.py", line 2' in first and "# as stored" in first
    assert "stored_code" not in first


@pytest.mark.slow
def test_damaged_or_oversized_code_is_refused(coded, monkeypatch):
    coded.isorun("run", "w.py", "--name", "r")
    [copy] = store(coded).rglob("helper.py")
    copy.write_text("TENS = 70")
    assert predicted(coded, "r") == 111.5  # The project still had it.
    copy.write_text("TENS = 70")
    edit(coded)
    assert "damaged" in coded.refused("predict", "r", "rows.csv", code=1)
    monkeypatch.setattr(snapshot, "MAX_CODE", 100)
    with pytest.raises(isorun.UsageError, match="the most that a run stores"):
        isorun.run(coded.path / "w.py", name="big", store=store(coded))
    assert not (store(coded) / "big").exists()


@pytest.mark.slow
def test_no_trial_is_pruned_against_other_code(project):
    worker = "def train(job):\n    return {{'loss': {} + job.params['x'] + job.fold * job.params['x'] / 99}}"
    project.write("w.py", worker.format(0))
    line = ("search", "w.py", "-p", "x=0..1", "--folds", 3, "--jobs", 1, "--name", "r", "--minimize", "loss")
    project.isorun(*line, "--trials", 3)
    project.write("w.py", worker.format(100))
    assert project.json(*line, "--trials", 4, "--allow-changes")["trials"][3]["status"] == "succeeded"
    assert "version 2" in project.isorun("show", "r").stdout
    found = isorun.compare("r:0", "r:3", store=store(project))
    assert [each["version"] for each in found["scores"]] == ["version 1", "version 2"]
