import random
import re
import shutil
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest
from harness import jobs_of, outcomes_of, wait_for

COUNTED = """
import random, time
import helper
def train(job):
    with open("starts", "a") as file:
        print(job.trial, job.fold, file=file)
    time.sleep(helper.PAUSE)
    score = random.random() + job.params.get("a", 0)
    (job.dir / "model").write_text(str(score))
    return {"score": score}
"""
RUN = ("run", "w.py", "--folds", "2", "--data", "data.csv", "--watch", "conf", "-p", "a=1,2", "--name", "r")


@pytest.fixture
def counted(project):
    project.write("w.py", COUNTED)
    project.write("helper.py", "PAUSE = 0")
    project.write("data.csv", "x\n1\n")
    project.write("conf/a.txt", "a")
    return project


@pytest.mark.slow
def test_twenty_kills_end_as_an_unbroken_run_and_repeat_no_finished_fold(counted):
    counted.write("helper.py", "PAUSE = 0.04")
    line = (
        "run",
        "w.py",
        "--folds",
        "5",
        "--jobs",
        "2",
        "-p",
        "a=" + ",".join(map(str, range(24))),
        "--name",
    )
    store = counted.path / "isorun-runs/broken"
    chance = random.Random(0)
    finished = {}
    for kill in range(20):
        before = len(counted.lines("starts"))
        parent = counted.spawn(*line, "broken")
        if kill % 4:  # The others strike while it starts up.
            wait_for(lambda: len(counted.lines("starts")) > before or parent.poll() is not None)  # noqa: B023
        time.sleep(chance.uniform(0, 0.12 if kill % 4 else 0.4))
        parent.kill()
        assert parent.wait() == -signal.SIGKILL
        for result in store.glob("attempts/*/*/result.json"):
            if '"stopped": null' in result.read_text():
                trial, (fold, number) = result.parts[-3], result.parts[-2].split(".")
                finished.setdefault((int(trial[6:]), int(fold[5:])), int(number))
    broken = counted.json("run", *line[1:], "broken")
    whole = counted.json("run", *line[1:], "whole", "--jobs", "8")
    assert [job["metrics"] for job in jobs_of(broken)] == [job["metrics"] for job in jobs_of(whole)]
    assert finished
    for (trial, fold), number in finished.items():
        assert len(broken["trials"][trial]["jobs"][fold]["attempts"]) == number
    for job in jobs_of(broken):
        assert outcomes_of(job)[-1] == "succeeded" and set(outcomes_of(job)[:-1]) <= {"interrupted"}
        assert float(Path(job["dir"], "model").read_text()) == job["metrics"]["score"]


def test_a_result_committed_as_the_parent_dies_is_adopted(project):
    project.write(
        "w.py",
        """
        import atexit, psutil
        def train(job):
            with open("starts", "a") as file:
                print(job.fold, file=file)
            if job.fold == 1:
                atexit.register(psutil.Process().parents()[2].kill)
            return job.fold
        """,
    )
    line = ("w.py", "--folds", "3", "--jobs", "1", "--name", "r")
    project.isorun("run", *line, code=-signal.SIGKILL)
    assert list(map(outcomes_of, jobs_of(project.json("run", *line)))) == [["succeeded"]] * 3
    assert project.lines("starts") == ["0", "1", "2"]


@pytest.mark.parametrize("changed", ["w.py", "helper.py", "data.csv", "conf/b.txt"])
def test_changed_inputs_are_refused_unless_allowed(counted, changed):
    counted.isorun(*RUN)
    with open(counted.path / changed, "a") as file:
        file.write("\n# more\n")
    for line in (RUN, ("resume", "r")):
        message = counted.refused(*line)
        assert changed.split("/")[0] in message and "--allow-changes" in message
    assert "Resumed after a change" in counted.json("resume", "r", "--allow-changes")["notes"][0]
    assert len(counted.lines("starts")) == 4


def test_other_settings_are_refused_and_a_larger_grid_can_be_allowed(counted):
    counted.isorun(*RUN, "--threads", "1")
    assert "folds 2" in counted.refused(*RUN, "--folds", "3", "--allow-changes")
    assert "seed 0" in counted.refused(*RUN, "--seed", "1")
    assert "threads" in counted.refused(*RUN, "--threads", "2")
    larger = [word.replace("a=1,2", "a=3,1,2") for word in RUN]
    assert "params" in counted.refused(*larger)
    trials = counted.json(*larger, "--allow-changes")["trials"]
    assert [trial["params"]["a"] for trial in trials] == [1, 2, 3]
    assert len(counted.lines("starts")) == 6


