"""Finds labels that have moved to other rows, as after a shift, a sort of one column or a bad join.

Such a column keeps its distribution, and a holdout that is cut from it favours the model that has learnt the
fault. So a profile keeps the hashes of some rows in the order of their labels, and the next export must rank
the same rows much as before. Another unit, or a small revision, keeps the order.

Inputs are followed too: one that is rewritten to give the target away flatters the candidate in the same way.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from isorun_workers.table_reader import UNNAMED

from isorun.retraining.checks import batches as batching
from isorun.retraining.checks.batches import Positions
from isorun.retraining.checks.profile import CORRELATION_ROWS, Profile, correlations
from isorun.retraining.checks.reading import NUMBER, TEXT, Column, Data, Floats, hashes
from isorun.retraining.checks.whole import FEW_ROWS, quoted

_SAMPLE = 100
_RECENT_BATCHES = 30
# How far the order may change, where a shuffle is 1. Recent labels are corrected more often than old ones.
_ALLOWED = {"rows": 0.15, "newest rows": 0.3}
_LEAST_MOVED = 5
# Some exports revise their past every night or every week. This much of that is remembered a night later.
_MEMORY = 0.95
# Beside the target, this many columns at each end of the table are followed.
_AT_EACH_END = 10


def follow(data: Data, now: Profile, before: Profile | None) -> str | None:
    """Add the samples to `now`, and say what has moved since `before`."""
    if data.unit != "rows" or data.rows < FEW_ROWS:
        return None
    batches, findings = batching.of(data), []
    # The last batch may have been exported before it was over.
    age = len(batches.sizes) - 1 - batches.numbers
    windows = {"rows": age > 0, "newest rows": (age > 0) & (age <= _RECENT_BATCHES)}
    owners, links = correlations(data, data.columns if data.target else ())
    chance = 4 / min(data.rows, CORRELATION_ROWS) ** 0.5
    for name, keys in _keys(_without_row_numbers(data)):
        labels = _sortable(data.columns[name])
        known = {kind: _identified(each, labels) for kind, each in keys.items()}
        by = "names" if data.time and len(known["names"]) >= 0.9 * len(known["cells"]) else "cells"
        theirs = before["columns"].get(name, {}).get("order") if before else None
        ours: Profile = {"by": by, "samples": {}, "usual": {}}
        now["columns"][name]["order"] = ours
        fault = "a shift, a sort or a bad join"
        if is_input := data.target not in (None, name):
            ours["link"] = round(float(links[owners == name][:, owners == data.target].max(initial=0)), 3)
            fault = f"a swap or a leak, as it now follows {quoted(str(data.target))} more closely"
        for window, is_inside in windows.items():
            rows = known[by][np.isin(known[by], batches.rows[is_inside], kind="table")]
            ours["samples"][window] = _sample(keys[by][rows], labels[rows])
            if not theirs:
                continue
            rows = known[theirs["by"]]
            moved, count, change = _change(theirs["samples"][window], keys[theirs["by"]][rows], labels[rows])
            # Only a dated row's label is sure to stay. For the rest, one night must show what is usual.
            usual = theirs["usual"].get(window, 0.0 if data.time and data.target else change)
            ours["usual"][window] = round(max(change, _MEMORY * usual), 3)
            # Inputs are often recomputed, which is suspect only if they then tell more about the target.
            if is_input and ours["link"] - theirs.get("link", 1) <= chance:
                continue
            if moved >= _LEAST_MOVED and change > _ALLOWED[window] + 1.5 * usual:
                findings.append(
                    f"{quoted(name)} has changed in rows that were there before, by far in {moved} of "
                    f"{count} sampled {window}; look for {fault}"
                )
    return findings[0] if findings else None


def _without_row_numbers(data: Data) -> Data:
    """The next export may number its rows afresh, so the numbers count only if the rest repeats."""
    rest = {
        name: each
        for name, each in data.columns.items()
        if name in (data.time, data.target)
        or not (each.is_id or name.startswith(UNNAMED))
        or not (each.values[0] <= 1 and (np.diff(each.values) > 0).all())
    }
    if len(rest) == len(data.columns):
        return data
    inputs = {name: each for name, each in rest.items() if name != data.target}
    return data._replace(columns=rest) if 2 * len(np.unique(hashes(inputs, data.rows))) > data.rows else data


def _keys(data: Data) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each column to follow, two hashes of the rest of each row: of its dates and names, and of all."""

    def cells(name: str) -> Any:
        return hashes({name: data.columns[name]}, data.rows) * np.uint64(
            2 * zlib.crc32(ascii(name).encode()) + 1
        )

    def is_name(name: str) -> bool:
        return data.columns[name].kind != NUMBER or data.columns[name].is_id or name == data.time

    of_names, of_all = np.zeros(data.rows, np.uint64), np.zeros(data.rows, np.uint64)
    for name in data.columns:
        of_all += (own := cells(name))
        of_names += own * is_name(name)
    others = [name for name, column in data.columns.items() if column.kind == TEXT or not is_name(name)]
    ends = others[-_AT_EACH_END:][::-1] + others[:_AT_EACH_END]
    for name in dict.fromkeys([data.target, *ends] if data.target else ends):
        own = cells(name)
        yield name, {"names": of_names - own * is_name(name), "cells": of_all - own}


def _sortable(column: Column) -> Floats:
    """Text is ordered by the alphabet, as its codes differ from one export to the next."""
    if column.kind != TEXT:
        return column.values
    places = np.r_[np.argsort(np.argsort(np.array(column.names, object))), np.nan]
    return np.asarray(places[np.nan_to_num(column.values, nan=-1).astype(int)])


def _identified(keys: Any, labels: Floats) -> Positions:
    """The labelled rows whose key no other row has, in the order of their keys."""
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    return np.asarray(first[(counts == 1) & ~np.isnan(labels[first])])


def _sample(keys: Any, labels: Floats) -> list[str]:
    """Keys, grouped by label from the lowest up. A rare class gets as many as a common one."""
    order = np.argsort(labels, kind="stable")
    starts = np.r_[np.unique(labels[order], return_index=True)[1], len(order)]
    groups = np.arange(len(starts) - 1)[:: 1 + len(starts) // _SAMPLE]
    chosen = (order[starts[group] : starts[group + 1]][: _SAMPLE // len(groups)] for group in groups)
    return [" ".join(f"{key:x}" for key in keys[rows].tolist()) for rows in chosen]


def _change(sample: list[str], keys: Any, labels: Floats) -> tuple[int, int, float]:
    """How many of the sample's rows have moved far, how many were found, and how far all have moved."""
    pairs = [(int(key, 16), place) for place, group in enumerate(sample) for key in group.split()]
    if not (pairs and len(keys)):
        return 0, 0, 0.0
    wanted, places = np.array(pairs, np.uint64).T
    rows = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    is_there = keys[rows] == wanted
    was, now = _ranks(places[is_there]), _ranks(labels[rows[is_there]])
    distances, by_chance = np.abs(was - now), np.abs(was[:, None] - now).sum() / max(len(was), 1)
    moved = int(np.count_nonzero(distances > len(was) / 10))
    return moved, len(was), float(distances.sum() / by_chance) if by_chance else 0.0


def _ranks(values: Any) -> Any:
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
