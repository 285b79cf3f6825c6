import csv
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import optuna
import pytest
from harness import jobs_of, outcomes_of, wait_for

import isorun
from isorun.results.result import read
from isorun.store.folders import RunFolder

WORKER = """
import os, time
def train(job):
    with open("starts", "a") as file:
        print(job.trial, job.fold, file=file)
    while os.path.exists(f"hold-{job.trial}-{job.fold}") or os.path.exists(f"hold-{job.trial}"):
        time.sleep(0.02)
    (job.dir / "model").write_text("weights")
    return {"val_accuracy": 1 - abs(job.params["x"] - 0.3) - (job.fold or 0) / 10}
"""
SEARCH = ("search", "w.py", "--name", "s", "--jobs", "2")


@pytest.fixture
def project(project):
    project.write("w.py", WORKER)
    return project


def distinct(document):
    return len({json.dumps(trial["params"], sort_keys=True) for trial in document["trials"]})


def models(project):
    return sorted(int(path.name[6:]) for path in project.path.glob("isorun-runs/s/trial-*"))


def test_killed_twice_it_ends_with_thirty_distinct_trials_and_no_finished_fold_repeated(project):
    line = (*SEARCH, "-p", "x=0..1", "--folds", "5", "--trials", "30")
    finished = {}
    for trial, fold in ((0, 3), (17, 0)):
        hold = project.write(f"hold-{trial}-{fold}", "")
        parent = project.spawn(*line, "--jobs", "1")
        wait_for(lambda: f"{trial} {fold}" in project.lines("starts") or parent.poll() is not None)  # noqa: B023
        assert parent.poll() is None, project.lines("err.txt")[-20:]
        parent.kill()
        parent.wait()
        project.assert_nothing_left(60)
        hold.unlink()
        for done in project.json("show", "s")["trials"]:
            finished |= {(done["number"], j["fold"]): j for j in done["jobs"] if j["status"] == "succeeded"}
    run = project.json(*line)
    assert run["status"] == "complete" and len(run["trials"]) == distinct(run) == 30
    assert {trial["status"] for trial in run["trials"]} == {"succeeded", "pruned"}
    assert len(finished) > 20 and all(run["trials"][t]["jobs"][f] == job for (t, f), job in finished.items())
    assert {start for start, count in Counter(project.lines("starts")).items() if count > 1} == {
        "0 3",
        "17 0",
    }


def test_resume_extends_and_widens_but_refuses_a_narrower_space_or_changed_data(project):
    project.write("data.csv", "1")
    line = (*SEARCH, "--data", "data.csv")
    assert len(project.json(*line, "-p", "x=1,2,3", "--trials", "2")["trials"]) == 2
    run = project.json("resume", "s", "--trials", "9")
    assert distinct(run) == 3 and "used up" in run["notes"][-1]
    run = project.json(*line, "-p", "x=0,1,2,3,4")
    assert distinct(run) == len(project.lines("starts")) == 5
    assert run["trials"][run["best"]]["params"] == {"x": 0}
    assert [note for note in run["notes"] if "used up" in note] == [run["notes"][-1]]
    assert "--allow-changes" in project.refused(*line, "-p", "x=0,9")
    assert distinct(project.json(*line, "-p", "x=0,9", "--allow-changes")) == 6
    project.write("data.csv", "2")
    assert "data.csv" in project.refused("resume", "s")


def test_from_starts_with_the_best_of_another_run(project):
    project.isorun("run", "w.py", "-p", "x=0.9,0.25,0.5", "-p", "epochs=1", "--name", "first")
    run = project.json(*SEARCH, "-p", "x=0..0.8", "-p", "epochs=9", "--from", "first", "--trials", "6")
    assert [trial["params"] for trial in run["trials"][:3]] == [
        {"x": x, "epochs": 9} for x in (0.25, 0.5, 0.8)
    ]
    assert "parameter epochs" in project.isorun("show", "s").stdout
    project.isorun("clean", "first", "--delete")
    assert distinct(project.json("resume", "s", "--trials", "7")) == 7
    assert "no run named first" in project.refused("search", "w.py", "-p", "x=0..1", "--from", "first")


