"""Noise, leaks, overlap, scripts, searches and ensembles at the gate."""

import json
import subprocess
import time

import nightly
import pytest
from shops import GATE, export, sales, set_up

import isorun
from isorun.retraining.gate.rules import Noise, Score, judge, too_good
from isorun.retraining.gate.settings import Gate


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.chdir(project.path)
    return project


def retrain(**options):
    return isorun.retrain("nightly.toml", quiet=True, **options).models[0]


def manifest():
    with open("live/manifest.json") as file:
        return json.load(file)


@pytest.mark.parametrize(
    ("tolerance", "score", "noise", "decision"),
    [
        (0.0, 10.1, Noise(), "rejected"),
        ("2%", 10.2, Noise(), "kept"),
        ("2%", 10.21, Noise(), "rejected"),
        (1.0, 11, Noise(), "kept"),
        (1.0, 10, Noise(), "promoted"),
        ("auto", 12, Noise([1, -1] * 10), "kept"),
        ("auto", 12, Noise([-0.11, -0.09] * 10), "rejected"),
        ("auto", 12, Noise([-0.11, -0.09] * 10, [(11, 10), (9, 10), (11, 10)]), "kept"),
        ("auto", 21, Noise([9, -9]), "rejected"),
    ],
)
def test_the_tolerance(tolerance, score, noise, decision):
    gate = Gate("", "m", False, tolerance=tolerance)
    assert judge(gate, Score({"m": score}), Score({"m": 10}), 1, noise).decision == decision


def test_what_is_too_good():
    error, accuracy = Gate("", "mae", False), Gate("", "accuracy", True)
    assert too_good(error, 1, [8, 9], 14, 5) and too_good(accuracy, 1, [0.8], 200, 5)
    assert not too_good(error, 2, [8, 20], 14, 5) and not too_good(accuracy, 1, [0.8], 20, 5)


def test_small_losses_do_not_add_up_and_do_not_go_on_for_ever(here):
    set_up(here, tables=GATE + "max_kept = 2")
    export(here, sales("a", 60))
    first = retrain()
    found = []
    for luck in (0.97, 0.94, 0.97, 0.6):
        here.write("luck", str(luck))
        found.append(retrain(force=True))
    assert [each["decision"] for each in found] == ["kept", "kept", "held", "rejected"]
    assert {(each["live"], each["live_score"]) for each in found} == {(1, first["score"])}
    # The second loss is more than the least tolerance, so it was the paired errors that excused it.
    assert 0.05 * first["score"] < found[1]["score"] - first["score"] < found[1]["tolerance"]
    assert "max_kept" in found[2]["reason"]


def test_a_score_that_is_too_good_is_held(here):
    set_up(here, tables=GATE + '[checks]\nskip = ["leak"]')
    export(here, sales("a", 60))
    retrain()
    rows = [line.split(",") for line in sales("a", 61).splitlines()]
    export(here, *(f"{when},a,{float(amount) / 9:.2f},{amount}\n" for when, _, _, amount in rows))
    model = retrain()
    assert nightly.brief(model) == ("held", 2, 1) and model["checks"][0]["name"] == "score"
    assert isorun.promote("nightly.toml").models[0]["live"] == 2


def test_an_old_version_gains_a_profile_and_one_command_accepts_new_columns(here):
    nightly.set_up(here)
    retrain()
    (here.path / "live/manifest.json").write_text(
        json.dumps({k: v for k, v in manifest().items() if k != "profile"})
    )
    assert (retrain()["decision"], retrain()["warnings"]) == ("unchanged", [])
    for name in ("train.csv", "holdout.csv"):
        here.write(name, nightly.rows(300, len(name), (1, 1, 1, 1)).replace("c,y", "c,d,y"))
    assert [retrain(force=force)["reason"] for force in (False, True)] == [
        "the data failed a check: the column 'd' is new"
    ] * 2
    assert len(here.lines("trained.log")) == 1
    isorun.accept("nightly.toml")
    assert nightly.brief(retrain()) == ("promoted", 2, 2)
    assert manifest()["data"] == {"rows": 300, "schema": dict.fromkeys("abcdy", "number")}


def test_a_holdout_that_was_trained_on(here):
    nightly.set_up(here)
    here.write("holdout.csv", "\n".join(here.lines("train.csv")[:101]))
    model = retrain()
    assert nightly.brief(model) == ("held", 1, None) and "100 of 100 holdout rows" in model["reason"]
    nightly.configure(here, gate=nightly.GATE + "allow_overlap = true")
    assert nightly.brief(retrain()) == ("promoted", 2, 2)


