"""The checks on data: broken exports fail with both figures, and ordinary change passes."""

import importlib
import json
import sys

import numpy as np
import pandas as pd
import pytest
from harness import ROOT

from isorun.retraining.checks.run import check
from isorun.retraining.checks.settings import Checks

sys.path.append(str(ROOT / "scripts/benchmarks"))
simulation = importlib.import_module("nightly_simulation")


def failures(tmp_path, before, after, **settings):
    path, profile = tmp_path / "data.csv", None
    for frame in (before, after):
        frame.to_csv(path, index=False)
        profile, found, _ = check(
            str(path), json.loads(json.dumps(profile, allow_nan=False)), Checks(**settings), {}
        )
    return found


def people(count, seed=0):
    """A table with no time column."""
    draw = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "email": [f"person{seed}-{number}@example.org" for number in range(count)],
            "weight": draw.normal(75, 12, count).round(1),
            "plan": draw.choice(["basic", "plus", "pro"], count),
            "churn": draw.choice(["yes", "no"], count, p=[0.3, 0.7]),
        }
    )


@pytest.mark.parametrize("kind", simulation.FAULTS)
def test_each_kind_of_broken_export_fails(tmp_path, kind):
    frame = simulation.shop(np.random.default_rng(5), 200, 2)
    damage, sizes = simulation.FAULTS[kind]
    assert failures(tmp_path, frame[:-2], damage(frame, sizes[0]))


@pytest.mark.slow
def test_two_months_of_four_shops(tmp_path):
    found = simulation.year(4, 60, 7, tmp_path / "export.csv")
    assert found["decisions"].total() > 200 and found["faults"].total() >= 4
    # One shop launches a product, which the served model really does not know.
    degraded = [alarm for alarm in found["false_alarms"] if alarm.startswith("degraded")]
    assert found["missed"] == found["harmful"] == [] and len(degraded) <= 2
    assert len(found["false_alarms"]) - len(degraded) <= 2
    assert found["decisions"]["promoted"] > 20 < found["decisions"]["kept"]


@pytest.mark.parametrize(
    ("damage", "name", "words"),
    [
        (lambda f: f.assign(weight=f.weight * 2.2), "scale", ["'weight'", "163.8", "against 74.45"]),
        (lambda f: f.assign(weight=None), "missing", ["'weight'", "100%", "against 0%"]),
        (lambda f: f.assign(weight=f.plan), "columns", ["'weight'", "text", "was number"]),
        (lambda f: f[:300], "rows", ["300 rows", "against 600"]),
        (lambda f: f.assign(plan=f.plan.replace("pro", "basic")), "categories", ["'plan'", "against 3"]),
        (
            lambda f: f.assign(
                plan=f.plan.mask(f.churn == "yes", "pro").mask(
                    f.churn == "no", f.plan.replace("pro", "basic")
                )
            ),
            "leak",
            ["'churn'", "1.000"],
        ),
        (lambda f: pd.concat([f, f[-30:]]), "duplicates", ["30 rows", "against 0"]),
        (lambda f: pd.concat([f, people(25, 1).assign(weight=75_000)]), "scale", ["75,000", "601 to 625"]),
        (lambda f: pd.concat([people(25, 1).assign(weight=None), f[:-25]]), "missing", ["1 to 25", "100%"]),
        (lambda f: pd.concat([f, people(40, 1).assign(churn="maybe")]), "categories", ["'maybe'"]),
    ],
)
def test_a_failure_names_the_column_and_both_figures(tmp_path, damage, name, words):
    found = failures(tmp_path, people(600), damage(people(600)), target="churn")
    assert any(each.name == name and all(word in each.message for word in words) for each in found), found


@pytest.mark.parametrize(
    "change",
    [
        lambda f: pd.concat([f, people(900, 1)]),
        lambda f: people(600, 2),
        lambda f: f.sample(frac=1, random_state=0)[f.columns[::-1]],
        lambda f: f.assign(weight=f.weight * 1.05),
        lambda f: pd.concat([f[20:], people(19, 1), people(1, 2).assign(plan="team")]),
    ],
)
def test_ordinary_change_passes(tmp_path, change):
    assert failures(tmp_path, people(600), change(people(600)), target="churn") == []


