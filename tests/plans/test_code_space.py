"""Searches whose space is defined by the worker's code, with real processes."""

import itertools
import json
import shlex
import signal

from harness import jobs_of, wait_for

NESTED = """
import json

def train(job):
    layers = job.suggest_int("layers", 1, 3, default=2)
    units = [job.suggest_int(f"units_{i}", 1, 100 * (i + 1)) for i in range(layers)]
    lr = job.suggest_float("lr", 1e-4, 1e-1, log=True)
    drop = job.suggest_float("drop", 0, lr)
    (job.dir / "seen.json").write_text(json.dumps(job.params))
    return {"loss": sum(units) + lr + drop}
"""
FINITE = """
def train(job):
    kind = job.suggest_categorical("kind", ["a", "b"])
    return {"loss": job.suggest_int("depth", 1, 3) if kind == "b" else 0}
"""


def seen(project, job):
    return json.loads((project.path / job["dir"] / "seen.json").read_text())


def test_all_folds_get_the_trials_values_and_the_winner_can_be_rerun(project):
    project.write("train.py", NESTED)
    arguments = ["train.py", "--name", "s", "--folds", 3, "--jobs", 3, "--pruner", "none", "--trials", 6]
    document = project.json("search", *arguments)
    trials = document["trials"]
    assert len({json.dumps(trial["params"]) for trial in trials}) == 6
    assert trials[0]["params"]["layers"] == 2
    for trial in trials:
        params = trial["params"]
        assert list(params) == ["layers", *(f"units_{i}" for i in range(params["layers"])), "lr", "drop"]
        assert 0 <= params["drop"] <= params["lr"] <= 0.1
        assert [seen(project, job) for job in trial["jobs"]] == [params] * 3
    shown = project.isorun("show", "s").stdout
    line = next(line for line in shown.splitlines() if "isorun run" in line)
    again = project.json(*shlex.split(line[line.index("isorun run") :])[1:])
    best = min(trials, key=lambda trial: trial["metrics"]["loss"]["mean"])
    assert again["trials"][0]["metrics"] == best["metrics"]


def test_given_values_and_ranges_replace_the_codes(project):
    project.write("train.py", NESTED)
    document = project.json("search", "train.py", "-p", "layers=1", "-p", "lr=2..3", "--trials", 3)
    assert all(t["params"]["layers"] == 1 and 2 <= t["params"]["lr"] <= 3 for t in document["trials"])
    assert len(document["trials"]) == 3


def test_a_run_takes_the_defaults_and_resumes_without_a_second_trial(project):
    project.write("train.py", NESTED)
    for _ in range(2):
        [trial] = project.json("run", "train.py", "--name", "r", "-p", "lr=0.5")["trials"]
        assert trial["params"] == {"lr": 0.5, "layers": 2, "units_0": 50, "units_1": 100, "drop": 0.25}


def test_a_finite_space_is_tried_once_over(project):
    project.write("train.py", FINITE)
    points = [{"kind": "a"}, *({"kind": "b", "depth": depth} for depth in (1, 2, 3))]
    for extra in (["--jobs", 3], ["--sampler", "grid", "-p", "other=1,2"]):
        tried = [trial["params"] for trial in project.json("search", "train.py", *extra)["trials"]]
        others = [{"other": 1}, {"other": 2}] if "grid" in extra else [{}]
        expected = [{**point, **other} for point, other in itertools.product(points, others)]
        assert len(tried) == len(expected) and all(point in tried for point in expected)


def test_a_kill_after_the_question_changes_no_value(project):
    project.write(
        "train.py",
        """
        import os, time

        def train(job):
            x = job.suggest_float("x", 0, 1)
            with open("asked.txt", "a") as file:
                print(x, file=file)
            while job.attempt == 1:
                time.sleep(0.05)
            return {"loss": x}
        """,
    )
    process = project.spawn("search", "train.py", "--name", "s", "--trials", 1)
    wait_for(lambda: project.lines("asked.txt"))
    process.send_signal(signal.SIGKILL)
    process.wait()
    [stored] = project.json("show", "s", code=None)["trials"]
    document = project.json("resume", "s")
    assert project.lines("asked.txt") == [str(stored["params"]["x"])] * 2
    assert jobs_of(document)[0]["metrics"]["loss"] == stored["params"]["x"]


def test_a_worker_that_suggests_nothing_still_has_nothing_to_search(project):
    project.write("train.py", "def train(job): return 1")
    assert "nothing to search" in project.refused("search", "train.py")


TUNES_ITSELF = """
def train(job):
    x = job.suggest_float("x", 0, 1, default=0) if job.tuning else job.params["x"]
    job.save_oof([x] * 10, y=[0.5 * i for i in range(10)], rows=range(job.fold, 30, 3), total=30)
    return {"loss": x}
"""


def test_a_worker_that_tunes_itself_keeps_every_trial_for_an_ensemble(project):
    project.write("train.py", TUNES_ITSELF)

    def statuses(name, *options):
        arguments = ["train.py", "--name", name, "--folds", 3, "--jobs", 1, "--trials", 4, *options]
        return [trial["status"] for trial in project.json("search", *arguments)["trials"]]

    assert statuses("own") == statuses("own", "--pruner", "auto") == ["succeeded"] * 4
    assert project.json("ensemble", "own")["pruned"] == 0
    assert "pruned" in statuses("ranged", "-p", "x=0.0..1.0")
    pruned = statuses("asked", "--pruner", "folds").count("pruned")
    assert pruned >= 2
    assert f"Pruning left out {pruned} trials" in project.isorun("ensemble", "asked").stdout


def test_a_parameter_has_its_default_in_the_first_trial_that_asks_for_it(project):
    project.write(
        "train.py",
        """
        def train(job):
            late = job.suggest_categorical("kind", ["a", "b"], default="a") == "b"
            return {"loss": job.suggest_float("depth", 0, 1, default=0.125) if late else 0}
        """,
    )
    trials = project.json("search", "train.py", "--jobs", 1, "--trials", 3)["trials"]
    assert trials[0]["params"] == {"kind": "a"}
    assert trials[1]["params"] == {"kind": "b", "depth": 0.125}
    assert trials[2]["params"]["depth"] != 0.125
