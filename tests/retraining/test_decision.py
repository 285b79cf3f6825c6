"""The decision as a table. Each stop has its nearest innocent case beside it."""

import pytest

from isorun.core.objectives import Objective
from isorun.retraining import served, validation
from isorun.retraining.decision import Evidence, Validation, decide
from isorun.retraining.gate.rules import Labels, Noise, Score
from isorun.retraining.gate.settings import Gate
from isorun.retraining.gate.trend import Reading
from isorun.retraining.history import Entry, History

ROLLING = Gate(None, "m", False, time="date", last="14d")
FIXED = Gate("holdout.csv", "m", False)
USUAL = [Reading(loss, 6.0, 0.15, 280) for loss in (0.8, 0.82, 0.78)]
BLOCKS = Noise([0.002, -0.002] * 10)


def score(value, chance=6.0):
    return Score({"m": value}, chance=(chance, 0.15), rows=280)


GOOD = Evidence(
    ROLLING,
    score(0.79),
    score(0.8),
    1,
    BLOCKS,
    data_rows=2000,
    labels=Labels(280),
    earlier=USUAL,
    only_data_changed=True,
)
SHOCK = {"candidate": score(2.4, 7.5), "live": score(2.5, 7.5)}
CHANCE = {"candidate": score(4.6, 4.6), "live": score(6.0)}
UNREADABLE = {"live": Score({}, "KeyError"), "accepted_change": True}
UNGATED = {"gate": None, "candidate": Score({}), "live": None}
LUCKIEST = {
    "gate": FIXED,
    "holdout_changed": False,
    "times_kept": 30,
    "noise": BLOCKS._replace(earlier=[(0.82, 0.8)] * 30),
}
MOVED = {"moved_labels": "y has changed", "candidate": score(1.0), "live": score(1.2)}
STREAK = {"candidate": score(0.82), "times_kept": 30, "noise": LUCKIEST["noise"]}
CLOSE = {"noise": Noise([0.0001, -0.0001] * 10)}

TABLE = {
    "a good night": ({}, "promoted", None),
    "a loss within the noise": ({"candidate": score(0.82)}, "kept", None),
    "a clear loss": ({"candidate": score(1.2)}, "rejected", None),
    "a loss to a model that saw the holdout": (
        {"candidate": score(1.2), "live_saw_holdout": True},
        "held",
        None,
    ),
    "no file": ({"has_files": False, "live": None}, "rejected", None),
    "a doubt": ({"doubts": ["a leak"]}, "held", "training"),
    "a doubt about a first model": ({"doubts": ["a leak"], "live": None, "earlier": []}, "held", "training"),
    "a rollback": ({"on_hold": True}, "held", None),
    "too good": ({"candidate": score(0.1)}, "held", "score"),
    "as good, after an edit": ({"candidate": score(0.1), "only_data_changed": False}, "promoted", None),
    "three rows": ({"labels": Labels(3), "earlier": []}, "held", "holdout"),
    "a week of rows": ({"labels": Labels(7), "earlier": []}, "promoted", None),
    "a fifth of the usual rows": ({"labels": Labels(56)}, "held", "holdout"),
    "half of the usual rows": ({"labels": Labels(140)}, "promoted", None),
    "a class that is always too rare": ({"labels": Labels(280, 2, 0.005)}, "held", "holdout"),
    "a quiet spell of a rare class": ({"labels": Labels(280, 3, 0.03)}, "kept", None),
    "a class that has gone": ({"labels": Labels(280, 0, 0.1)}, "held", "holdout"),
    "enough of a rare class": ({"labels": Labels(280, 8, 0.03)}, "promoted", None),
    "a harder fortnight": ({"candidate": score(1.3), "live": score(1.35)}, "promoted", None),
    "a shock": (SHOCK, "held", "labels"),
    "the night after it": (SHOCK | {"last_suspect": 2.38}, "kept", None),
    "a fault that fills the holdout": (SHOCK | {"last_suspect": 2.38, "is_degraded": True}, "held", "labels"),
    "a fault that grows": (SHOCK | {"last_suspect": 1.7}, "held", "labels"),
    "a fixed holdout that stays bad": (
        SHOCK | {"last_suspect": 2.4, "holdout_changed": False},
        "held",
        "labels",
    ),
    "labels that stay shuffled": (CHANCE | {"last_suspect": 4.6}, "held", "labels"),
    "a candidate that has learnt a swap": ({"live": score(3)}, "held", "labels"),
    "one that has learnt a real change": ({"live": score(3), "last_suspect": 2.9}, "promoted", None),
    "columns that no longer move together": ({"lost_link": "x no longer follows y"}, "held", "labels"),
    "labels shifted by a row, which the candidate has learnt": (MOVED, "held", "labels"),
    "the same scores on labels that have stayed": (MOVED | {"moved_labels": None}, "promoted", None),
    "moved labels, and no gate": (MOVED | UNGATED, "held", "labels"),
    "moved labels, and a lucky win on old rows": (MOVED | LUCKIEST | {"times_kept": 0}, "held", "labels"),
    "an accepted rename": (UNREADABLE, "promoted", None),
    "an accepted bad join": (UNREADABLE | {"candidate": score(4.6, 4.6)}, "held", "labels"),
    "an accepted new unit": (UNREADABLE | {"candidate": score(800, 6000)}, "promoted", None),
    "a sound refit": ({"refit": score(0.8), "refit_contributions": BLOCKS.contributions}, "promoted", None),
    "a worse refit": ({"refit": score(1.2), "refit_contributions": BLOCKS.contributions}, "rejected", None),
    "a sure but slight loss": (CLOSE | {"candidate": score(0.87)}, "kept", None),
    "a sure loss of more than a tenth": (CLOSE | {"candidate": score(0.89)}, "rejected", None),
    "a model that keeps winning narrowly on new rows": (STREAK, "kept", None),
    "the same, with max_kept": (STREAK | {"gate": ROLLING._replace(max_kept=30)}, "held", None),
    "candidates that stay well behind": (STREAK | {"noise": Noise((), [(0.9, 0.8)] * 30)}, "held", None),
    "a thin holdout during a streak": (STREAK | {"labels": Labels(280, 3, 0.03)}, "kept", None),
    "and for a month": (STREAK | {"labels": Labels(280, 3, 0.03), "times_undecided": 30}, "held", None),
    "a record on a fixed holdout": (LUCKIEST | {"candidate": score(0.81)}, "promoted", None),
    "candidates that worsen on it": (LUCKIEST | {"candidate": score(0.83)}, "kept", None),
    "and go on so": (LUCKIEST | {"candidate": score(0.83), "times_kept": 60}, "held", None),
    "no gate, and worse": (UNGATED | {"validations": [Validation("v", False, 21.8, 0.28)]}, "held", "score"),
    "no gate, and noise": (UNGATED | {"validations": [Validation("v", False, 0.4, 0.28)]}, "promoted", None),
    "no gate, in percent": (UNGATED | {"validations": [Validation("v", True, 70, 95)]}, "held", "score"),
    "no gate, a few rows": (UNGATED | {"validations": [Validation("v", True, 0.97, 1)]}, "promoted", None),
}


