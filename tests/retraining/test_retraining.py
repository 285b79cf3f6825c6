"""Nights of retraining, as cron would run them."""

import hashlib
import json
import shutil
import signal
import subprocess
import sys

import pytest
from harness import COMMAND, strict_json, wait_for
from nightly import GATE, WORKER, brief, configure, manifest, retrain, rows, set_up

from isorun.retraining.command import RetrainRequest, preview


def edit(project, name, old, new):
    path = project.path / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_seven_nights_in_an_empty_environment(project):
    hooks = "".join(
        f'on_{event} = ["sh", "-c", "cat >> {event}.log"]\n' for event in ("promote", "reject", "failure")
    )
    set_up(project, "folds = 2", GATE + "floor = 0.3", hooks + 'prometheus = "metrics/nightly.prom"')

    def night(verb="retrain"):
        arguments = [verb, project.path / "nightly.toml", "--quiet", "--json"]
        command = ["env", "-i", f"TEST_MARK={project.mark}", *COMMAND, *arguments]
        done = subprocess.run(command, cwd="/", capture_output=True, text=True, stdin=subprocess.DEVNULL)
        [model] = strict_json(done.stdout)["models"]
        assert manifest(project)["version"] == model["live"]
        return model["decision"], done.returncode, model["live"], done.stderr

    assert night() == ("promoted", 0, 1, "")
    (project.path / "train.csv").touch()
    assert night() == ("unchanged", 0, 1, "")
    assert len(project.lines("trained.log")) == 2

    project.write("train.csv", rows(300, 2, (1, 1, 0.7)))
    assert night() == ("promoted", 0, 2, "")

    project.write("train.csv", rows(300, 3, shuffled=True))
    *result, mail = night()
    assert result == ["rejected", 3, 2]
    assert mail.startswith("nightly: rejected version 3: accuracy ") and mail.count("\n") == 1

    project.write("crash", "")
    project.write("train.csv", rows(300, 4))
    *result, mail = night()
    assert result == ["failed", 1, 2]
    assert "SIGSEGV" in mail and "output.log" in mail and mail.count("\n") == 1
    (project.path / "crash").unlink()

    assert night("rollback") == ("rolled_back", 0, 1, "")

    project.write("train.csv", rows(600, 5))
    *result, mail = night()
    assert result == ["held", 3, 1]
    assert "isorun promote" in mail
    assert night("promote") == ("promoted", 0, 4, "")

    listed = retrain(project, verb="models")
    decisions = ["promoted", "promoted", "rejected", "failed", "rolled_back", "held", "promoted"]
    assert [entry["decision"] for entry in listed["history"]] == decisions
    assert (listed["live"], listed["on_hold"], listed["versions"]) == (4, False, [1, 2, 4])
    shown = project.isorun("models", "nightly.toml").stdout
    assert all(entry["reason"] in shown for entry in listed["history"])
    told = {
        event: [brief(json.loads(line)) for line in project.lines(f"{event}.log")]
        for event in ("promote", "reject", "failure")
    }
    assert told == {
        "promote": [("promoted", 1, 1), ("promoted", 2, 2), ("rolled_back", 1, 1), ("promoted", 4, 4)],
        "reject": [("rejected", 3, 2), ("held", 4, 1)],
        "failure": [("failed", None, 2)],
    }
    gauges = dict(line.rsplit(" ", 1) for line in project.lines("metrics/nightly.prom") if line[0] != "#")
    assert gauges['isorun_model_version{model="nightly"}'] == "4.0"
    score = gauges['isorun_model_metric{metric="accuracy",model="nightly"}']
    assert float(score) == manifest(project)["gate"]["score"]
    assert float(gauges['isorun_model_age_seconds{model="nightly"}']) > 0
    success = gauges['isorun_retrain_last_success_timestamp_seconds{model="nightly"}']
    assert float(success) == listed["last_success"]
    assert len(list((project.path / "isorun-runs").glob("[!.]*"))) == 2