@pytest.mark.parametrize("sampler", ["gp", "tpe"])
def test_from_learns_from_a_search_of_the_same_code(project, sampler):
    project.write("bowl.py", "def train(job): return {'loss': (job.params['x'] - 0.83) ** 2}")
    line = ("search", "bowl.py", "-p", "x=0..1", "--minimize", "loss", "--jobs", 1, "--sampler")
    first = project.json(*line, "qmc", "--trials", 12, "--name", "first")
    second = project.json(*line, sampler, "--trials", 3, "--from", "first", "--name", "second")
    old, new = ([trial["params"]["x"] for trial in run["trials"]] for run in (first, second))
    assert len(new) == 3 and not set(new) & set(old) and "Learning from 12 trials" in second["notes"][0]
    assert sorted(abs(x - 0.83) for x in new)[1] < (0.05 if sampler == "gp" else 0.2)
    project.write("bowl.py", "def train(job): return {'loss': job.params['x']}")
    edited = project.json(*line, sampler, "--trials", 1, "--from", "first")
    assert edited["trials"][0]["params"] == first["trials"][first["best"]]["params"]


def test_from_ranks_a_grid_that_named_no_objective(project):
    project.write("w.py", WORKER.replace("val_accuracy", "gain"))
    project.isorun("run", "w.py", "-p", "x=0.9,0.25", "--name", "first")
    run = project.json(*SEARCH, "-p", "x=0..1", "--from", "first", "--trials", "1", "--maximize", "gain")
    assert run["trials"][0]["params"] == {"x": 0.25}


def test_a_misspelt_objective_stops_after_the_first_job_and_can_be_corrected(project):
    line = (*SEARCH, "-p", "x=0..1", "--folds", "3", "--trials", "2", "--jobs", "1")
    run = project.json(*line, "--maximize", "val_acuracy", code=1)
    assert run["status"] == "stopped" and "Metrics seen: val_accuracy" in run["reason"]
    assert project.lines("starts") == ["0 0"]
    assert "isorun resume s --maximize METRIC" in project.isorun("show", "s").stdout
    assert project.json("resume", "s", "--maximize", "val_accuracy")["trials"][0]["status"] == "succeeded"


def test_trials_that_raise_hang_or_give_nan_end_only_themselves(project):
    project.write(
        "bad.py",
        """
        import ctypes
        def train(job):
            kind = job.params["kind"]
            while kind == "hang":
                ctypes.CDLL(None).pause()
            return {"score": {"nan": float("nan"), "inf": float("inf"), "fine": 0.1}[kind]}
        """,
    )
    line = ("search", "bad.py", "-p", "kind=nan,raise,hang,inf,fine", "--sampler", "grid", "--folds", "2")
    run = project.json(*line, "--maximize", "score", "--timeout", "10", "--jobs", "1")
    assert [trial["status"] for trial in run["trials"]] == ["failed"] * 4 + ["succeeded"] and run["best"] == 4
    assert [outcomes_of(job) for job in run["trials"][2]["jobs"]] == [["timeout"], []]
    assert "bad.py" in run["trials"][2]["jobs"][0]["attempts"][0]["stack"]


def test_a_pruned_job_that_ignores_term_is_gone_before_its_slot_is_reused(project):
    project.write(
        "stubborn.py",
        """
        import os, signal, subprocess, sys, time
        def train(job):
            if job.trial == 3:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
                with open("pids", "w") as file:
                    print(os.getpid(), helper.pid, file=file)
            try:
                for step in range(5):
                    job.report(step, loss=job.params["x"] + 1 / (step + 1))
            except BaseException:
                time.sleep(600)
            pids = open("pids").read().split() if job.trial == 4 else []
            return {"loss": job.params["x"], "alive": sum(os.path.exists(f"/proc/{pid}") for pid in pids)}
        """,
    )
    line = ("search", "stubborn.py", "-p", "x=1,2,3,9,0", "--sampler", "grid", "--pruner", "median")
    run = project.json(*line, "--minimize", "loss", "--jobs", "1")
    assert outcomes_of(jobs_of(run)[3]) == ["pruned"] and "at step 1" in run["trials"][3]["reason"]
    assert jobs_of(run)[4]["metrics"] == {"loss": 0, "alive": 0}


