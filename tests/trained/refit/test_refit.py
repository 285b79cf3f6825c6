"""`--repeats` and `isorun refit`."""

import json
import signal
import sys

import pytest
from harness import jobs_of, wait_for

import isorun

WORKER = """
    import json, os, time
    import numpy as np

    def train(job):
        fit, val = job.split(30)
        epochs = job.epochs(12)
        facts = dict(fit=fit.tolist(), val=val.tolist(), epochs=epochs, refit=job.refit)
        facts |= dict(fold=job.fold, repeat=job.repeat, seed=job.seed)
        (job.dir / "facts.json").write_text(json.dumps(facts))
        while job.repeat == 1 and os.path.exists("hold"):
            open("held", "w").close()
            time.sleep(0.05)
        leak = 1000 * set(val).issubset(fit)
        for epoch in range(epochs):
            job.report(epoch, loss=1 / (epoch + 1), val_loss=abs(epoch - 3 - 2 * job.fold) - leak)
        job.save_oof(val + job.params["x"], y=1.0 * val)
        return {"val_loss": job.params["x"] + job.fold - leak, "loss": 0.5}

    def predict(model_dir, data):
        return [float(json.loads((model_dir / "facts.json").read_text())["repeat"])] * 2
"""


def facts_of(document):
    return [json.load(open(f"{job['dir']}/facts.json")) for job in jobs_of(document)]


def test_repeats_have_other_splits_and_seeds_and_trials_share_them(project):
    project.write("train.py", WORKER)
    document = project.json("run", "train.py", "-p", "x=1,2", "--folds", 2, "--repeats", 2, "--name", "r")
    facts = facts_of(document)
    assert facts[:4] == facts[4:]
    assert [(each["repeat"], each["fold"]) for each in facts[:4]] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [(job["repeat"], job["fold"]) for job in jobs_of(document)[:4]] == [(0, 0), (0, 1), (1, 2), (1, 3)]
    assert len({each["seed"] for each in facts}) == len({str(each["val"]) for each in facts}) == 4
    result = isorun.load("r", store=project.path / "isorun-runs")
    assert result.oof()[["row", "repeat"]].values.tolist() == [[row, n] for row in range(30) for n in (0, 1)]
    assert isorun.ensemble(result).ensemble["score"] == 1
    assert "repeats 2" in project.refused("run", "train.py", "-p", "x=1,2", "--repeats", 1, "--name", "r")
    assert "{repeat} or {seed}" in project.refused("run", "--repeats", 2, "--", "true")


def test_a_refit_trains_on_all_rows_and_shows_only_the_estimate(project):
    project.write("train.py", WORKER)
    search = (
        "search",
        "train.py",
        "-p",
        "x=2,1",
        "--folds",
        3,
        "--pruner",
        "none",
        "--keep",
        1,
        "--name",
        "tune",
    )
    done = project.isorun(*search)
    assert "isorun ensemble tune" in done.stdout and "isorun refit tune" in done.stdout
    assert "--keep 1 deletes models that" in done.stderr

    project.write("hold", "")
    process = project.spawn("refit", "tune", "--seeds", 3, "--jobs", 1)
    wait_for((project.path / "held").exists)
    process.send_signal(signal.SIGKILL)
    process.wait()
    (project.path / "hold").unlink()
    document = project.json("refit", "tune", "--seeds", 3)
    facts = facts_of(document)
    assert [len(job["attempts"]) for job in jobs_of(document)] == [1, 2, 1]
    assert all(each["fit"] == list(range(30)) and each["val"] and each["refit"] for each in facts)
    assert [each["epochs"] for each in facts] == [6] * 3 and len({each["seed"] for each in facts}) == 3
    [trial] = document["trials"]
    assert (trial["params"], trial["metrics"]) == ({"x": 1}, {"val_loss": {"mean": 2, "std": 1, "n": 3}})
    assert "Estimate from cross-validation: val_loss 2 ± 1" in project.isorun("show", "tune-refit").stdout
    ledger = b"".join(path.read_bytes() for path in project.path.glob("isorun-runs/tune-refit/ledger*"))
    assert b": -99" not in ledger and b": -1000" not in ledger
    assert project.isorun("predict", "tune-refit", "train.py").stdout == "prediction\n1.0\n1.0\n"
    assert "all rows" in project.refused("show", "tune-refit", "--oof", "oof.csv")
    assert "another experiment" in project.refused("refit", "tune", "--name", "tune")

    project.write("train.py", "def train(job): job.params['x']")
    assert facts_of(project.json("refit", "tune", "--name", "edited"))[0]["refit"]  # By the stored code.
    project.write("train.py", "def train(job): return {'val_loss': job.fold}")
    project.isorun("run", "train.py", "--folds", 2, "--name", "own-split")
    document = project.json("refit", "own-split", code=1)
    assert "neither called job.split" in jobs_of(document)[0]["attempts"][0]["message"]


@pytest.mark.slow
def test_a_command_is_refitted_only_if_it_can_be_told(project):
    script = "import sys; open('calls', 'a').write(' '.join(sys.argv[1:]) + '\\n'); print('val_loss: 1')"
    project.isorun("run", "--folds", 2, "--name", "a", "--", sys.executable, "-c", script, "{fold}")
    assert "{refit}" in project.refused("refit", "a")
    project.isorun(
        "run", "--folds", 2, "--name", "b", "--", sys.executable, "-c", script, "{fold}", "{refit}"
    )
    project.isorun("refit", "b")
    assert sorted(project.lines("calls")[2:]) == ["0 false", "0 true", "1 false"]


@pytest.mark.slow
def test_an_unchanged_keras_worker_stops_at_each_fits_best_epoch(project):
    worker = """
        import json
        import keras
        import numpy as np

        def train(job):
            x = np.random.default_rng(0).normal(size=(40, 2))
            fit, val = job.split(len(x))
            model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
            model.compile("sgd", "mse")
            lengths = []
            for best in (2, 4):
                # On rows that it trained on, the score misleads: here it is best at once.
                target = 0 if len(fit) == len(x) else best
                score = keras.callbacks.LambdaCallback(
                    on_epoch_end=lambda epoch, logs: logs.update(val_loss=abs(epoch - target))
                )
                stop = keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True)
                history = model.fit(x[fit], x[fit, 0], epochs=20, callbacks=[score, stop], verbose=0)
                lengths.append(len(history.epoch))
            (job.dir / "facts.json").write_text(json.dumps(lengths))
            return history
    """
    project.write("train.py", worker)
    assert facts_of(project.json("run", "train.py", "--folds", 2, "--name", "r")) == [[4, 6], [4, 6]]
    assert facts_of(project.json("refit", "r")) == [[3, 5]]
    too_long = project.isorun("refit", "r", "--epochs", 21, "--name", "long", code=1)
    assert "Give --epochs 20" in " ".join(too_long.stdout.split())
