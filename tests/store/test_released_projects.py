"""What commit b08385e stored still opens, resumes and predicts the same."""

import pytest
from harness import jobs_of, outcomes_of, strict_json
from released import assert_contains, assert_same_table, assert_shown_as_recorded, unpack

RELEASE = "0.1-b08385e"


def slow(name):
    return pytest.param(name, marks=pytest.mark.slow)


def assert_predicts(project, model, rows, recorded):
    project.isorun("predict", model, rows, "-o", "made.csv")
    assert_same_table(project, "made.csv", f"{recorded}.csv")
    (project.path / "made.csv").unlink()


def test_a_network_trees_their_ensemble_and_a_refit_open(project):
    unpack(project, "models", RELEASE)
    for name in ("network", "trees", "blend", "refit"):
        assert_shown_as_recorded(project, name)


@pytest.mark.parametrize("name", ["trees", *map(slow, ("network", "blend", "refit", "served"))])
def test_tabular_models_predict(project, name):
    unpack(project, "models", RELEASE)
    assert_predicts(project, name, "new.csv", name)


@pytest.mark.parametrize("name", ["mix", "final", "served"])
def test_an_ensemble_its_refit_and_its_published_folder_predict(project, name):
    unpack(project, "curves", RELEASE)
    if name != "served":
        assert_shown_as_recorded(project, name)
    assert_predicts(project, name, "new.txt", name)


def test_a_gp_search_with_its_space_in_code_carries_on(project):
    unpack(project, "curves", RELEASE)
    assert_shown_as_recorded(project, "half")
    assert_predicts(project, "half", "new.txt", "half")
    after = project.json("resume", "half")
    attempts = [["succeeded"]] * 11 + [["interrupted", "succeeded"]] + [["succeeded"]] * 4
    assert after["sampler"] == "gp" and list(map(outcomes_of, jobs_of(after))) == attempts
    recorded = strict_json((project.path / "resumed.json").read_text())["trials"]
    # The last two are new proposals, which a better sampler may change.
    for trial, expected in zip(after["trials"][:6], recorded[:6], strict=True):
        assert trial["params"] == expected["params"]
        assert trial["metrics"]["val_rmse"] == pytest.approx(expected["metrics"]["val_rmse"])
    assert len({tuple(trial["params"].values()) for trial in after["trials"]}) == 8


def test_a_fleet_keeps_its_history_and_carries_on(project):
    unpack(project, "fleet", RELEASE)
    for member, version in (("north", 1), ("south", 2)):
        (project.path / "live" / member).symlink_to(f"{member}.versions/v{version}")
        assert_predicts(project, f"live/{member}", "new.csv", member)
    recorded = strict_json((project.path / "models.json").read_text())["models"]
    for model, expected in zip(project.json("models", "nightly.toml")["models"], recorded, strict=True):
        # Alarms depend on today's date.
        assert_contains(model, {key: value for key, value in expected.items() if key != "alarms"})

    assert {run["nightly"] for run in project.json("list")["runs"]} == {True}

    def night(code):
        models = project.json("retrain", "nightly.toml", code=code)["models"]
        return [(model["decision"], model["version"], model["live"]) for model in models]

    assert night(0) == [("unchanged", None, 1), ("unchanged", None, 2)]
    project.write("sales.csv", "\n".join([*project.lines("sales.csv"), *project.lines("next.csv"), ""]))
    # The rollback of the second member still holds its new versions.
    assert night(3) == [("promoted", 5, 5), ("held", 5, 2)]
