"""Slips that could publish a bad model, lose a good one or block a rollback."""

import pytest
from harness import wait_for
from nightly import WORKER, brief, configure, manifest, retrain, rows, set_up


def test_a_model_saved_outside_its_folder_does_not_win_by_a_tie(project):
    set_up(project)
    project.write("train.py", WORKER.replace("job.dir / ", "").replace("model_dir / ", ""))
    assert "weights.npy" in project.isorun("retrain", "nightly.toml", "--quiet", code=3).stderr
    project.write("train.csv", rows(300, 3, shuffled=True))
    model = retrain(project, code=3)
    assert brief(model) == ("rejected", None, None) and "job.dir" in model["reason"]


def test_an_empty_version_does_not_replace_a_model_without_a_gate(project):
    set_up(project, gate="")
    retrain(project)
    project.write("train.py", "def train(job): pass")
    assert brief(retrain(project, code=3)) == ("rejected", 2, 1)


def test_what_finish_returns_is_checked(project):
    set_up(project)
    project.write("train.py", WORKER + "\n    def finish(scores, model_dir):\n        return scores * np.nan")
    assert "final predictions are not finite" in retrain(project, code=3)["reason"]


def test_a_rollback_after_a_lost_history_reuses_no_number(project):
    set_up(project, gate="")
    retrain(project)
    second = retrain(project, "--force")
    (project.path / "live.versions/history.json").unlink()
    retrain(project, "--to", 1, verb="rollback")
    assert brief(retrain(project, code=3)) == ("held", 3, 1)
    assert manifest(project, "live.versions/v2")["time"] == second["time"]


def test_an_unchanged_model_is_free_while_another_trains(project):
    set_up(project, gate="")
    retrain(project)
    retrain(project, "--force")
    configure(project, gate="", publish='path = "other"', name="slow")
    project.write("pause-None", "")
    process = project.spawn("retrain", "nightly.toml", "slow.toml")
    wait_for((project.path / "paused").exists)
    assert brief(retrain(project, verb="rollback")) == ("rolled_back", 1, 1)
    (project.path / "pause-None").unlink()
    assert process.wait() == 0


@pytest.mark.parametrize("kind", ["int", "float"])
def test_class_numbers_are_voted_on_if_the_gate_scores_classes(project, kind):
    worker = f"""
        import numpy as np

        def train(job):
            np.save(job.dir / "labels.npy", np.array([0, 2, 2 * (job.fold > 0)], dtype={kind}))

        def predict(model_dir, data):
            return np.load(model_dir / "labels.npy")

        def evaluate(predictions, data):
            return dict(accuracy=1)
    """
    set_up(project, "folds = 3")
    project.write("train.py", worker)
    project.write("three.txt", "")
    assert project.isorun("retrain", "nightly.toml", "--quiet").stderr == ""
    assert list(map(float, project.isorun("predict", "live", "three.txt").stdout.split()[1:])) == [0, 2, 2]
    [model] = retrain(project, verb="models")["history"]
    project.write("train.py", worker + "    # edited")
    done = project.isorun("predict", model["run"].rpartition("/")[2], "three.txt", code=1)
    assert "WHOLE_NUMBERS" in done.stderr