def test_a_moved_project_resumes_with_its_own_paths(counted, tmp_path_factory):
    counted.isorun(*RUN)
    moved = shutil.copytree(counted.path, tmp_path_factory.mktemp("x") / "новая папка")
    document = counted.json(*RUN, cwd=moved)
    assert all(Path(job["dir"], "model").is_relative_to(moved) for job in jobs_of(document))
    assert len((moved / "starts").read_text().splitlines()) == 4


def test_failed_jobs_run_again_only_when_asked(project):
    project.write("w.py", "import os\ndef train(job): assert job.fold or os.path.exists('fixed')")
    project.isorun("run", "w.py", "--folds", "2", "--name", "r", code=1)
    project.write("fixed", "")
    project.isorun("resume", "r", code=1)
    jobs = jobs_of(project.json("resume", "r", "--retry-failed"))
    assert list(map(outcomes_of, jobs)) == [["exception", "succeeded"], ["succeeded"]]


def test_a_job_that_changes_the_data_is_the_last(counted):
    counted.write("w.py", "def train(job):\n    job.data.write_text(job.data.read_text() + str(job.fold))")
    done = counted.json("run", "w.py", "--folds", "2", "--jobs", "1", "--data", "data.csv", code=1)
    assert [job["status"] for job in jobs_of(done)] == ["succeeded", "pending"]
    assert "data.csv changed during the run" in done["reason"]


def test_a_reader_that_holds_the_ledger_open_blocks_nothing(counted):
    counted.isorun(*RUN)
    reader = sqlite3.connect(counted.path / "isorun-runs/r/ledger.sqlite", isolation_level=None)
    reader.execute("BEGIN")
    reader.execute("SELECT * FROM jobs").fetchone()
    larger = [word.replace("a=1,2", "a=1,2,3,4,5,6,7,8,9,10") for word in RUN]
    assert len(jobs_of(counted.json(*larger, "--allow-changes", "--jobs", "16"))) == 20
    reader.close()


def test_a_job_that_finds_the_disk_full_stops_the_run_and_stays_pending(project):
    project.write(
        "w.py",
        """
        import os
        def train(job):
            with open("/dev/null" if job.fold == 0 or os.path.exists("freed") else "/dev/full", "w") as file:
                file.write("model")
        """,
    )
    document = project.json("run", "w.py", "--folds", "4", "--jobs", "1", "--name", "r", code=1)
    assert document["status"] == "stopped" and re.search("disk (of the node .* )?is full", document["reason"])
    assert [job["status"] for job in jobs_of(document)] == ["succeeded", "pending", "pending", "pending"]
    project.write("freed", "")
    assert project.json("resume", "r")["status"] == "complete"


@pytest.fixture
def small_disk(project):
    disk = project.path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("filler", ["model", "other"])
def test_a_disk_that_really_fills_leaves_the_run_resumable(project, small_disk, filler):
    project.write(
        "w.py",
        """
        import contextlib, os
        def train(job):
            if job.fold == 2 and not os.path.exists("freed"):
                with contextlib.suppress(OSError if job.params["filler"] == "other" else ()):
                    with open("disk/filler", "wb") as file:
                        file.write(bytes(3 << 20))
            return job.fold
        """,
    )
    line = (
        "run",
        "w.py",
        "--folds",
        "5",
        "--jobs",
        "1",
        "--name",
        "r",
        "--store",
        "disk",
        "-p",
        f"filler={filler}",
    )
    done = project.isorun(*line, "--quiet", code=1)
    assert "disk is full" in done.stderr and "Traceback" not in done.stderr
    assert "isorun resume r" in done.stderr
    assert "space" in project.refused(*line, "--quiet", code=1)
    (small_disk / "filler").unlink()
    project.write("freed", "")
    jobs = jobs_of(project.json(*line))
    assert [job["metrics"]["value"] for job in jobs] == [0, 1, 2, 3, 4]
    assert [len(job["attempts"]) for job in jobs[:2]] == [1, 1]