def test_the_live_folder_stands_alone(project):
    project.write("labels.json", '["no", "yes"]')
    set_up(project, "folds = 2\n[params]\nscale = 2", publish='include = ["labels.json"]')
    assert project.isorun("retrain", "nightly.toml", "--quiet").stdout == ""
    made = manifest(project)
    assert made["data_sha256"] == hashlib.sha256((project.path / "train.csv").read_bytes()).hexdigest()
    assert (made["params"], made["metrics"]["val_accuracy"]["n"]) == ({"scale": 2}, 2)
    assert {"python", "isorun", "numpy"} <= made["versions"].keys()
    shutil.copytree(project.path / "live", copy := project.path / "elsewhere")
    assert sorted(str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()) == [
        *("fold-0/weights.npy", "fold-1/weights.npy", "isorun_model.py", "manifest.json", "requirements.txt"),
        *("worker/labels.json", "worker/reading.py", "worker/train.py"),
    ]
    for name in ("train.py", "reading.py"):
        (project.path / name).unlink()
    shutil.rmtree(project.path / "isorun-runs")
    script = """
import json, sys
from pathlib import Path
sys.modules["isorun"] = None
sys.path.insert(0, "elsewhere/worker")
import train
folds = json.load(open("elsewhere/manifest.json"))["models"]
print(*sum(train.predict(Path("elsewhere", fold), "holdout.csv") for fold in folds) / len(folds))
"""
    alone = subprocess.check_output([sys.executable, "-c", script], cwd=project.path, text=True).split()
    assert project.isorun("predict", "nightly.toml", "holdout.csv").stdout.split() == ["prediction", *alone]


def test_what_counts_as_a_change(project):
    project.write("notes.txt", "one")
    top = 'watch = ["notes.txt"]\n'
    set_up(project, top)
    edit(project, "reading.py", "import numpy", "def later():\n    import extra\n\nimport numpy")

    def would(force=False):
        [plan] = preview(RetrainRequest([str(project.path / "nightly.toml")], {}, force=force))
        return plan["action"], plan["reason"]

    said = project.isorun("retrain", "nightly.toml", "--dry-run").stdout
    assert said.startswith("nightly: would train: nothing has been decided yet.")
    assert not (project.path / "live.versions").exists() and not (project.path / "isorun-runs").exists()
    assert [retrain(project)["decision"] for _ in range(2)] == ["promoted", "unchanged"]
    for name in ("train.csv", "holdout.csv", "train.py", "reading.py", "notes.txt"):
        before = (path := project.path / name).read_text()
        path.write_text(before + "\n")
        assert would() == ("train", f"{name} changed")
        path.write_text(before)
    configure(project, top + "seed = 1", GATE + "floor = 0.1")
    assert would() == ("train", "the setting gate, the setting seed changed")
    configure(project, top + 'timeout = "1h" # not a reason', publish="keep = 9")
    assert would() == ("skip", "nothing has changed since version 1 was promoted")
    assert would(force=True) == ("train", "--force was given")

    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "retrain", "nightly.toml"]
    done = subprocess.run(command, cwd=project.path, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("nightly: unchanged")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "rich", "sqlite3", "pydantic", "isorun.supervisor"}
    project.write("extra.py", "")
    assert would() == ("train", "extra.py changed")
    (project.path / "extra.py").unlink()

    assert brief(retrain(project, "--force")) == ("promoted", 2, 2), "the fresher model wins a tie"
    (project.path / "live").unlink()
    assert would() == ("train", "the live model is gone")
    project.write("train.csv", rows(300, 3, shuffled=True))
    assert brief(retrain(project, code=3)) == ("rejected", 3, None), "it is no first model"
    assert "version 2 puts it back" in project.isorun("retrain", "nightly.toml", "--quiet").stderr
    assert brief(retrain(project, 2, verb="promote")) == ("promoted", 2, 2)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('job.params.get("scale", 1)', "(job.fold or 0)", "fold 0's predictions are constant"),
        ('job.params.get("scale", 1)', "np.nan", "predictions are not finite in 300 of 300 rows"),
        ('{"accuracy":', '{"acc":', "no metric accuracy (it gave: acc)"),
        ("(predictions > 0)", "(predictions < 0)", "is below the floor of 0.4"),
    ],
)
def test_a_bad_first_model_is_not_published(project, old, new, reason):
    set_up(project, "folds = 2", GATE + "floor = 0.4")
    edit(project, "train.py", old, new)
    model = retrain(project, code=3)
    assert brief(model) == ("rejected", 1, None) and reason in model["reason"]
    assert sorted(path.name for path in project.path.glob("live*/*")) == ["history.json", "lock"]


