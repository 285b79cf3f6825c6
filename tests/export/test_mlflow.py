"""`--mlflow`, against a real server that each test module starts on the loopback address."""

import importlib.util
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress

import pytest
from harness import wait_for

from isorun.core.uris import absolute_uri, without_password

needs_mlflow = pytest.mark.skipif(not importlib.util.find_spec("mlflow"), reason="mlflow is not installed")
WORKER = """
    import os, time

    def train(job):
        first = job.attempt == 1 and (job.trial, job.fold) == (1, 1)
        for epoch in range(0 if job.attempt == 1 else 2, 2 if first else 4):
            job.report(epoch, val_loss=job.params["lr"] + job.fold + abs(epoch - 2), **{"top@5 (%)": epoch})
        while first and os.path.exists("hold"):
            time.sleep(0.05)
        return {"val_loss": job.params["lr"] + job.fold, "size": 7}
"""
GRID = ("run", "train.py", "-p", "lr=0.5,0.25", "--folds", 2, "--jobs", 1)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("https://me:p@ss/w:d@host:5000/x", "https://host:5000/x"),
        ("http://token@host", "http://host"),
        ("postgresql+psycopg2://me:secret@db/mlflow", "postgresql+psycopg2://me@db/mlflow"),
        ("mysql://db/mlflow?password=secret&ssl=1", "mysql://db/mlflow?ssl=1"),
        ("mysql://db/mlflow?ssl=1&password=secret", "mysql://db/mlflow?ssl=1"),
        ("sqlite:////home/a@b/mlflow.db", "sqlite:////home/a@b/mlflow.db"),
    ],
)
def test_a_password_is_taken_out(given, stored):
    assert without_password(given) == stored


def test_a_relative_file_is_anchored():
    assert (
        absolute_uri("sqlite:///m.db", "/p") == absolute_uri("sqlite:////p/m.db", "/q") == "sqlite:////p/m.db"
    )
    assert absolute_uri("http://127.0.0.1:5000", "/p") == "http://127.0.0.1:5000"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    options = [
        "--backend-store-uri",
        "sqlite:///m.db",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    with pytest.MonkeyPatch.context() as patch, open(folder / "server.log", "w") as log:
        for name, value in (quiet | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}).items():
            patch.setenv(name, value)
        command = [sys.executable, "-m", "mlflow", "server", *options]
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)

        def is_up():
            assert process.poll() is None, (folder / "server.log").read_text()
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                return True

        try:
            wait_for(is_up, 250)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class Logged:
    """What the server has of one isorun run."""

    def __init__(self, uri, name):
        from mlflow import MlflowClient

        self.client = MlflowClient(uri)
        experiment = self.client.get_experiment_by_name("isorun")
        query = f"tags.`isorun.run` = '{name}'"
        found = self.client.search_runs([experiment.experiment_id], query) if experiment else []
        self.runs = {run.info.run_name: run for run in found}
        assert len(self.runs) == len(found)

    def curve(self, name, metric="val_loss"):
        points = (
            self.client.get_metric_history(self.runs[name].info.run_id, metric) if name in self.runs else []
        )
        return sorted((point.step, point.value) for point in points)

    def assert_whole(self, name):
        parents = {run.info.run_id: key for key, run in self.runs.items()}
        tree = {key: parents.get(run.data.tags.get("mlflow.parentRunId")) for key, run in self.runs.items()}
        folds = {f"trial {trial} fold {fold}": f"trial {trial}" for trial in (0, 1) for fold in (0, 1)}
        assert tree == {name: None, "trial 0": name, "trial 1": name, **folds}
        assert {run.info.status for run in self.runs.values()} == {"FINISHED"}
        assert self.curve("trial 0 fold 1") == [(0, 3.5), (1, 2.5), (2, 1.5), (3, 2.5)]
        fold = self.runs["trial 0 fold 1"].data.metrics
        assert (fold["final/val_loss"], fold["size"]) == (1.5, 7)
        assert [value for key, value in fold.items() if key.startswith("top_5")] == [3]
        assert self.runs["trial 1"].data.params == {"lr": "0.25"}
        assert (
            self.runs["trial 1"].data.metrics["val_loss"] == self.runs[name].data.metrics["val_loss"] == 0.75
        )


@needs_mlflow
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_curves_arrive_live_and_a_resume_continues_the_same_runs(project, server):
    project.write("train.py", WORKER)
    hold = project.write("hold", "")
    process = project.spawn(*GRID, "--name", "live", "--mlflow", server.replace("//", "//me:hunter2@"))
    try:
        wait_for(lambda: len(Logged(server, "live").curve("trial 1 fold 1")) == 2, 250)
        before = Logged(server, "live").runs
        again = project.isorun("show", "live", "--mlflow", server.replace("//", "//me:hunter2@"))
        assert "sends itself" in again.stderr
        assert (before["trial 0"].info.status, before["trial 1"].info.status) == ("FINISHED", "RUNNING")
    finally:
        process.kill()
        process.wait()
    wait_for(lambda: not project.survivors())
    assert Logged(server, "live").runs["live"].info.status == "KILLED"
    hold.unlink()
    project.isorun("resume", "live")
    after = Logged(server, "live")
    after.assert_whole("live")
    assert all(after.runs[name].info.run_id == run.info.run_id for name, run in before.items())
    assert after.curve("trial 1 fold 1") == [(0, 3.25), (1, 2.25), (2, 1.25), (3, 2.25)]
    assert not any(b"hunter2" in path.read_bytes() for path in project.path.rglob("*") if path.is_file())
    project.assert_nothing_left()


@needs_mlflow
@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("trouble", ["absent", "silent"])
def test_training_does_not_need_the_server_and_the_run_can_be_sent_later(project, server, trouble):
    project.write("train.py", WORKER)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if trouble == "silent":
            ours.listen()
        uri = f"http://127.0.0.1:{ours.getsockname()[1]}"
        done = project.isorun(*GRID, "--name", trouble, "--mlflow", uri)
    assert f"isorun show {trouble} --mlflow {uri}" in done.stderr and "Traceback" not in done.stderr
    project.assert_nothing_left()
    project.isorun("show", trouble, "--mlflow", server)
    Logged(server, trouble).assert_whole(trouble)
