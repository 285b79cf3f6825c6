"""`--tensorboard`, read back with TensorFlow's reader, which checks every record's checksums."""

import json
import math
import subprocess
import sys
from unittest.mock import Mock, call

import pytest
from harness import Project, wait_for

from isorun.core.observer import Observer, Observers
from isorun.core.records import Attempt, JobKey, JobRecord
from isorun.export.tensorboard import TensorBoardWriter

# Applies TensorBoard's rule: a session's start drops what was written at or after its step.
READER = """
import json, pathlib, sys
from tensorflow.python.summary.summary_iterator import summary_iterator

root, runs = pathlib.Path(sys.argv[1]), {}
for path in sorted(root.rglob("events.out.tfevents.*")):
    tags = runs.setdefault(str(path.parent.relative_to(root)), {})
    events = list(summary_iterator(str(path)))
    assert events[0].file_version == "brain.Event:2" and events[0].wall_time > 1e9
    for event in events:
        if event.session_log.status == event.session_log.START:
            for points in tags.values():
                points[:] = [point for point in points if point[0] < event.step]
        for value in event.summary.value:
            tags.setdefault(value.tag, []).append([event.step, value.simple_value])
print(json.dumps(runs))
"""
WORKER = """
    import os, pathlib, time

    def train(job):
        if job.fold is None:
            job.report(-1, **{"größe" * 20: 1e300, "odd": float("nan")})
            job.report(2**40 + 0.5, odd=1)
            for epoch in (0, 1, 0, 1):
                job.report(epoch, phased=epoch)
            return
        for epoch in range(2 if job.attempt > 1 else 0, 4):
            job.report(epoch, loss=job.attempt * 10 + epoch)
        if (job.fold, job.attempt) == (1, 1):
            while not pathlib.Path("seen").exists():
                time.sleep(0.02)
            os.kill(os.getpid(), 9)
        return {"score": 0.5}
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("tensorboard"))
    store = project.path / "isorun-runs"
    project.write("train.py", WORKER)
    process = project.spawn(
        "run", "train.py", "--folds", 2, "--tensorboard", "--retry-delay", 0, "--name", "a"
    )
    try:
        # The fold waits until its file has been seen, so the file is written while it runs.
        live = store / "a/tensorboard/trial-0/fold-1"
        wait_for(lambda: any(path.read_bytes().count(b"loss") == 4 for path in live.glob("*")))
    finally:
        (project.path / "seen").touch()
    assert process.wait() == 0
    project.isorun("run", "train.py", "--tensorboard", "--name", "b")
    project.write("script.py", "print('epoch 1 loss: 0.5'); print('epoch 2 loss: 0.25')")
    project.isorun("run", "--tensorboard", "--name", "c", "--", sys.executable, "script.py")
    project.isorun("run", "train.py", "--name", "without")
    project.assert_nothing_left()
    return json.loads(subprocess.check_output([sys.executable, "-c", READER, store]))


def test_each_job_has_a_folder_and_only_on_request(written):
    assert list(written) == [
        "a/tensorboard/trial-0/fold-0",
        "a/tensorboard/trial-0/fold-1",
        "b/tensorboard/trial-0",
        "c/tensorboard/trial-0",
    ]
    assert written["a/tensorboard/trial-0/fold-0"] == {
        "loss": [[0, 10], [1, 11], [2, 12], [3, 13]],
        "final/score": [[3, 0.5]],
    }


def test_a_retry_takes_over_from_its_first_step(written):
    assert written["a/tensorboard/trial-0/fold-1"]["loss"] == [[0, 10], [1, 11], [2, 22], [3, 23]]


def test_odd_names_values_and_steps(written):
    tags = written["b/tensorboard/trial-0"]
    assert tags["größe" * 20] == [[-1, math.inf]]
    assert math.isnan(tags["odd"][0][1]) and tags["odd"][1] == [2**40, 1]
    assert tags["phased"] == [[0, 0], [1, 1], [2, 0], [3, 1]]


def test_a_command_is_logged_too(written):
    assert written["c/tensorboard/trial-0"]["loss"] == [[1, 0.5], [2, 0.25]]


def test_a_folder_that_cannot_be_written_costs_one_warning(project):
    project.write("train.py", "def train(job): job.report(0, loss=1); job.report(1, loss=2)")
    project.write("isorun-runs/r/lock", "")
    project.write("isorun-runs/r/tensorboard", "a file in the way")
    done = project.isorun("run", "train.py", "--folds", 2, "--tensorboard", "--name", "r")
    assert done.stderr.count("cannot write to") == 1


def test_a_full_disk_does_not_stop_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 1e9)
    folder = tmp_path / "tensorboard/trial-0"
    folder.mkdir(parents=True)
    (folder / "events.out.tfevents.1000000000.isorun.000001").symlink_to("/dev/full")
    notes, job = [], JobKey("", 0, None)
    writer = TensorBoardWriter(tmp_path, notes.append)
    for attempt in (Attempt(1, outcome="succeeded"), Attempt(2, outcome="succeeded")):
        writer.started(job, attempt)
        writer.reported(job, 0, {"loss": 1})
        writer.ended(job, JobRecord(None, metrics={"loss": 1}), attempt)
    assert len(notes) == 1 and "No space left" in notes[0]
    assert b"final/loss" in next(folder.glob("*.000002")).read_bytes()


def test_every_observer_in_a_list_hears_everything():
    events = [name for name in vars(Observer) if not name.startswith("_")]
    members = [Mock(), Mock()]
    for event in events:
        getattr(Observers(*members), event)("argument")
    for member in members:
        assert member.mock_calls == [getattr(call, event)("argument") for event in events]


def test_the_writer_imports_no_framework():
    code = "import sys, isorun.export.tensorboard; print({'tensorflow', 'keras', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
