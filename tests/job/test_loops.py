"""A loop that saves files of no known format is scored by when it wrote them, or is asked."""

import math
import sys
from pathlib import Path

import pytest
from harness import jobs_of, outcomes_of

LOOP = """
LOSSES = [0.9, 0.3, 0.5, 0.8]

def train(job):
    how, best = job.params["how"], 0.6 if job.params["how"].endswith("late") else 9
    losses = sorted(LOSSES, reverse=True) if how == "ends_best" else LOSSES
    save = lambda value: (job.dir / "model.txt").write_text(str(value))
    (job.dir / "settings.json").write_text("{}")
    for epoch, loss in enumerate(losses):
        if how == "always" or (how.startswith("before") and loss < best):
            save(loss)
        job.report(epoch, val_loss=loss)
        if how.startswith("after") and loss < best:
            save(loss)
        best = min(best, loss)
    (job.dir / "curve.png").write_text("picture")
    if how in ("unclear", "keep", "returns", "ends_best"):
        save(best)
    if how in ("keep", "wrong_keep"):
        job.keep(1 if how == "keep" else 7)
    if how == "returns":
        return {"val_loss": best}
"""


def test_the_score_is_that_of_the_saved_step(project):
    project.write("w.py", LOOP)
    ways = "before,after,before_late,after_late,always,keep,returns,ends_best"
    for job in jobs_of(project.json("run", "w.py", "-p", f"how={ways}")):
        assert job["metrics"] == {"val_loss": float(Path(job["dir"], "model.txt").read_text())}, job["dir"]


def test_a_job_is_asked_only_if_it_saved_something_unknown_and_the_choice_matters(project):
    project.write("w.py", LOOP)
    nothing, unclear, wrong = jobs_of(
        project.json("run", "w.py", "-p", "how=nothing,unclear,wrong_keep", code=1)
    )
    assert nothing["metrics"] == {"val_loss": 0.8}
    assert "0.3000 at best, and 0.8000 at the end. Call job.keep" in unclear["attempts"][0]["message"]
    assert Path(unclear["attempts"][0]["log"]).with_name("files").joinpath("model.txt").exists()
    assert "job.keep(7) names no reported step" in wrong["attempts"][0]["message"]


NUMBERS = """
import math, numpy as np

def train(job):
    how, losses = job.params["how"], np.zeros(6)
    for epoch, level in enumerate([9, 7, 1, 3, 5, 8]):
        losses[epoch] = loss = math.log(level + 1.5)
        if epoch <= 2 and how != "log":
            (job.dir / "model.txt").write_text(str(loss))
        job.report(epoch, val_loss=loss)
    np.savetxt(job.dir / "curve.csv", losses, header="loss", comments="")
    return {"rmse": {"last": loss, "best": min(losses), "log": loss}[how] ** 0.5}
"""


def test_a_number_worked_out_from_another_step_is_replaced_and_a_log_is_no_model(project):
    project.write("w.py", NUMBERS)
    jobs = jobs_of(project.json("run", "w.py", "-p", "how=last,best,log", "--minimize", "rmse"))
    expected = [math.log(level) ** 0.5 for level in (2.5, 2.5, 9.5)]
    assert [job["metrics"]["rmse"] for job in jobs] == pytest.approx(expected)


HARD_TO_SEE = """
import numpy as np

def train(job):
    how, losses = job.params["how"], [0.9, 0.3, 0.5]
    if how == "read_out_afterwards":
        np.save(job.dir / "w.npy", np.ones(3))
    for epoch, loss in enumerate(sorted(losses, reverse=True) if how == "goes_on" else losses):
        if how != "read_out_afterwards":
            w = np.random.default_rng(epoch).normal(size=8).astype("float32")
            kept = w.astype("float16") if epoch <= 1 else kept
        job.report(epoch, val_loss=loss)
    if how == "goes_on":
        job.report(3, loss=0.1)
    if how != "read_out_afterwards":
        np.save(job.dir / "w.npy", w + 1 if how == "goes_on" else kept)
"""


@pytest.mark.slow
def test_halved_weights_are_found_and_a_model_of_no_reported_step_does_not_pass_in_silence(project):
    project.write("w.py", HARD_TO_SEE)
    run = project.json("run", "w.py", "-p", "how=halved,read_out_afterwards,goes_on", code=1)
    halved, read_out, goes_on = jobs_of(run)
    assert halved["metrics"] == {"val_loss": 0.3}
    assert "cannot tell which model the job saved" in read_out["attempts"][0]["message"]
    assert "training went on to step 3" in goes_on["attempts"][0]["message"]


