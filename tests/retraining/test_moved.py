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
