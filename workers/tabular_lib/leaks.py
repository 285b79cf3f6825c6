"""Find the columns that give the target away, or that only identify a row."""

from __future__ import annotations

import json
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import pairwise

import numpy as np

from .features import Column, Rows
from .reader import ID_LIKE, NUMBER, ROW_COUNT, TEXT, Floats, Labels, TableError, Verdict, quote
from .shared import listed

HARMLESS = "identifier_unused"

_MESSAGES = {
    "target_leak": "the target can be told almost perfectly from this column alone: {}. If it is not known "
    "at the time of a prediction, the scores are too good: leave it out with -p drop=NAME. "
    "If it is known, say so with -p fair=NAME",
    "identifier_used": "used as an input, though it gives each row its own number, as an identifier does: "
    "{}. Leave it out with -p id=NAME or -p drop=NAME, or keep it with -p numeric=NAME",
    HARMLESS: "only an identifier, and so not an input: {}. Confirm that with -p id=NAME or -p drop=NAME",
}
_SAMPLE = 3000
_FEWEST_ROWS = 50
# The share of the target's variation that a column may leave unexplained, and be suspect.
_CLASSES_LEFT, _AMOUNTS_LEFT = 0.02, 0.004
_COPY_LEAVES = 0.0001
_SURE_FROM = 200  # Rows.


def column_warnings(
    columns: Mapping[str, Column],
    verdicts: Mapping[str, Verdict],
    y: Floats,
    classes: bool,
    settled: Collection[str | None],
    fair: Collection[str],
    sets: Rows | None,
) -> tuple[dict[str, str], list[str]]:
    """Warnings by their kind, and the columns that are the target in another form.

    `settled` holds the columns whose part the user has chosen. Rows of one of the `sets` share a fold, so
    that they are alike shows nothing.
    """
    rows = np.flatnonzero(~np.isnan(y))
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLE), replace=False)
    truth = y[rows] if classes else np.searchsorted(np.sort(y[rows]), y[rows]).astype(float)
    units = rows if sets is None else sets[rows]
    found, others_tell = defaultdict(list), False
    copies, curves = list[str](), list[str]()
    for name, verdict in verdicts.items():
        if (column := columns.get(name)) is not None and verdict.kind != TEXT:
            keys = column.codes[rows].astype(float) if isinstance(column, Labels) else column[rows]
            left = _unexplained(keys, truth, classes, isinstance(column, Labels), units)
            if left <= (_CLASSES_LEFT if classes else _AMOUNTS_LEFT):
                if name not in fair:
                    found["target_leak"].append(name)
                    if classes and (isinstance(column, Labels) or _marks_a_class(keys, truth)):
                        copies.append(name)
                    elif not classes and left <= _COPY_LEAVES:
                        (copies if _in_proportion(keys, y[rows]) else curves).append(name)
                continue
            others_tell |= left < 0.75
            if verdict.kind == NUMBER and name not in settled and _numbers_the_rows(column, keys):
                found["identifier_used"].append(name)
        elif (verdict.kind == ID_LIKE or verdict == ROW_COUNT) and name not in settled:
            found[HARMLESS].append(name)
    # Without these columns there must be something to learn from, and a small table must show that there is.
    sure = len(found.get("target_leak", ())) < len(columns) and (others_tell or len(rows) >= _SURE_FROM)
    warnings = {kind: _MESSAGES[kind].format(listed(map(quote, names))) for kind, names in found.items()}
    # An exact curve may be the very law to be learnt, unless the other columns bear on the target too.
    return warnings, copies + curves * others_tell if sure else []


def refuse_leaks(source: str, target: str, names: list[str]) -> None:
    if names:
        given = (
            names[0] if len(names) == 1 else json.dumps(names[:20], ensure_ascii=False, separators=(",", ":"))
        )
        drop, fair = (
            shlex.quote(f"{key}={given}") if given.isprintable() else f"{key}=NAME"
            for key in ("drop", "fair")
        )
        raise TableError(
            f"{source}: the target {quote(target)} can be told almost perfectly from this column alone: "
            f"{listed(map(quote, names))}. If it is recorded after the event, the scores are false: "
            f"leave it out with -p {drop}. If it is known at the time of a prediction, say so with "
            f"-p {fair}. If it names a person or thing that has several rows, give it as -p group."
        )


def _in_proportion(keys: Floats, amounts: Floats) -> bool:
    known = ~np.isnan(keys)
    return bool(
        np.ptp(keys[known]) and abs(np.corrcoef(keys[known], amounts[known])[0, 1]) > 1 - _COPY_LEAVES
    )


def _marks_a_class(keys: Floats, truth: Floats) -> bool:
    """Whether a class has one value, or none, or the classes stand far apart.

    A threshold on a measurement, which is honestly easy, has rows close to it on both sides.
    """
    keys = np.nan_to_num(keys, nan=1e100)
    parts = [keys[truth == label] for label in np.unique(truth)]
    if any(len(part) >= 5 and np.mean(part == np.median(part)) >= 0.98 for part in parts):
        # The lowest or highest of a few whole numbers is one value too.
        distinct = np.unique(keys)
        return bool(len(distinct) <= len(parts) or len(distinct) > 20 or distinct[-1] == 1e100)
    parts.sort(key=lambda part: float(part.min()))
    return all(high.min() - low.max() > 3 * max(low.std(), high.std()) for low, high in pairwise(parts))


def _unexplained(keys: Floats, truth: Floats, classes: bool, unordered: bool, units: Rows) -> float:
    """How much the targets of rows that are neighbours by this column differ, where 1 is as at random."""
    order = np.argsort(keys, kind="stable")
    apart = np.diff(units[order]) != 0
    steps = np.diff(truth[order])[apart]
    ties = np.diff(np.nan_to_num(keys[order], nan=1e300))[apart] == 0
    if 2 * ties.sum() >= len(steps):
        steps = steps[ties]
    elif unordered:
        return 1
    if len(steps) < _FEWEST_ROWS:
        return 1
    if not classes:
        return float((np.mean(steps**2) - 1) / (2 * truth.var() or 1))
    shares = np.bincount(truth.astype(int)) / len(truth)
    by_chance = len(steps) * (1 - shares @ shares)
    borders = 0 if len(steps) < len(ties) else len(shares) - 1
    return float((np.count_nonzero(steps) - borders) / by_chance) if by_chance >= 15 else 1


def _numbers_the_rows(column: Column, sample: Floats) -> bool:
    """Distinct whole numbers that fill most of their range, as measurements never do."""
    if isinstance(column, Labels) or len(column) < _FEWEST_ROWS or (sample % 1 != 0).any():
        return False
    dense = len(column) - 1 <= np.ptp(column) < 4 * len(column)
    return bool(dense and len(np.unique(sample)) == len(sample) and len(np.unique(column)) == len(column))
