"""`--queue`, `wait`, `stop` and `--on-finish`."""

import json
import os
import signal

import pytest
from harness import jobs_of, wait_for

WORKER = """
    import os, time

    def train(job):
        name = job.params["name"]
        with open("started.log", "a") as log:
            print(name, file=log)
        while os.path.exists(f"hold-{name}"):
            time.sleep(0.05)
        assert name != "bad"
        return {"val_loss": 1.0}
"""


@pytest.fixture
def held(project):
    """Jobs of these names wait until their file is removed, which at the latest is when the test ends."""

    def hold(*names):
        for name in names:
            project.write(f"hold-{name}", "")

    project.write("train.py", WORKER)
    yield hold
    for path in project.path.glob("hold-*"):
        path.unlink()


def started(project):
    return project.lines("started.log") if (project.path / "started.log").exists() else []


def enqueue(project, name, *more):
    return project.json("run", "train.py", "-p", f"name={name}", "--name", name, "--queue", *more)


def states(project):
    return {each["name"]: each["state"] for each in project.json("queue")["queue"]}


def test_queued_runs_take_turns_and_none_blocks_the_next(project, held):
    held("first")
    assert enqueue(project, "first")["status"] in ("queued", "running")
    for name in ("bad", "dropped", "last"):
        enqueue(project, name, "--on-finish", f"cat > {name}.json")
    assert "does not exist" in project.refused("run", "gone.py", "--queue")
    assert "in the queue already" in project.refused("resume", "last", "--queue", code=75)
    wait_for(lambda: started(project) == ["first"])
    assert "queued #4" in project.isorun("list").stdout
    assert project.json("stop", "dropped")["reason"] == "it was taken out of the queue"
    assert states(project) == {"first": "running", "bad": "waiting", "last": "waiting"}

    project.write("train.py", "raise SystemExit('edited after it was queued')")
    os.kill(int((project.path / "isorun-runs/first/lock").read_text().split()[1]), signal.SIGKILL)
    assert project.json("wait", "last")["status"] == "complete"
    project.isorun("wait", "bad", code=1)
    assert started(project) == ["first", "bad", "last"]
    assert jobs_of(json.loads((project.path / "bad.json").read_text()))[0]["status"] == "failed"

    assert states(project) == {"first": "stalled"}
    (project.path / "hold-first").unlink()
    project.isorun("queue", "--start")
    assert project.json("wait", "first")["status"] == "complete" and states(project) == {}


def test_wait_exits_as_a_refused_run_would_have(project, held):
    held("first")
    enqueue(project, "first")
    enqueue(project, "late", "--data", project.write("rows.txt", "1"))
    project.write("rows.txt", "22")
    (project.path / "hold-first").unlink()
    refused = project.isorun("wait", "late", code=2)
    assert "rows.txt" in refused.stdout + refused.stderr and started(project) == ["first"]
    project.isorun("resume", "late", "--allow-changes")
    project.isorun("wait", "late")


@pytest.mark.parametrize("verb", [["run"], ["search", "--sampler", "grid"]])
def test_a_stopped_trial_is_pruned_while_the_rest_go_on(project, held, verb):
    held("a", "b")
    arguments = ["train.py", "-p", "name=a,b", "--folds", 3, "--jobs", 1, "--name", "r"]
    run = project.spawn(*verb, *arguments, "--on-finish", "cat > told.json; exit 3")
    wait_for(lambda: started(project) == ["a"])
    assert project.isorun("stop", "r:0").stdout == "r:0: pruned\n"
    assert "ended already" in project.refused("stop", "r:0")
    wait_for(lambda: started(project) == ["a", "b"])
    assert project.json("stop", "r")["status"] == "stopped"
    assert run.wait() == 1 and json.loads((project.path / "told.json").read_text())["status"] == "stopped"
    assert "is not running" in project.refused("stop", "r")
    (project.path / "hold-b").unlink()
    done = project.isorun("resume", "r", "--json", "--on-finish", "echo noise; exit 3")
    assert [trial["status"] for trial in json.loads(done.stdout)["trials"]] == ["pruned", "succeeded"]
    assert "exited with 3" in done.stderr and started(project) == ["a", "b", "b", "b", "b"]