def test_a_check_can_be_widened_or_left_out(tmp_path):
    before, after = people(300), people(300).assign(weight=lambda f: f.weight * 2.2)
    for settings in (
        {"max_scale": 3, "max_range": 5},
        {"skip": ("scale",)},
        {"ignore": ("Weight",)},
        {"enabled": False},
    ):
        assert failures(tmp_path, before, after, **settings) == []


def test_a_bad_day_is_found_behind_later_good_ones(tmp_path):
    frame = simulation.shop(np.random.default_rng(1), 400, 1)
    after = frame.assign(sales=frame.sales.mask(frame.index == 390, frame.sales * 100))
    [found] = failures(tmp_path, frame[:380], after)
    assert found.column == "sales" and f"on {frame.date[390]:%Y-%m-%d}" in found.message


def test_a_day_may_repeat_rows_as_often_as_an_earlier_one(tmp_path):
    frame = simulation.shop(np.random.default_rng(1), 100, 5)
    grouped = pd.concat([frame, frame[30:35]]).sort_values("date")
    for earlier, names in ((frame, ["duplicates"]), (grouped, [])):
        found = failures(tmp_path, earlier[:-5], pd.concat([earlier, frame[-5:]]))
        assert [each.name for each in found] == names


def test_the_profile_holds_no_rows(tmp_path):
    people(3000).to_csv(path := tmp_path / "data.csv", index=False)
    text = json.dumps(check(str(path), None, Checks(), {}).profile)
    assert "example.org" not in text and len(text) < 16_000


def test_a_folder(tmp_path):
    def fill(name, count, size=500):
        (tmp_path / name).mkdir(exist_ok=True)
        for number in range(count):
            (tmp_path / name / f"{number}.png").write_bytes(b"x" * (size and size + number))

    def messages():
        return [each.message for each in check(str(tmp_path), before, Checks(), {}, True).failures]

    fill("cats", 60), fill("dogs", 60)
    before = check(str(tmp_path), None, Checks(), {}, True).profile
    fill("cats", 70), fill("dogs", 66)
    assert messages() == []
    fill("dogs", 66, 0)
    assert "'file size' is 0" in messages()[0]
    for path in (tmp_path / "dogs").iterdir():
        path.unlink()
    assert "there are 70 files, against 120 before" in messages()


def test_a_file_that_breaks_off_in_a_row(tmp_path):
    def messages(text):
        path.write_text(text)
        return [each.message for each in check(str(path), before, Checks(), {}).failures]

    people(600).to_csv(path := tmp_path / "data.csv", index=False)
    before, whole = check(str(path), None, Checks(), {}).profile, path.read_text()
    assert messages(whole.rstrip()) == []
    assert messages(whole + "someone@exa") == [
        "the file breaks off in row 601, and had 600 whole rows before"
    ]
    assert "breaks off in row 580" in messages("\n".join(whole.splitlines()[:581])[:-1])[0]


def test_a_partition_that_breaks_off_in_a_row(tmp_path):
    for name in "abc":
        people(200).to_csv(tmp_path / f"{name}.csv", index=False)
    before, whole = check(str(tmp_path), None, Checks(), {}).profile, (tmp_path / "b.csv").read_text()
    for text, expected in (
        (whole.rstrip(), []),
        (whole + "someone@exa", ["the partition 'b.csv' breaks off in a row"]),
    ):
        (tmp_path / "b.csv").write_text(text)
        assert [each.message for each in check(str(tmp_path), before, Checks(), {}).failures] == expected


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"])
def test_an_unreadable_date_leaves_the_other_dates_checked(tmp_path, form):
    frame = simulation.shop(np.random.default_rng(1), 400, 1)
    frame["date"] = frame.date.dt.strftime(form).mask(frame.index == 7, "unknown day")
    assert failures(tmp_path, frame[:390], frame[:391]) == []
    assert [each.name for each in failures(tmp_path, frame, frame[:-5])] == ["freshness"]