def test_the_live_model_is_scored_now_and_by_the_same_measure(project):
    set_up(project, gate=GATE + "tolerance = 0")
    first = retrain(project)
    # The candidate beats the live model's old score, but not its score on the new holdout.
    project.write("holdout.csv", rows(300, 7, (1, 1, 0.3)))
    project.write("train.csv", rows(300, 8, (1, 1, 0.6)))
    model = retrain(project, code=3)
    assert first["score"] < model["score"] < model["live_score"]
    edit(project, "train.py", '{"accuracy":', '{"accuracy": 100 *')
    in_percent = retrain(project, code=3)
    assert in_percent["live_score"] == pytest.approx(100 * model["live_score"])
    assert retrain(project)["reason"] == "nothing has changed since version 3 was rejected"


def test_a_live_model_that_cannot_read_the_holdout_holds_the_candidate(project):
    set_up(project, "[checks]\nenabled = false")
    retrain(project)
    for name in ("train.csv", "holdout.csv"):
        project.write(name, rows(200, len(name), (1, 1, 1, 1)))
    model = retrain(project, code=3)
    assert brief(model) == ("held", 2, 1) and "version 1 could not be scored" in model["reason"]
    assert brief(retrain(project, verb="promote")) == ("promoted", 2, 2)


def test_overlapping_starts_and_an_interrupted_night(project):
    set_up(project, "folds = 3\njobs = 1")
    project.write("pause-1", "")
    for number, code in ((signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        first = project.spawn("retrain", "nightly.toml")
        wait_for((project.path / "paused").exists)
        second = project.isorun("retrain", "nightly.toml", "--quiet", code=75)
        assert f"busy: The model nightly is in use by process {first.pid}" in second.stderr
        first.send_signal(number)
        assert first.wait() == code
        project.assert_nothing_left(60)
        (project.path / "paused").unlink()
    (project.path / "pause-1").unlink()
    assert retrain(project, "--dry-run")["action"] == "resume"
    assert brief(retrain(project)) == ("promoted", 1, 1)
    assert project.lines("trained.log") == ["0", "1", "1", "1", "2"]


def test_data_that_changes_during_training(project):
    set_up(project)
    original = (project.path / "train.csv").read_text()
    project.write("pause-None", "")
    process = project.spawn("retrain", "nightly.toml", "--quiet")
    wait_for((project.path / "paused").exists)
    project.write("train.csv", rows(300, 9))
    (project.path / "pause-None").unlink()
    assert process.wait() == 3
    assert "train.csv changed during training" in project.lines("err.txt")[0]
    assert not (project.path / "live").exists()
    project.write("train.csv", original)
    assert brief(retrain(project)) == ("promoted", 1, 1)
    assert len(project.lines("trained.log")) == 2


def test_models_share_the_machine_and_fail_apart(project):
    set_up(project, "jobs = 2\nthreads = 1")
    # Each waits for the other, so they can end only by running at once.
    meet = "def train(job):\n        Path(job.params['me']).touch()\n"
    meet += "        while not (Path('x').exists() and Path('y').exists()): time.sleep(0.02)\n"
    meet += "        assert job.params['me'] == 'x', 'no good'"
    project.write("train.py", WORKER.replace("def train(job):", meet))
    for name in "xy":
        configure(project, f'jobs = 2\n[params]\nme = "{name}"', publish=f'path = "{name}-live"', name=name)
    project.write("typo.toml", 'wroker = "train.py"')
    configure(project, publish='path = "x-live"', name="clash")
    files = ["typo.toml", "y.toml", "x.toml", "clash.toml"]
    models = project.json("retrain", *files, code=1)["models"]
    assert [model["decision"] for model in models] == ["failed", "failed", "promoted", "failed"]
    assert "Did you mean worker?" in models[0]["reason"] and "no good" in models[1]["reason"]
    assert "both write" in models[3]["reason"]
    assert "belongs to the model x" in project.refused("retrain", "clash.toml")


def test_hooks_cannot_undo_a_publication_and_overlap_is_told(project):
    hooks = 'on_promote = [["sh", "-c", "echo refused; exit 7"], ["./missing"], ["sh", "-c", "sleep 999; :"]]'
    set_up(project, publish=hooks + "\nhook_timeout = 3")
    project.write("holdout.csv", rows(100, 0) + "\n".join(project.lines("train.csv")[1:26]))
    mail = project.isorun("retrain", "nightly.toml", "--quiet").stderr
    for part in ("promoted version 1", "25 of 125 holdout rows", "7: refused", "not start", "hook_timeout"):
        assert part in mail
    assert manifest(project)["version"] == 1
    assert len(retrain(project, verb="models")["history"][0]["warnings"]) == 4


def test_missing_data_is_told_and_does_not_block_a_rollback(project):
    set_up(project, gate="", publish='on_failure = ["sh", "-c", "cat > failure.json"]')
    retrain(project)
    assert "no earlier version" in project.refused("rollback", "nightly.toml")
    assert "no held candidate" in project.refused("promote", "nightly.toml")
    retrain(project, "--force")
    (project.path / "train.csv").unlink()
    assert "train.csv does not exist" in project.refused("retrain", "nightly.toml", "--quiet")
    assert brief(json.loads(project.lines("failure.json")[0])) == ("failed", None, 2)
    assert brief(retrain(project, verb="rollback")) == ("rolled_back", 1, 1)
    assert "Choose from: 1, 2" in project.refused("promote", "nightly.toml", 9)
    assert brief(retrain(project, verb="promote")) == ("released", None, 1), "not the version that was bad"


def test_a_constant_model_is_rejected_without_a_gate_too(project):
    worker = "def train(job):\n    job.save_oof([0.5] * 3, rows=[0, 1, 2])\n    return {'loss': 0.69}"
    set_up(project, gate="")
    project.write("train.py", worker)
    assert "constant" in retrain(project, code=3)["reason"]


@pytest.mark.slow
def test_parameters_from_a_search(project):
    search = '[search]\ntrials = 2\nmaximize = "val_accuracy"\nscale = [-1, 1]\n'
    set_up(project, search)
    model = retrain(project)
    assert manifest(project)["params"] == {"scale": 1}
    unread = '[params]\nother = 3\n[checks]\nskip = ["training"]'
    configure(project, f'params_from = "{model["run"].rpartition("/")[2]}"\n{unread}')
    assert retrain(project, "--dry-run")["params"] == {"scale": [1], "other": [3]}
    assert [retrain(project, "--force")["version"] for _ in range(3)] == [2, 3, 4], "the search is kept"


def test_a_worker_in_a_package_is_published_with_it(project):
    set_up(project)
    project.write("models/__init__.py", "")
    (project.path / "train.py").rename(project.path / "models" / "linear.py")
    edit(project, "nightly.toml", "train.py", "models.linear:train")
    retrain(project)
    edit(project, "models/linear.py", "return load(data)[0]", "return -load(data)[0]")
    model = retrain(project, code=3)
    assert model["score"] < 0.5 < model["live_score"], "each version predicts with its own code"


def test_a_command_is_published_without_its_linked_inputs(project):
    project.write("input.txt", "7")
    command = "command = [\"python\", \"-c\", \"open('model.txt', 'w').write(open('input.txt').read())\"]\n"
    project.write("nightly.toml", command + 'link = ["input.txt"]')
    project.isorun("retrain", "nightly.toml", env={"TEST_MARK": project.mark})
    assert {path.name: path.read_text() for path in project.path.glob("live/model/*")} == {"model.txt": "7"}
    assert "--worker" in project.refused("predict", "live", "input.txt")
    project.write("input.txt", "8")
    assert retrain(project, "--dry-run")["reason"] == "input.txt changed"


def test_the_cron_line_runs(project):
    folder = "it's 100% $ure"
    project.write(f"{folder}/train.py", "def train(job):\n    (job.dir / 'model').touch()")
    project.write(f"{folder}/nightly.toml", 'worker = "train.py"')
    printed = project.isorun("retrain", f"{folder}/nightly.toml", "--print-cron", "--jobs", 1).stdout
    assert printed.startswith("17 4 * * * /") and printed.endswith(" --quiet --jobs 1\n")
    assert printed.count("%") == printed.count("\\%") == 1
    assert sorted(path.name for path in (project.path / folder).iterdir()) == ["nightly.toml", "train.py"]
    line = printed.split(" ", 5)[5].replace("\\%", "%")
    done = subprocess.run(["/bin/sh", "-c", line], env={}, cwd="/", capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert manifest(project, f"{folder}/live")["version"] == 1
