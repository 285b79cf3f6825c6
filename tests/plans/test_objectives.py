"""Several objectives, requirements and measured metrics, with real jobs."""

import pytest
from harness import jobs_of

import isorun

WORKER = """
def train(job):
    size = job.params["size"]
    (job.dir / "model").write_bytes(bytes(size * 1024))
    return {"accuracy": {1: 0.6, 2: 0.8, 3: 0.7, 4: 0.9}[size], "latency_ms": size * 2}
"""
GRID = ("run", "w.py", "--name", "r", "-p", "size=1,2,3,4")


@pytest.fixture
def project(project):
    project.write("w.py", WORKER)
    return project


def test_the_front_and_the_best_follow_the_objectives_and_requirements_of_each_command(project):
    run = project.json(*GRID, "--maximize", "accuracy", "--minimize", "model_size", "--keep", "1")
    assert (run["best"], run["front"]) == (3, [3, 1, 0])
    assert [job["metrics"]["model_size"] for job in jobs_of(run)] == [1024, 2048, 3072, 4096]
    assert [trial["discarded"] for trial in run["trials"]] == [False, False, True, False]
    study = isorun.load("r", store=project.path / "isorun-runs").to_study()
    assert {trial.number for trial in study.best_trials} == {0, 1, 3}
    shown = project.isorun("show", "r").stdout
    assert shown.count(" front ") == 4 and "4 KiB" in shown
    run = project.json(
        "resume", "r", "--minimize=latency_ms", "--maximize", "accuracy", "--require", "seconds<1h"
    )
    assert (run["best"], run["front"]) == (0, [0, 1, 3])
    assert all(job["metrics"]["seconds"] == job["attempts"][0]["seconds"] for job in jobs_of(run))
    run = project.json("resume", "r", "--maximize", "accuracy", "--require", "latency_ms<=5")
    assert (run["best"], run["front"], run["nearest"]) == (1, [1], None)
    assert isorun.load("r", store=project.path / "isorun-runs").to_study().best_trial.number == 1
    assert "No job returned lag" in project.isorun("resume", "r", "--require", "lag<=1", code=1).stdout
    done = project.isorun("resume", "r", "--require", "latency_ms<=1", "--quiet", code=1)
    assert "No trial meets latency_ms<=1. The nearest is trial 0, with latency_ms 2" in done.stderr


def test_a_flag_replaces_all_the_objectives_of_a_file(project):
    project.write(
        "r.toml", 'worker = "w.py"\nminimize = ["peak_memory"]\nmaximize = "accuracy"\nparams.size = 1'
    )
    run = project.json("run", "r.toml")
    assert [each["metric"] for each in run["objectives"]] == ["peak_memory", "accuracy"]
    assert jobs_of(run)[0]["metrics"]["peak_memory"] == jobs_of(run)[0]["attempts"][0]["peak_memory"]
    run = project.json("run", "r.toml", "--minimize", "latency_ms")
    assert run["objectives"] == [run["objective"]] == [{"metric": "latency_ms", "maximize": False}]


@pytest.mark.parametrize(
    ("flags", "meant"),
    [(("--maximize", "acuracy"), "accuracy"), (("--require", "modelsize<=5"), "model_size")],
)
def test_a_misspelt_metric_stops_a_grid_after_its_first_job(project, flags, meant):
    run = project.json(*GRID, "--jobs", "1", *flags, code=1)
    assert run["status"] == "stopped" and f"did you mean {meant}?" in run["reason"]
    assert sum(bool(job["attempts"]) for job in jobs_of(run)) == 1