@pytest.mark.parametrize("case", TABLE)
def test_the_decision(case):
    changes, decision, check = TABLE[case]
    verdict = decide(GOOD._replace(**changes))
    assert (verdict.decision, verdict.check) == (decision, check), verdict.reason


@pytest.mark.parametrize("factor", [1, 100, -1, -100])
@pytest.mark.parametrize(
    ("live", "candidate", "chance", "block", "decision"),
    [
        (0.95, 0.91, 0.5, 0.001, "rejected"),
        (0.95, 0.94, 0.5, 0.001, "kept"),
        (0.06, 0.006, 0.005, 0.01, "rejected"),
        (0.06, 0.05, 0.005, 0.01, "kept"),
        (0.8, 0.999, 0.5, 0.001, "held"),
        (0.8, 0.9, 0.5, 0.001, "promoted"),
        (-2.0, -3.0, -30.0, 0.01, "rejected"),
        (-2.0, -2.1, -30.0, 0.01, "kept"),
    ],
)
def test_no_scale_or_sign_changes_a_decision(factor, live, candidate, chance, block, decision):
    ours, theirs = (
        Score({"m": factor * each}, chance=(factor * chance, abs(factor * chance) / 50), rows=2000)
        for each in (candidate, live)
    )
    noise = Noise([factor * block, -factor * block] * 10)
    found = GOOD._replace(gate=FIXED._replace(maximize=factor > 0), candidate=ours, live=theirs, noise=noise)
    assert decide(found._replace(earlier=[])).decision == decision


@pytest.mark.parametrize(
    ("nights", "alarms"),
    [
        ([(0.8, 20), (1.1, 40), (0.7, 60)], [False] * 3),
        ([(9, 2)], [False]),
        ([(9, 20), (9, 40), (9.2, 60)], [True] * 3),
        # One bad day, and ordinary ones after it.
        ([(20, 20), (10.4, 40), (7.2, 60)], [True, False, False]),
    ],
)
def test_the_served_model(nights, alarms):
    entries = []
    for value, rows in nights:
        entry = Entry("kept", "", served_version=1, served_score=value, served_rows=rows)
        entry.degraded = served.degradation(ROLLING, entry, entries, USUAL)
        entries.append(entry)
    assert [bool(entry.degraded) for entry in entries] == alarms
    History("accepted", entries).accept_served()
    assert not served.degradation(ROLLING, entry, entries, USUAL)


@pytest.mark.parametrize(
    ("name", "maximize"),
    [
        ("mae", False),
        ("test_rmse", False),
        ("cv/neg_mse", True),
        ("f1_score", True),
        ("train_loss", None),
        ("fit", None),
    ],
)
def test_which_way_a_validation_score_is_better(name, maximize):
    ours, theirs = ({"metrics": {name: {"mean": mean}}} for mean in (2, 1))
    expected = ([], [name]) if maximize is None else ([Validation(name, maximize, 2, 1)], [])
    assert validation.compare([], ours, theirs) == expected
    assert validation.compare([Objective(name, True)], ours, theirs)[0] == [Validation(name, True, 2, 1)]
