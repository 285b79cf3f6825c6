"""`--fold`, and more `--repeats`, add to a run without training anything twice."""

from harness import jobs_of

import isorun

WORKER = """
    def train(job):
        with open("trained.log", "a") as log:
            print(job.params["x"], job.repeat, job.fold, file=log)
        return {"val_loss": job.params["x"] + job.seed}
"""


def test_folds_and_repeats_are_added_to_one_run(project):
    project.write("train.py", WORKER)
    command = ["run", "train.py", "-p", "x=1,2", "--folds", 3]
    first = project.json(*command, "--fold", 0)
    assert (first["status"], first["best"]) == ("partial", None)
    assert sorted(project.lines("trained.log")) == ["1 0 0", "2 0 0"]
    assert "no fold 3" in project.refused(*command, "--fold", 3)
    whole = project.json(*command)
    assert (whole["name"], whole["status"], whole["best"]) == (first["name"], "complete", 0)

    more = project.json("resume", first["name"], "--repeats", 2)
    assert sorted(project.lines("trained.log")) == [
        f"{x} {r} {k}" for x in (1, 2) for r in (0, 1) for k in range(3)
    ]
    fresh = project.json(*command, "--repeats", 2, "--name", "fresh")
    assert [job["metrics"] for job in jobs_of(more)] == [job["metrics"] for job in jobs_of(fresh)]
    assert "repeats" in project.refused("resume", first["name"], "--repeats", 1)


def test_a_run_of_one_job_a_trial_gains_repeats(project):
    project.write(
        "train.py",
        """
        def train(job):
            with open("trained.log", "a") as log:
                print(job.repeat, file=log)
            print("repeat", job.repeat)
            (job.dir / "model.txt").write_text(str(job.repeat))
            job.report(0, val_loss=job.seed)

        def predict(model_dir, data):
            return [int((model_dir / "model.txt").read_text()) + 0.5]
        """,
    )
    project.json("run", "train.py", "--name", "one")
    more = project.json("resume", "one", "--repeats", 2)
    assert project.lines("trained.log") == ["0", "1"]
    fresh = project.json("run", "train.py", "--repeats", 2, "--name", "fresh")
    for key in ("fold", "repeat", "metrics"):
        assert [job[key] for job in jobs_of(more)] == [job[key] for job in jobs_of(fresh)]
    store = project.path / "isorun-runs"
    assert (store / "one/trial-0/job").resolve() == (store / "one/trial-0/fold-0").resolve()
    assert "repeat 0" in project.isorun("logs", "one", "--fold", 0).stdout
    assert isorun.load("one", store=store).curves()["fold"].tolist() == [0, 1]
    assert project.isorun("predict", "one", project.write("new.csv", "x\n1\n")).stdout.split()[1] == "1.0"
