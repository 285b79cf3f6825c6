"""Models of the built-in workers that isorun 0.1.0 stored or published still open and predict the same."""

import pytest
from harness import jobs_of, outcomes_of, strict_json
from nightly import brief, retrain
from released import (
    assert_contains,
    assert_predicts_as_recorded,
    assert_same_table,
    assert_shown_as_recorded,
    unpack,
)


def test_a_tabular_run(project):
    unpack(project, "tabular")
    assert_shown_as_recorded(project, "finished")
    assert_shown_as_recorded(project, "unfinished")
    project.isorun("show", "finished", "--oof", "made.csv")
    assert_same_table(project, "made.csv", "oof.csv")
    assert_predicts_as_recorded(project, "finished", "new.csv")


@pytest.mark.slow
def test_an_unfinished_tabular_run(project):
    unpack(project, "tabular")
    [first, _] = jobs_of(strict_json((project.path / "unfinished.json").read_text()))
    done = project.isorun("resume", "unfinished", code=None)
    if done.returncode:
        # The worker's code is no longer what trained the first fold.
        assert done.returncode == 2 and "--allow-changes" in done.stderr
        project.isorun("resume", "unfinished", "--allow-changes")
    jobs = jobs_of(project.json("show", "unfinished"))
    assert list(map(outcomes_of, jobs)) == [["succeeded"], ["interrupted", "succeeded"]]
    assert jobs[0]["metrics"] == first["metrics"]
    # The fold that was trained before and the one that was trained now cover the rows once.
    project.isorun("show", "unfinished", "--oof", "made.csv")
    assert [line.split(",")[:3] for line in project.lines("made.csv")] == [
        line.split(",")[:3] for line in project.lines("oof.csv")
    ]


def test_an_image_run(project):
    unpack(project, "image")
    assert_shown_as_recorded(project, "finished")
    assert_predicts_as_recorded(project, "finished", "swatches")


@pytest.fixture
def published(project):
    unpack(project, "published")
    (project.path / "live").symlink_to("live.versions/v1")
    return strict_json((project.path / "models.json").read_text())["models"][0]


def test_a_published_model(project, published):
    assert_contains(retrain(project, verb="models"), published)
    assert_predicts_as_recorded(project, "live", "holdout.csv")


@pytest.mark.slow
def test_a_published_model_is_scored_against_a_new_candidate(project, published):
    model = retrain(project, "--force")
    assert brief(model) == ("kept", 3, 1)
    assert model["live_score"] == pytest.approx(published["history"][0]["score"], abs=1e-5)
