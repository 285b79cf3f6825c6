"""Summarises data as plain JSON: counts, shares and quantiles, and never a row."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from isorun.retraining.checks import batches as batching
from isorun.retraining.checks.batches import Batches
from isorun.retraining.checks.reading import DATE, NUMBER, TEXT, Column, Data, Floats

Profile = dict[str, Any]

LEVELS = np.linspace(0, 1, 21)
# A value that occurs less often than this may identify a person, and is not stored.
_LEAST_COUNT = 5
_MAX_CATEGORIES = 200
# Whole numbers with at most this many values may be codes.
_MAX_CODES = 20
# Columns after these are compared by kind and missing share only.
_MAX_DETAILED = 500
_MAX_CORRELATED = 300
CORRELATION_ROWS = 20_000


def _rounded(value: Any) -> float:
    return float(f"{value:.6g}")


def describe(data: Data) -> Profile:
    batches = batching.of(data)
    times = data.columns[data.time].values if data.time else np.empty(0)
    times = np.unique(times[~np.isnan(times)])
    sizes = batches.sizes if len(batches.sizes) else np.zeros(1, int)
    closest = _closest_columns(data)
    is_repeat = pd.Index(data.hashes).duplicated()
    repeats = (batches.sums(is_repeat) / batches.sizes)[batches.sizes >= np.median(sizes) / 2]
    return {
        "unit": data.unit,
        "rows": data.rows,
        **({"step": data.step, "all_rows": data.total} if data.step > 1 else {}),
        "target": data.target,
        "duplicates": int(is_repeat.sum()),
        "worst_duplicates": _rounded(repeats.max(initial=0)),
        "first": f"{data.hashes[0]:x}" if data.rows else "0",
        "last": f"{data.hashes[-1]:x}" if data.rows else "0",
        "ends_line": data.ends_line,
        "time": data.time,
        "dated": bool(data.time and data.columns[data.time].kind == DATE),
        "newest": float(times[-1]) if len(times) else None,
        "longest_gap": float(np.diff(times).max(initial=0)),
        "batches": {
            "count": len(batches.sizes),
            "fewest": int(sizes.min()),
            "usual": int(np.median(sizes)),
            "most": int(sizes.max()),
            "last": int(sizes[-1]),
        },
        "columns": {
            name: _column(column, batches, position < _MAX_DETAILED) | closest.get(name, {})
            for position, (name, column) in enumerate(data.columns.items())
        },
    }


def at_step(profile: Profile, step: int) -> Profile:
    """The profile as it would be of a sample of one row in `step`."""
    if (factor := profile.get("step", 1) / step) == 1:
        return profile
    sizes = {name: round(size * factor) for name, size in profile["batches"].items() if name != "count"}
    counted = {"rows": round(profile["rows"] * factor), "duplicates": round(profile["duplicates"] * factor)}
    return profile | counted | {"batches": profile["batches"] | sizes}


def as_categories(column: Column) -> Column | None:
    """Text as it is, and whole numbers that may be codes, as those of classes or of places are."""
    if column.kind != NUMBER:
        return column if column.kind == TEXT else None
    known = ~np.isnan(column.values)
    codes, distinct = pd.factorize(column.values, sort=True)
    if (distinct % 1).any():
        return None
    return Column(TEXT, np.where(known, codes, np.nan), [f"{value:.15g}" for value in distinct])


def _codes(column: Column) -> Column | None:
    limit = 10 * _MAX_CATEGORIES if column.is_id else _MAX_CODES
    few = len(np.unique(column.values[:20_000])) <= limit + 1
    coded = as_categories(column) if few else None
    return coded if coded and len(coded.names) <= limit else None


def _column(column: Column, batches: Batches, detailed: bool) -> Profile:
    missing = np.isnan(column.values)
    found: Profile = {"kind": column.kind, "missing": _rounded(missing.mean()) if len(missing) else 0.0}
    if not detailed or not len(batches.sizes):
        return found
    shares = batches.sums(missing) / batches.sizes
    found["worst_missing"] = _rounded(shares.max())
    # The lengths of the runs of batches without any value. The last run is still open.
    runs = np.diff(np.r_[-1, np.flatnonzero(shares < 1), len(shares)]) - 1
    found["longest_empty"], found["empty_at_end"] = int(runs[:-1].max(initial=0)), int(runs[-1])
    if missing.all() or column.kind not in (NUMBER, TEXT):
        return found
    tops = batches.commonest(column.values) / batches.sizes
    found["usual_top"] = _rounded(np.median(tops))
    found["worst_top"] = _rounded(tops[batches.sizes >= np.median(batches.sizes) / 2].max())
    if column.kind == TEXT:
        return found | _text(column, batches)
    found |= _text(coded, batches) if (coded := _codes(column)) else {}
    return found if column.is_id else found | _numbers(column.values, batches)


def magnitudes(values: Floats) -> Floats:
    """Absolute values, with NaN for zero, which is the same in any unit."""
    return np.where(values == 0, np.nan, np.abs(values))


def _extent(values: Floats) -> list[float] | None:
    known = values[~np.isnan(values)]
    return [_rounded(each) for each in (known.min(), np.median(known), known.max())] if len(known) else None


def _numbers(values: Floats, batches: Batches) -> Profile:
    known = values[~np.isnan(values)]
    nonzero, sizes = known[known != 0], magnitudes(values)
    in_order = np.diff(values[batches.rows])
    return {
        "range": _extent(known),
        "zeros": _rounded(1 - len(nonzero) / len(known)),
        "worst_zeros": _rounded((batches.sums(values == 0) / batches.sizes).max()),
        "quantiles": list(map(_rounded, np.quantile(nonzero, LEVELS))) if len(nonzero) else None,
        "magnitude": _extent(sizes),
        "batch_magnitude": _extent(batches.medians(sizes)),
        "counts_up": bool((in_order >= 0).all() and np.count_nonzero(in_order) >= 10),
    }


def counts(column: Column, rows: Any = slice(None)) -> Any:
    """How often each name of a text column occurs in these rows."""
    codes = column.values[rows]
    return np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(column.names))


def _text(column: Column, batches: Batches) -> Profile:
    """Only a column whose common values cover nearly all of its rows counts as categories."""
    found = counts(column)
    common = [code for code in np.argsort(-found)[:_MAX_CATEGORIES] if found[code] >= _LEAST_COUNT]
    if found[common].sum() < 0.9 * found.sum():
        return {}
    regular = batches.sizes >= np.median(batches.sizes) / 2
    frequent = (code for code in common if found[code] >= 0.02 * found.sum())
    return {
        "categories": {column.names[code]: _rounded(found[code] / found.sum()) for code in common},
        "in_every_batch": [
            column.names[code] for code in frequent if batches.sums(column.values == code)[regular].all()
        ],
    }


def _signals(data: Data, rows: Any, names: Iterable[str]) -> Iterator[tuple[str, Floats]]:
    """Each numeric column, and a 0/1 column for each value of a text column that has few."""
    for name in names:
        column = data.columns[name]
        values = column.values[rows]
        if column.kind == NUMBER and not column.is_id:
            yield name, values
        elif column.kind == TEXT and len(column.names) <= 12:
            for code in range(len(column.names)):
                yield name, np.where(np.isnan(values), np.nan, values == code)


def correlations(data: Data, names: Iterable[str]) -> tuple[Any, Floats]:
    """The size of the rank correlation between these columns' signals, and the column of each signal."""
    rows = slice(None, None, 1 + data.rows // CORRELATION_ROWS)
    owners, signals = list[str](), list[Floats]()
    for name, values in _signals(data, rows, names):
        known = values[~np.isnan(values)]
        # Two rare events that coincide prove nothing.
        varied = (
            len(known) and min(np.count_nonzero(known != end) for end in (known.min(), known.max())) >= 10
        )
        if varied and (len(owners) < _MAX_CORRELATED or name == data.target):
            owners.append(name)
            signals.append(values)
    if len(set(owners)) < 2:
        return np.empty(0, object), np.empty((0, 0))
    ranks = pd.DataFrame(np.column_stack(signals)).rank(pct=True).to_numpy()
    ranks = np.nan_to_num(ranks - np.nanmean(ranks, axis=0))
    matrix, columns = np.abs(np.corrcoef(ranks, rowvar=False)), np.array(owners, object)
    matrix[columns[:, None] == columns] = 0
    return columns, matrix


def _closest_columns(data: Data) -> dict[str, Profile]:
    """For each column, the other column that follows it most closely."""
    owners, matrix = correlations(data, data.columns)
    closest: dict[str, Profile] = {}
    for position in np.argsort(matrix.max(axis=1, initial=0)):
        other = matrix[position].argmax()
        closest[owners[position]] = {"closest": [owners[other], _rounded(matrix[position, other])]}
    return closest
