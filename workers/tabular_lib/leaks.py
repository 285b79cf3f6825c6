"""Warn of columns that give the target away, or that only identify a row."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from .features import Column
from .reader import ID_LIKE, NUMBER, ROW_COUNT, TEXT, Floats, Labels, Verdict, quote
from .shared import listed

HARMLESS = "identifier_unused"

_MESSAGES = {
    "target_leak": "the target can be told almost perfectly from this column alone: {}. If it is not known "
    "at the time of a prediction, the scores are too good: leave it out with -p drop=NAME",
    "identifier_used": "used as an input, though it gives each row its own number, as an identifier does: "
    "{}. Leave it out with -p id=NAME or -p drop=NAME, or keep it with -p numeric=NAME",
    HARMLESS: "only an identifier, and so not an input: {}. Confirm that with -p id=NAME or -p drop=NAME",
}
_SAMPLE = 3000
_FEWEST_ROWS = 50
# The share of the target's variation that a column may leave unexplained, and be suspect.
_CLASSES_LEFT, _AMOUNTS_LEFT = 0.02, 0.004


def column_warnings(
    columns: Mapping[str, Column],
    verdicts: Mapping[str, Verdict],
    y: Floats,
    classes: bool,
    settled: Collection[str | None],
) -> dict[str, str]:
    """Messages by their kind. `settled` holds the columns whose part the user has chosen."""
    rows = np.flatnonzero(~np.isnan(y))
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLE), replace=False)
    truth = y[rows] if classes else np.searchsorted(np.sort(y[rows]), y[rows]).astype(float)
    found = defaultdict(list)
    for name, verdict in verdicts.items():
        if (column := columns.get(name)) is not None and verdict.kind != TEXT:
            keys = column.codes[rows].astype(float) if isinstance(column, Labels) else column[rows]
            if _gives_away(keys, truth, classes, isinstance(column, Labels)):
                found["target_leak"].append(name)
            elif verdict.kind == NUMBER and name not in settled and _numbers_the_rows(column, keys):
                found["identifier_used"].append(name)
        elif (verdict.kind == ID_LIKE or verdict == ROW_COUNT) and name not in settled:
            found[HARMLESS].append(name)
    return {kind: _MESSAGES[kind].format(listed(map(quote, names))) for kind, names in found.items()}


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
