"""Find the rows that must stay in one fold: copies of a row, and the rows of one id."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .features import Column, Rows
from .reader import CATEGORY, ID_LIKE, Floats, Labels, Values, Verdict, is_id_name, name_key, quote
from .shared import counted, joined

Hashes = NDArray[np.uint64]

_FEWEST_IDS = 20
_MOST_ROWS_EACH = 20  # With more, such as a shop's, later rows are likely to be of the same ids.
_SAMPLE = 50_000


class Entity(NamedTuple):
    name: str
    numbers: Rows
    """Each row's id. A row without one has a number of its own."""
    decides: bool
    """Whether the rows of an id have one target, so that as an input it could only be learnt by heart."""


def entity_column(
    values: Values, verdicts: Mapping[str, Verdict], id: str | None, y: Floats, settled: Collection[str]
) -> Entity | None:
    """The id that the user named if it repeats, or else the column with an id's name that has most ids."""
    named = [
        name
        for name, verdict in verdicts.items()
        if name not in settled
        and is_id_name(name)
        and name_key(name) not in ("row", "index")
        and verdict.kind in (CATEGORY, ID_LIKE)
    ]
    found = []
    for name in dict.fromkeys([*filter(None, [id]), *named]):
        if values.plain(name) and (np.diff(values.any_reading(name)) > 0).all():
            continue
        codes, missing = values.labels(name).codes, values.missing(name)
        ids, present = np.count_nonzero(np.bincount(codes[~missing])), np.count_nonzero(~missing)
        if ids == present or ids < (_FEWEST_IDS // 2 if name in settled else _FEWEST_IDS):
            continue
        numbers = np.where(missing, len(codes) + np.arange(len(codes)), codes)
        targets = pd.Series(y).groupby(numbers).nunique()
        decides = (
            present >= 1.5 * ids and (targets > 1).mean() < 0.02 and (y != np.nanmedian(y)).mean() > 0.05
        )
        if name in settled:
            return Entity(name, numbers, False)
        if decides or present <= _MOST_ROWS_EACH * ids:
            found.append((ids, Entity(name, numbers, bool(decides))))
    return max(found, key=lambda pair: pair[0])[1] if found else None


def related_rows(
    values: Values,
    columns: Mapping[str, Column],
    numeric: list[str],
    y: Floats,
    groups: Rows | None,
    entity: Entity | None,
) -> Rows | None:
    """A number for each row, which related rows share, or None if that would add nothing to `groups`."""
    sets = entity.numbers if entity else groups
    if entity:
        values.table.notes.append(
            f"Rows with the same {quote(entity.name)} stay in one fold, so the scores are for new ones."
        )
    labelled, copies = np.flatnonzero(~np.isnan(y)), None
    # A copy may have a source or a time of loading of its own. The evidence must then be many such rows.
    if max(3, len(columns) / 2) <= len(numeric) < len(columns):
        copies = _copies([*(columns[name] for name in numeric), y], labelled)
        copies = copies if copies is not None and len(np.unique(copies)) <= 0.8 * len(y) else None
    if copies is None and (copies := _copies([*columns.values(), y], labelled)) is None:
        return sets if entity else None
    count = len(y) - len(np.unique(copies))
    values.table.notes.append(f"Copies of a row stay in its fold: {counted(count, 'row')}.")
    return copies if sets is None else joined(sets, copies)


def _copies(columns: list[Column], labelled: Rows) -> Rows | None:
    """For each row, the position of the first that it is a copy of. Rows that agree by chance are none."""
    rows, total = labelled, np.zeros(1, np.uint64)
    for place, column in enumerate(columns):
        total = total + _hashes(column, rows, place)
        if place in (1, 4, len(columns) - 1):  # Most tables have no two rows alike after a few columns.
            ordered = np.sort(total)
            if not len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
                return None
            kept = pd.Series(total).isin(twice).to_numpy()
            rows, total = rows[kept], total[kept]
    if _by_chance(columns, labelled):
        return None
    _, first, sets, sizes = np.unique(total, return_index=True, return_inverse=True, return_counts=True)
    # A common row, such as one of zeros, may repeat by chance among real copies.
    count = len(columns[-1])
    chance = np.full(len(first), float(count))
    for column in columns:
        codes = column.codes if isinstance(column, Labels) else pd.factorize(column, use_na_sentinel=False)[0]
        chance *= (np.bincount(codes)[codes[rows[first]]] - sizes) / count
    real = ((chance < 0.05 * sizes) & (sizes <= max(20, count / 20)))[sets]
    copies = np.arange(count)
    copies[rows[real]] = rows[first[sets[real]]]
    return copies if real.any() else None


def _by_chance(columns: list[Column], rows: Rows) -> bool:
    """Where rows agree by chance, others agree in all but one column about as often as that column allows."""
    if len(rows) > _SAMPLE:
        rows = np.random.default_rng(0).choice(rows, _SAMPLE, replace=False)
    total = sum(
        (_hashes(column, rows, place) for place, column in enumerate(columns)), np.zeros(1, np.uint64)
    )
    alike, expected = _pairs(total), 0.0
    for place, column in enumerate(columns):
        own = _hashes(column, rows, place)
        same = _pairs(own) / (len(rows) * (len(rows) - 1) / 2)
        if not isinstance(column, Labels) and len(steps := np.diff(np.unique(column[rows]))) > 20:
            # Copies make equal numbers common too. The finest step shows how common they would be without.
            same = min(same, float(np.nanmin(steps) / np.nanstd(column[rows])))
        expected += (_pairs(total - own) - alike) * same / max(1 - same, 0.1)
    return 0 < alike <= 3 * expected


def _pairs(hashes: Hashes) -> float:
    sizes = np.unique(hashes, return_counts=True)[1].astype(float)
    return float(sizes @ (sizes - 1) / 2)


def _hashes(column: Column, rows: Rows, place: int) -> Hashes:
    cells = column.codes[rows].astype(float) if isinstance(column, Labels) else column[rows] + 0.0
    return np.asarray(
        pd.util.hash_array(cells.view(np.uint64) + np.uint64(place * 0x9E3779B97F4A7C15 % 2**64))
    )