RESUMING = """
import json, os, pathlib, sys

def loop(folder, checkpoints, report, epochs=5):
    last = checkpoints / "last"
    assert not os.listdir(folder) or os.listdir(checkpoints) == ["last"]
    start, best = json.loads(last.read_text()) if last.exists() else (0, 9)
    for epoch in range(start, epochs):
        if epoch == 2 + int(os.environ["ISORUN_ATTEMPT"]):
            os.kill(os.getpid(), 9)
        if (loss := [0.9, 0.3, 0.5, 0.6, 0.7][epoch]) < best:
            (folder / "best").write_text(str(best := loss))
        report(epoch, val_loss=loss)
        last.write_text(json.dumps([epoch + 1, best]))

def train(job):
    loop(job.dir, job.checkpoint_dir, job.report)

if __name__ == "__main__":
    loop(*map(pathlib.Path, sys.argv[1:3]), lambda epoch, val_loss: print(f"{epoch=} {val_loss=}"))
"""
FOLDERS = ("w.py", "{dir}", "{checkpoint_dir}")


@pytest.mark.parametrize(
    "what",
    [
        ("w.py",),
        ("--", sys.executable, *FOLDERS),
        ("--", "sh", "-c", f"{sys.executable} {' '.join(FOLDERS)}; exit $?"),
    ],
    ids=["worker", "script", "shell"],
)
def test_a_retry_from_a_checkpoint_finds_its_files_and_their_score(project, what):
    project.write("w.py", RESUMING)
    [job] = jobs_of(project.json("run", "--retry-delay", "0", *what))
    assert outcomes_of(job) == ["killed", "killed", "succeeded"]
    assert (job["metrics"], Path(job["dir"], "best").read_text()) == ({"val_loss": 0.3}, "0.3")


STEPS = """
def train(job):
    count, how = job.epochs(8), job.params["how"]
    if job.refit:
        return (job.dir / "epochs").write_text(str(count)) and None
    for epoch in range(5 if how.endswith("stops") else count):
        step = {"zero": epoch, "one_stops": epoch + 1, "half": (epoch + 1) / 2}.get(how, 250 * (epoch + 1))
        job.report(step - 0.25, loss=1.0) if how == "batches" else None
        job.report(step, val_loss=abs(epoch - 2) + 1.0)
"""


def test_a_refit_takes_epochs_from_any_kind_of_step_or_refuses(project):
    project.write("w.py", STEPS)
    project.isorun("run", "w.py", "-p", "how=zero,one_stops,half,batches,batches_stops", "--name", "r")
    for trial in range(4):
        assert Path(jobs_of(project.json("refit", f"r:{trial}"))[0]["dir"], "epochs").read_text() == "3"
    assert "--epochs" in project.refused("refit", "r:4")


def test_a_script_splits_backs_off_saves_rows_and_refits_like_a_worker(project):
    project.write(
        "s.py",
        """
        import sys, isorun
        epochs, batch, steps = map(int, sys.argv[1:])
        if batch > 16:
            raise MemoryError
        job = isorun.current_job()
        rows = range(job.fold, 10, 2)
        for epoch in range(epochs):
            print(f"epoch {epoch} val_loss: {abs(epoch - 2) + 1.0} steps: {steps}")
        print(f"trained={epochs}", file=open("refit.txt", "w")) if job.refit else None
        job.save_oof([0.5] * 5, y=[1] * 5, rows=rows, total=10)
        """,
    )
    words = ("-p", "epochs=6", "-p", "batch_size=32", "--", sys.executable, "s.py")
    words += ("{epochs}", "{batch_size}", "{accumulation_steps}")
    jobs = jobs_of(project.json("run", "--folds", "2", "--jobs", "1", "--name", "r", *words))
    assert [(job["metrics"]["steps"], Path(job["dir"], "oof.npz").exists()) for job in jobs] == [
        (2, True)
    ] * 2
    project.isorun("refit", "r")
    assert project.lines("refit.txt") == ["trained=3"]
    assert __import__("isorun").current_job() is None


def test_scores_that_name_no_step_may_be_folds_and_the_last_one_stands(project):
    project.write(
        "s.py",
        """
        import sys
        for loss in (0.2, 0.6):
            print("val_loss:", loss)
            open(sys.argv[1] + "/folds.txt", "a").write(str(loss))
        print("mean val_loss: 0.4")
        open(sys.argv[1] + "/model.txt", "w").write("model")
        """,
    )
    assert jobs_of(project.json("run", "--", sys.executable, "s.py", "{dir}"))[0]["metrics"] == {
        "val_loss": 0.4
    }