def test_a_script_is_prepared_gated_and_started_warm(here):
    here.write("export.sh", "cp source.csv sales.csv")
    here.write("fit.sh", 'test "$3" && cp "$4/slope" "$2/before"; cp slope "$2"')
    here.write(
        "score.sh",
        """awk -F, -v k="$(cat $1/slope)" 'NR>1 {e=k*$3-$4; s+=e<0?-e:e} END {print "mae:", s/(NR-1)}' $2""",
    )
    top = 'command = ["sh", "fit.sh", "{data}", "{dir}", "--from", "{previous}"]\ndata = "sales.csv"\n'
    gate = GATE + 'command = ["sh", "score.sh", "{model}", "{holdout}"]'
    here.write(
        "nightly.toml", f'{top}watch = ["slope"]\nprepare = ["sh", "export.sh"]\nprepare_timeout = 60\n{gate}'
    )
    here.write("slope", "9")
    assert retrain(dry_run=True)["action"] == "prepare"
    assert "prepare failed: sh export.sh exited with 1" in retrain()["reason"]
    export(here, sales("a", 60), name="source.csv")
    found = []
    for slope in ("9", "10", "9.4", "3"):
        here.write("slope", slope)
        found.append(retrain()["decision"])
    assert found == ["promoted", "promoted", "kept", "rejected"]
    assert here.lines("live/model/before") == ["9"] and manifest()["parent"] == 1
    here.write("nightly.toml", f'{top}prepare = ["sleep", "999"]\nprepare_timeout = 0.1\n{gate}')
    assert "killed at its prepare_timeout" in retrain()["reason"]


def test_a_search_every_week_and_the_commit(here):
    set_up(
        here, tables='[search]\nevery = "7d"\nsampler = "grid"\nminimize = "val_loss"\nscale = [0.5, 1, 2]'
    )
    export(here, sales("a", 5))
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for arguments in (["init", "-q"], ["add", "train.py", "nightly.toml"], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *arguments], check=True)

    def trials():
        count = len(isorun.load(retrain(force=True)["run"].rpartition("/")[2]).trials)
        assert manifest()["params"] == {"scale": 1}
        return count

    assert [trials(), trials()] == [3, 1]
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert manifest()["git"] == {"commit": commit, "dirty": False}
    history = here.path / "live.versions/history.json"
    history.write_text(
        json.dumps(json.loads(history.read_text()) | {"search_time": time.time() - 7 * 86_400})
    )
    here.write("train.py", (here.path / "train.py").read_text() + "# edited")
    assert trials() == 3 and manifest()["git"]["dirty"]


BLENDED = """
    import numpy as np

    def load(path):
        return np.loadtxt(path, delimiter=",", skiprows=1, usecols=(2, 3)).T

    def train(job):
        x, y = load(job.data)
        fit, val = job.split(len(y), ordered=job.params.get("ordered", False))
        slope = job.params["scale"] * y[fit].sum() / x[fit].sum()
        np.save(job.dir / "model.npy", [slope, len(fit)])
        job.save_oof(slope * x[val], y=y[val])
        return {"val_mae": np.abs(slope * x[val] - y[val]).mean()}

    def predict(model_dir, data):
        return np.load(model_dir / "model.npy")[0] * load(data)[0]

    def evaluate(predictions, data):
        return {"mae": np.abs(np.ravel(predictions) - load(data)[1]).mean()}
"""


def test_from_a_search_to_a_published_ensemble(here):
    import numpy as np

    search = '[search]\nevery = "7d"\nsampler = "grid"\nminimize = "val_mae"\nscale = [0.8, 1.2]\n'
    set_up(here, "folds = 2\nrefit = true", f"{search}[ensemble]\n{GATE}")
    here.write("train.py", BLENDED)
    export(here, sales("a", 60))
    first = retrain()
    assert first["decision"] == "promoted" and first["score"] < 150, "either member alone is off by about 240"
    assert [np.load(path)[1] for path in here.path.glob("live/model/member-*/*/model.npy")] == [60, 60]
    predicted = isorun.predict("live", "sales.csv", quiet=True).to_numpy().ravel()
    assert predicted == pytest.approx(
        [10 * int(line.split(",")[2]) for line in here.lines("sales.csv")[1:]], rel=0.06
    )
    again = retrain(force=True)
    assert again["live_score"] == pytest.approx(first["score"]), (
        "the refit, which saw the holdout, is not compared"
    )


def test_a_model_that_never_saw_the_newest_rows_is_worth_one_mail(project):
    set_up(project, tables="[params]\nscale = 1\nordered = true")
    project.write("train.py", BLENDED)
    export(project, sales("a", 60))
    said = [project.isorun("retrain", "nightly.toml", "--quiet", "--force").stderr for _ in range(2)]
    assert "never saw the newest 10 rows" in said[0] and said[1] == ""


def test_a_search_whose_space_is_in_the_code(here):
    set_up(here, "refit = true", '[search]\nevery = "7d"\nsampler = "grid"\nminimize = "val_loss"\n')
    worker = (here.path / "train.py").read_text()
    suggest = 'job.suggest_categorical("scale", [0.5, 1, 2]) * float'
    here.write("train.py", worker.replace('job.params.get("scale", 1) * float', suggest))
    export(here, sales("a", 5))
    for trials in (3, 1):
        retrain(force=True)
        runs = json.loads((here.path / "live.versions/history.json").read_text())["runs"]
        assert len(isorun.load(runs[-1].rpartition("/")[2]).trials) == trials
        assert manifest()["params"] == {"scale": 1}
