"""Jobs that save to one fixed path never cost a model."""

import sys
from pathlib import Path

import pytest
from harness import jobs_of, warnings_of

# Both jobs have the file open before either writes.
TOGETHER = """
import os, sys, time
from pathlib import Path
path = Path("outputs/day/time/best.pt")
path.parent.mkdir(parents=True, exist_ok=True)
with open(path, "w") as file:
    Path(f"opened-{sys.argv[1]}").touch()
    while len(list(Path().glob("opened-*"))) < int(sys.argv[2]):
        time.sleep(0.01)
    file.write(sys.argv[1])
print(sys.argv[1], file=open("history.txt", "a"))
print("loss:", path.read_text())
"""
WAIT = "touch at-$0; until [ -e at-1 ] && [ -e at-2 ]; do sleep 0.02; done"


def saved(document, name):
    return [Path(job["dir"], name).read_text().strip() for job in jobs_of(document)]


@pytest.mark.parametrize("jobs", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_each_model_ends_in_its_jobs_folder(project, jobs):
    project.write("s.py", TOGETHER)
    done = project.json("run", "-p", "x=1,2", "--jobs", jobs, "--", sys.executable, "s.py", "{x}", jobs)
    assert saved(done, "outputs/day/time/best.pt") == ["1", "2"]
    assert [job["metrics"]["loss"] for job in jobs_of(done)] == [1, 2]
    assert sorted(project.lines("history.txt")) == ["1", "2"]
    assert not list(project.path.glob("isorun-runs/**/history.txt"))


@pytest.mark.slow
def test_another_programs_jobs_stop_until_they_run_one_at_a_time(project):
    line = ("--name", "r", "-p", "x=1,2", "--", "sh", "-c", f"{WAIT}; echo $0 > model.bin", "{x}")
    done = project.json("run", "--jobs", 2, *line, code=1)
    assert "model.bin" in done["reason"] and "--jobs" in done["reason"]
    assert "succeeded" not in [job["status"] for job in jobs_of(done)]
    assert saved(project.json("resume", "r", "--jobs", 1), "model.bin") == ["1", "2"]


def test_names_of_their_own_and_a_shared_log_are_harmless(project):
    line = f"{WAIT}; echo $0 > model-$0.bin; echo $0 >> results.txt"
    done = project.json("run", "--jobs", 2, "-p", "x=1,2", "--", "sh", "-c", line, "{x}")
    assert not any(map(warnings_of, jobs_of(done)))


def test_a_command_gets_numbers_as_they_were_typed(project):
    line = ("-p", "v=3.1,3.10,1e3", "--jobs", 1, "--", "sh", "-c", 'echo "$0" >> seen', "{v}")
    assert [trial["params"]["v"] for trial in project.json("run", *line)["trials"]] == [3.1, "3.10", 1000.0]
    assert project.lines("seen") == ["3.1", "3.10", "1e3"]
