"""Labels that move to other rows are found, and the ordinary ways in which labels change are not."""

import json

import numpy as np
import pandas as pd
import pytest

from isorun.retraining.checks.run import check
from isorun.retraining.checks.settings import Checks

draw = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "date": pd.date_range("2024-01-01", periods=300).repeat(2),
        "shop": ["north", "south"] * 300,
        "x": draw.normal(size=600).round(3),
        "y": draw.normal(50, 10, 600).round(2),
    }
)
FRAUD = SALES.assign(y=np.where(draw.random(600) < 0.03, "yes", "no"))
UNDATED = SALES.drop(columns="date")
# Days of unequal size, in which only a number and the input tell rows apart.
ORDERS = SALES.assign(date=SALES.date[np.sort(draw.integers(0, 40, 600))].to_numpy()).drop(columns="shop")


def numbered(frame, name="row_id"):
    return frame.reset_index(drop=True).reset_index(names=name)


def shifted(frame):
    return frame.assign(y=np.roll(frame.y, 1))


def reversed_from(frame, start):
    return frame.assign(y=np.r_[frame.y[:start], frame.y[start:][::-1]])


# The exports of some nights, of which the last is judged, the target, and whether labels have moved.
TABLE = {
    "a shift": ([SALES[:-2], shifted(SALES)], "y", True),
    "a shift, in a window that slides": ([SALES[:-2], shifted(SALES[2:])], "y", True),
    "a shift, beside an input that is recomputed": ([SALES[:-2], shifted(SALES).assign(x=1)], "y", True),
    "a shift of a rare class": ([FRAUD[:-2], shifted(FRAUD)], "y", True),
    "a shift, with no date or target": ([UNDATED[:-4], UNDATED[:-2], shifted(UNDATED)], None, True),
    "the last month out of order": ([SALES[:-2], reversed_from(SALES, -60)], "y", True),
    "whole rows in another order": ([FRAUD[:-2], FRAUD.sample(frac=1, random_state=0)], "y", False),
    "rows numbered afresh": ([numbered(ORDERS[:-9]), numbered(ORDERS[9:])], "y", False),
    "a shift, in rows numbered afresh": (
        [numbered(ORDERS[:-9], "Unnamed: 0"), numbered(shifted(ORDERS[9:]), "Unnamed: 0")],
        "y",
        True,
    ),
    "a shift, in rows that only their numbers tell apart": (
        [numbered(ORDERS[:-9]).assign(x=1), numbered(shifted(ORDERS)).assign(x=1)],
        "y",
        True,
    ),
    "an input that is recomputed": (
        [SALES[:-4], SALES[:-2], SALES.assign(x=np.roll(SALES.x, 1))],
        "y",
        False,
    ),
    "another unit": ([SALES[:-2], SALES.assign(y=SALES.y * 1.1 + 3)], "y", False),
    "a small revision": ([SALES[:-2], SALES.assign(y=SALES.y + SALES.x / 2)], "y", False),
    "two days corrected": (
        [SALES[:-2], SALES.assign(y=SALES.y.mask(SALES.index // 4 == 148, 0))],
        "y",
        False,
    ),
    "labels that arrive late": ([SALES.assign(y=SALES.y[:-20]), SALES], "y", False),
    "a snapshot with new labels each night": (
        [UNDATED, shifted(UNDATED), shifted(shifted(UNDATED))],
        "y",
        False,
    ),
}


@pytest.mark.parametrize("case", TABLE)
def test_moved_labels(tmp_path, case):
    nights, target, has_moved = TABLE[case]
    path, profile, found = tmp_path / "data.csv", None, []
    for frame in nights:
        frame.to_csv(path, index=False)
        profile = json.loads(json.dumps(check(str(path), profile, Checks(target=target), {}).profile))
        found.append((profile["moved_labels"] or "")[:15])
    assert found == [""] * (len(nights) - 1) + ["'y' has changed" * has_moved]


@pytest.mark.parametrize(
    ("frame", "leak"),
    [(SALES, (SALES.y - 50) / 12), (FRAUD, (FRAUD.y == "yes") * 2.0)],
    ids=["amount", "rare"],
)
def test_an_input_that_is_rewritten_to_give_part_of_the_target_away(tmp_path, frame, leak):
    path, profile = tmp_path / "data.csv", None
    for night in (frame[:-4], frame[:-2], frame.assign(x=leak + np.roll(frame.x, 1) / 2)):
        night.to_csv(path, index=False)
        profile, failures, _ = check(str(path), profile, Checks(target="y", skip=("scale",)), {})
    assert not failures
    assert profile["moved_labels"].startswith("'x' has changed")
    assert profile["moved_labels"].endswith("follows 'y' more closely")
