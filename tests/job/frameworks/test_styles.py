"""Whatever trains it, a job's score is that of its saved model, reloaded in another process."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import outcomes_of

import isorun

STYLES = Path(__file__).with_name("styles")


def names_in(file):
    return re.findall(r"^@style.*\ndef (\w+)", (STYLES / file).read_text(), re.M)


def train(project, file, names, kills="no", script=False):
    shutil.copytree(STYLES, project.path, dirs_exist_ok=True)
    what = ("--", sys.executable, file, "{style}", "{kill}", "{dir}") if script else (file,)
    options = ("-p", f"style={','.join(names)}", "-p", f"kill={kills}", "--retry-delay", "0")
    return project.json("run", "--name", "r", "--threads", "1", *options, *what)


def reloaded(project, file, run):
    """For each trial: the saved model's loss, and a checksum of its predictions."""
    words = [f"{trial['params']['style']}={trial['jobs'][0]['dir']}" for trial in run["trials"]]
    done = subprocess.run([sys.executable, file, *words], cwd=project.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def each_library(*names):
    marks = {"numpy": []}
    return pytest.mark.parametrize(
        "library", [pytest.param(n, marks=marks.get(n, pytest.mark.slow)) for n in names]
    )


@pytest.mark.timeout(900)
@pytest.mark.parametrize("script", [False, True], ids=["worker", "script"])
@each_library("numpy", "torch", "lightning", "transformers")
def test_the_score_is_the_reloaded_models_also_after_a_kill(project, library, script):
    pytest.importorskip("xgboost" if library == "numpy" else library)
    file = f"with_{library}.py"
    names = [name for name in names_in(file) if name.startswith("script") == script]
    run = train(project, file, names, "no,kill", script)
    metric = "eval_loss" if library == "transformers" else "val_loss"
    assert run["objective"]["metric"] == metric
    curves, unbroken = isorun.load("r", store=project.path / "isorun-runs").curves(), {}
    for trial, (loss, checksum) in zip(run["trials"], reloaded(project, file, run), strict=True):
        [job], name = trial["jobs"], trial["params"]["style"]
        assert job["metrics"][metric] == pytest.approx(loss ** (0.5 if "xgboost" in name else 1), rel=1e-4), (
            name
        )
        assert unbroken.setdefault(name, checksum) == checksum, name
        curve = curves[(curves["trial"] == trial["number"]) & curves[metric].notna()]
        if outcomes_of(job) == ["succeeded"]:
            assert len(curve) > 1 or "progress_bar" in name, name
            assert curve["step"].is_unique or "evaluates" in name, name
        elif library in ("lightning", "transformers") or "own_checkpoint" in name:
            assert project.lines(f"epochs-{trial['number']}.txt").count("0") == 1, name


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("library", "name"),
    [
        pytest.param("numpy", "lightgbm_stops", marks=pytest.mark.slow),
        ("numpy", "xgboost_cut_to_the_best"),
        pytest.param("lightning", "reports_by_itself", marks=pytest.mark.slow),
        pytest.param("lightning", "validates_within_epochs", marks=pytest.mark.slow),
        pytest.param("transformers", "stops_early", marks=pytest.mark.slow),
    ],
)
def test_a_refit_stops_where_the_fold_was_best(project, library, name):
    """These styles ignore the split, so the refit must give the very model that the fold kept."""
    pytest.importorskip("xgboost" if library == "numpy" else library)
    file = f"with_{library}.py"
    run = train(project, file, [name])
    refit = project.json("refit", "r")
    assert refit["refit"]["epochs"] == run["trials"][0]["jobs"][0]["epoch"] < 8
    fold, final = reloaded(project, file, {"trials": run["trials"] + refit["trials"]})
    assert final == fold


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "name"), [("lightning", "validates_within_epochs"), ("transformers", "stops_early")]
)
def test_a_probe_trains_for_a_few_batches(project, library, name):
    pytest.importorskip(library)
    shutil.copytree(STYLES, project.path, dirs_exist_ok=True)
    [trial] = project.json("probe", f"with_{library}.py", "-p", f"style={name}", "-p", "kill=no")["trials"]
    assert (trial["outcome"], project.lines("epochs-0.txt")) == ("succeeded", ["0"])