@pytest.mark.parametrize("verb", ["search", "run"])
def test_keep_bounds_the_disk_while_the_run_goes_on(project, verb):
    project.write(
        "counting.py",
        """
        import w
        def train(job):
            return {**w.train(job), "held": len(list(job.dir.parent.parent.glob("trial-*")))}
        """,
    )
    values = "x=" + ",".join(str(n * 7 % 25 / 26) for n in range(25))
    run = project.json(verb, "counting.py", *SEARCH[2:], "-p", values, "--folds", "2", "--keep", "3")
    assert max(job["metrics"].get("held", 0) for job in jobs_of(run)) <= 6
    scored = [trial for trial in run["trials"] if trial["status"] == "succeeded"]
    scored.sort(key=lambda trial: -trial["metrics"]["val_accuracy"]["mean"])
    assert models(project) == sorted(trial["number"] for trial in scored[:3])
    assert all(Path(job["dir"], "model").exists() for job in run["trials"][run["best"]]["jobs"])
    assert len(run["trials"]) == 25 and all(trial["metrics"] for trial in run["trials"])


def test_the_time_budget_ends_a_search_with_its_best_and_a_grid_so_that_it_resumes(project):
    project.isorun(*SEARCH, "-p", "x=0..1", "--trials", "1")
    holds = [project.write(f"hold-{number}", "") for number in (1, 2)]
    run = project.json("resume", "s", "--trials", "500", "--time-budget", "3")
    assert (run["status"], run["best"]) == ("complete", 0) and "--time-budget" in run["notes"][-1]
    assert len(run["trials"]) <= 3 and all(trial["status"] == "pruned" for trial in run["trials"][1:])
    grid = project.json("run", "w.py", "-p", "x=1,2,3", "--name", "g", "--time-budget", "1", code=1)
    assert grid["status"] == "stopped" and grid["trials"][1]["status"] == "pending"
    for hold in holds:
        hold.unlink()
    assert project.json("resume", "g", "--time-budget", "1h")["status"] == "complete"


def test_a_resume_finishes_the_trials_that_time_cut_short_and_repeats_no_fold(project):
    line = (*SEARCH, "-p", "x=0.9,0.3", "--sampler", "grid", "--folds", "2", "--keep", "1", "--jobs", "1")
    hold = project.write("hold-1-1", "")
    parent = project.spawn(*line)
    wait_for(lambda: "1 1" in project.lines("starts"))
    parent.kill()
    parent.wait()
    project.assert_nothing_left(60)
    run = project.json(*line, "--time-budget", "1")
    assert (run["status"], run["best"], run["trials"][1]["status"]) == ("complete", 0, "pruned")
    assert not any("used up" in note for note in run["notes"])
    hold.unlink()
    run = project.json("resume", "s", "--time-budget", "1h")
    assert run["best"] == 1 and "used up" in run["notes"][-1] and project.lines("starts").count("1 0") == 1
    assert models(project) == [1] and all(Path(job["dir"], "model").exists() for job in jobs_of(run)[2:])