LATER_REPORTS = """
import numpy as np

def train(job):
    how = job.params["how"]
    for epoch, loss in enumerate([0.9, 0.5, 0.3]):
        w = np.random.default_rng(epoch).normal(size=8)
        for batch in range(5 if how == "counts_batches" else 0):
            job.report(100 + 5 * epoch + batch, loss=loss)
        job.report(epoch, val_loss=loss)
    if how != "counts_batches":
        job.report(3, loss=0.1)
    if how == "keeps":
        job.keep(2)
    if how == "same_weights":
        np.save(job.dir / "w.npy", w)
    elif how != "saves_nothing":
        (job.dir / "model.bin").write_bytes(bytes(8))
"""


@pytest.mark.slow
def test_a_higher_step_after_the_last_score_is_no_fault_unless_other_weights_were_saved(project):
    project.write("w.py", LATER_REPORTS)
    run = project.json("run", "w.py", "-p", "how=counts_batches,keeps,same_weights,saves_nothing")
    assert [job["metrics"]["val_loss"] for job in jobs_of(run)] == [0.3] * 4


def test_a_fit_fails_if_its_saved_step_was_never_validated(project):
    project.write(
        "w.py",
        """
        def train(job):
            name, ends = job.params["name"], job.params["ends"]
            with job.fit() as fit:
                fit.report(0, {name: 0.5}, epochs=1)
                fit.report(1, {name: 0.4} if ends == "measured" else {}, epochs=2)
        """,
    )
    run = project.json("run", "w.py", "-p", "name=val_loss,loss", "-p", "ends=measured,not", code=1)
    measured, unmeasured, *trained = jobs_of(run)
    assert "val_loss was last measured before step 1" in unmeasured["attempts"][0]["message"]
    assert [job["metrics"] for job in (measured, *trained)] == [
        {"val_loss": 0.4},
        {"loss": 0.4},
        {"loss": 0.5},
    ]


GOES_ON = """
import numpy as np

def train(job):
    how, draw = job.params["how"], np.random.default_rng(0).normal
    for epoch in range(12):
        w = draw(size=8)
        if how == "keeps_the_best":
            job.report(epoch, loss=1 / (epoch + 1))
            if epoch % 5 == 4:
                job.report(epoch, val_loss=0.1 * epoch)
                epoch > 4 or np.save(job.dir / "w.npy", w)
        elif how != "scores_seldom" or epoch % 5 == 0:
            job.report(epoch, loss=1 / (epoch + 1), val_loss=1 / (epoch + 1))
    if how == "fits_again":
        w = draw(size=8)
    if how == "rescales":
        np.save(job.dir / "w.npy", w * 3)
    elif how != "keeps_the_best":
        np.save(job.dir / "w.npy", w)
"""


ONE_LAYER = """
import torch

def train(job):
    x, how = torch.randn(30, 20), job.params["how"]
    model = torch.nn.Sequential(*(torch.nn.Linear(20, 20) for _ in range(3)))

    def step(part):
        optimizer = torch.optim.SGD(part.parameters(), 0.1)
        model(x).square().mean().backward()
        optimizer.step()

    for epoch in range(3):
        step(model)
        job.report(epoch, val_loss=1 / (epoch + 1))
    if how == "head":
        step(model[2])
    torch.save((model.half() if how == "half" else model).state_dict(), job.dir / "model.pt")
"""


@pytest.mark.slow
def test_one_layer_that_changed_after_the_last_score_fails_the_job(project):
    project.write("w.py", ONE_LAYER)
    head, *others = jobs_of(project.json("run", "w.py", "-p", "how=head,half,plain", code=1))
    assert "the weights changed after that" in head["attempts"][0]["message"]
    assert [job["metrics"]["val_loss"] for job in others] == [1 / 3] * 2


def test_weights_that_changed_after_the_last_score_fail_the_job(project):
    project.write("w.py", GOES_ON)
    run = project.json("run", "w.py", "-p", "how=scores_seldom,fits_again,rescales,keeps_the_best", code=1)
    *failed, rescaled, best = jobs_of(run)
    assert all("the weights changed after that" in job["attempts"][0]["message"] for job in failed)
    assert rescaled["metrics"]["val_loss"] == 1 / 12
    assert best["metrics"] == {"val_loss": 0.4, "loss": 0.2}
