"""Warn of columns that give the target away, or that only identify a row."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from .columns.kinds import ID_LIKE, NUMBER, ROW_COUNT, TEXT, Verdict
from .columns.labels import Labels
from .columns.numbers import Floats
from .features import Column
from .files.table import quote
from .shared import listed

_SAMPLE = 3000
_FEWEST_ROWS = 50
# The share of the target's variation that a column may leave unexplained, and be suspect.
_CLASSES_LEFT, _AMOUNTS_LEFT = 0.02, 0.004


def column_warnings(
    columns: Mapping[str, Column],
    verdicts: Mapping[str, Verdict],
    y: Floats,
    classes: bool,
    skip: Collection[str | None],
) -> Iterator[str]:
    """`skip` holds the columns whose part the user has chosen: those may be identifiers."""
    rows = np.flatnonzero(~np.isnan(y))
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLE), replace=False)
    truth = y[rows] if classes else np.searchsorted(np.sort(y[rows]), y[rows]).astype(float)
    for name, column in columns.items():
        keys = column.codes[rows].astype(float) if isinstance(column, Labels) else column[rows]
        if verdicts[name].kind != TEXT and _gives_away(keys, truth, classes, isinstance(column, Labels)):
            yield (
                f"Column {quote(name)} alone predicts the target almost perfectly. If it will not be known "
                "at the time of a prediction, the scores are too good: leave it out with -p drop=NAME."
            )
        elif verdicts[name].kind == NUMBER and name not in skip and _numbers_the_rows(column, keys):
            yield (
                f"Column {quote(name)} gives each row its own number, as an identifier does, and is used as "
                "an input. Leave it out with -p id=NAME or -p drop=NAME, or confirm it with -p numeric=NAME."
            )
    unused = [
        name for name, v in verdicts.items() if (v.kind == ID_LIKE or v == ROW_COUNT) and name not in skip
    ]
    if unused:
        yield (
            f"Not used as an input, being only an identifier: {listed(map(quote, unused))}. Confirm that "
            "with -p id=NAME or -p drop=NAME, or use it with -p categorical=NAME or -p numeric=NAME."
        )


def _gives_away(keys: Floats, truth: Floats, classes: bool, unordered: bool) -> bool:
    """Whether rows that are neighbours by this column have the same target, as rows at random do not."""
    order = np.argsort(keys, kind="stable")
    steps = np.diff(truth[order])
    ties = np.diff(np.nan_to_num(keys[order], nan=1e300)) == 0
    if 2 * ties.sum() >= len(steps):
        steps = steps[ties]
    elif unordered:
        return False
    if len(steps) < _FEWEST_ROWS:
        return False
    if not classes:
        return bool(np.mean(steps**2) < _AMOUNTS_LEFT * 2 * truth.var())
    shares = np.bincount(truth.astype(int)) / len(truth)
    by_chance = len(steps) * (1 - shares @ shares)
    borders = 0 if len(steps) < len(ties) else len(shares) - 1
    return bool(by_chance >= 15 and np.count_nonzero(steps) - borders <= _CLASSES_LEFT * by_chance)


def _numbers_the_rows(column: Column, sample: Floats) -> bool:
    """Distinct whole numbers that fill most of their range, as measurements never do."""
    if isinstance(column, Labels) or len(column) < _FEWEST_ROWS or (sample % 1 != 0).any():
        return False
    dense = len(column) - 1 <= np.ptp(column) < 4 * len(column)
    return bool(dense and len(np.unique(sample)) == len(sample) and len(np.unique(column)) == len(column))