def paste(project, output, shell="bash"):
    """Run the printed command in a shell, and return its one trial."""
    line = output.partition("To train trial")[2].partition("\n")[2]
    env = project.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{project.env['PATH']}"}
    done = subprocess.run([shell, "-c", line], cwd=project.path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    [folder] = [path for path in project.path.glob("**/isorun-runs/[!.]*") if path.name != "s"]
    [trial] = read(RunFolder(folder)).trials
    return trial


def test_the_leaderboard_trusts_a_lead_on_every_fold_and_its_command_trains_the_winner(project):
    awkward = ["a,b", "12", "true", " $(touch pwned) ", "it's", "\x1b[2J\n", "--", [1, {"k": "é"}], 1e-7]
    table = "\n".join(f"p{n} = {json.dumps(value).replace(':', ' =')}" for n, value in enumerate(awkward))
    project.write("my dir/w.py", WORKER)
    project.write("my dir/s.toml", f'worker = "w.py"\ntimeout = "1h"\n[params]\n{table}')
    line = ("search", "s.toml", "--name", "s", "--folds", "5", "--pruner", "none", "--seed", "3")
    project.isorun(*line, "-p", 'range="0..1"', "-p", "x=0.35,0.31", cwd=project.path / "my dir")
    output = project.isorun("show", "s", "--store", "my dir/isorun-runs").stdout
    assert "0.7900 ± 0.1581" in output and "within the spread" not in output and "\x1b" not in output
    best = read(RunFolder(project.path / "my dir/isorun-runs/s")).best
    again = paste(project, output, "sh")
    assert json.dumps(again.params) == json.dumps(best.params) and again.metrics == best.metrics
    assert not list(project.path.glob("**/pwned"))


def test_the_winner_of_a_command_can_be_pasted_too(project):
    project.write("script.py", "import sys\nprint('loss:', float(sys.argv[1]) + len(sys.argv))")
    project.write("s.toml", "[space]\nx = [3, 1]\nextra = {values = [5], when = {x = 3}}")
    command = ("--", sys.executable, "script.py", "{x}", "--extra", "{extra}", "a\tb 'c' \x1b")
    output = project.isorun("search", "s.toml", "--name", "s", "--minimize", "loss", *command).stdout
    assert "within the spread" not in output
    again = paste(project, output)
    assert (again.params, again.metrics["loss"].mean) == ({"x": 1}, 4)


@pytest.mark.parametrize("pruner", ["folds", "median"])
def test_a_command_with_a_conditional_parameter_is_pruned(project, pruner):
    project.write(
        "script.py",
        """
        import argparse, time
        parser = argparse.ArgumentParser()
        for flag in ("--x", "--extra", "--fold"):
            parser.add_argument(flag, type=int, default=0)
        given = parser.parse_args()
        for epoch in (1, 2, 3):
            print(f"Epoch {epoch}/3\\n1/1 - 0s - loss: {(given.x + given.extra) * (10 + given.fold)}.0")
        while given.extra and given.fold:
            time.sleep(1)
        """,
    )
    project.write("s.toml", "[space]\nx = [3, 2, 1, 9]\nextra = {values = [5], when = {x = 9}}")
    line = ("search", "s.toml", "--sampler", "grid", "--folds", "2", "--pruner", pruner, "--jobs", "1")
    words = (sys.executable, "script.py", "--x", "{x}", "--extra", "{extra}", "--fold", "{fold}")
    run = project.json(*line, "--timeout", "60", "--", *words)
    assert [trial["status"] for trial in run["trials"]] == ["succeeded"] * 3 + ["pruned"]
    assert [trial["params"] for trial in run["trials"][2:]] == [{"x": 1}, {"x": 9, "extra": 5}]
    assert run["best"] == 2


def test_the_winner_of_a_search_from_python_finds_its_modules(project):
    project.write("lib/elsewhere.py", WORKER)
    project.write(
        "main.py",
        """
        import sys
        sys.path.append("lib")
        import elsewhere, isorun
        isorun.search(elsewhere.train, space={"x": [0.9, 0.3]}, name="s")
        """,
    )
    subprocess.run([sys.executable, "main.py"], cwd=project.path, env=project.env, check=True)
    assert paste(project, project.isorun("show", "s").stdout).params == {"x": 0.3}


def test_the_winners_line_names_a_function_of_the_callers_or_else_no_function(project):
    project.write(
        "main.py",
        """
        import functools, html, isorun
        def fit(job, scale=1):
            return {"loss": job.params["x"] * scale}
        def line(worker):
            result = isorun.search(worker, space={"x": [2, 1]}, store="st", seed=3)
            return html.unescape(result._repr_html_()).rpartition("\\n")[2].partition("<")[0].strip()
        again = eval(line(fit))
        assert again.best.params == {"x": 1} and again.dir.parent.name == "st"
        assert line(functools.partial(fit, scale=2)).startswith("isorun.run(YOUR_FUNCTION, ")
        """,
    )
    subprocess.run([sys.executable, "main.py"], cwd=project.path, env=project.env, check=True)


def test_exports_to_csv_a_frame_and_an_optuna_study(project):
    project.write(
        "s.toml",
        """
        worker = "w.py"
        folds = 3
        trials = 10
        [space]
        x = "log:0.01..1"
        status = ["=1+1", "b"]
        layers = {values = [[8], [8, 4]], when = {status = "b"}}
        """,
    )
    run = project.json("search", "s.toml", "--name", "s")
    project.isorun("show", "s", "--csv", "t.csv", "--study", "a study?.db")
    rows = list(csv.DictReader(project.lines("t.csv")))
    best = run["trials"][run["best"]]
    assert [float(row["x"]) for row in rows] == [trial["params"]["x"] for trial in run["trials"]]
    assert {row["param_status"] for row in rows} == {"'=1+1", "b"} and rows[run["best"]]["rank"] == "1"
    frame = isorun.load(run["name"], store=Path(run["dir"]).parent).to_frame()
    assert list(frame.columns) == list(rows[0]) and "=1+1" in set(frame["param_status"])
    assert frame["val_accuracy_mean"][run["best"]] == best["metrics"]["val_accuracy"]["mean"]

    path = (project.path / "a study?.db").rename(project.path / "study.db")
    study = optuna.load_study(study_name="s", storage=f"sqlite:///{path}")
    assert study.best_trial.number == run["best"]
    assert study.best_trial.distributions["x"] == optuna.distributions.FloatDistribution(0.01, 1, log=True)
    folds = {job["fold"]: job["metrics"]["val_accuracy"] for job in best["jobs"]}
    assert study.best_trial.intermediate_values == folds
    states = [{"succeeded": "COMPLETE", "pruned": "PRUNED"}[trial["status"]] for trial in run["trials"]]
    assert [trial.state.name for trial in study.trials] == states


def test_clean_keeps_the_best_and_all_metrics_and_leaves_a_live_run_alone(project):
    before = project.json("run", *SEARCH[1:], "-p", "x=0.9,0.3,0.5,0.7")
    project.write("hold-2", "")
    live = project.spawn("run", "w.py", "-p", "x=1,2,3", "--name", "live", "--jobs", "1")
    try:
        wait_for(lambda: project.lines("starts").count("2 None") == 2)
        assert project.json("clean", "--dry-run", "--keep=1")["freed"] == 21 and models(project) == [
            0,
            1,
            2,
            3,
        ]
        report = project.json("clean", "--keep", "2")["runs"]
        assert [(run["action"], run["discarded"]) for run in report] == [("busy", []), ("cleaned", [0, 3])]
        assert "in use" in project.refused("clean", "live", "--delete", code=75)
        assert len(list(project.path.glob("isorun-runs/live/trial-*/job/model"))) == 2
    finally:
        live.terminate()
        live.wait()
    assert "1 trial (7 B)" in project.isorun("clean", "s", "--keep=1").stdout and models(project) == [1]
    after = project.json("show", "s")
    assert jobs_of(after) == jobs_of(before) and after["best"] == 1
    assert "name them" in project.refused("clean", "--delete")


def test_clean_deletes_no_model_of_trials_that_cannot_be_ranked(project):
    project.write("w.py", WORKER.replace("val_accuracy", "gain"))
    project.isorun("run", *SEARCH[1:], "-p", "x=1,2,3", "--keep", "1")
    assert "cannot be ranked" in project.isorun("clean").stdout and models(project) == [0, 1, 2]
