"""Choose a fold's training and validation rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .dataset import Dataset
from .features import Rows
from .reader import TableError
from .shared import split_sets

if TYPE_CHECKING:
    from isorun import Job


def split(job: Job, dataset: Dataset) -> tuple[Rows, Rows]:
    """The file's row positions for training and for validation."""
    rows, folds = dataset.rows, job.folds or 5
    if dataset.times is not None:
        rows = rows[np.argsort(dataset.times[rows], kind="stable")]
        times = dataset.times[rows]
        _require(dataset, "different times", len(np.unique(times)), folds + 1)
        fit, val = job.split(len(rows), groups=times, ordered=True)
        return rows[fit], rows[val]
    stratify = dataset.y[rows].astype(int) if dataset.target.classes else None
    if dataset.related is not None:
        _require(dataset, "different rows or ids", len(np.unique(dataset.related[rows])), folds)
        fit, val = split_sets(job, dataset.related[rows], stratify)
        return rows[fit], rows[val]
    groups = None if dataset.groups is None else dataset.groups[rows]
    _require(dataset, "rows with a target", len(rows), folds)
    if stratify is not None:
        _require(dataset, "rows in its largest class", int(np.bincount(stratify).max()), folds)
    if groups is not None:
        _require(dataset, "groups", len(np.unique(groups)), folds)
    fit, val = job.split(len(rows), stratify=stratify, groups=groups)
    if not len(val):
        raise TableError(f"The groups are too uneven to fill {folds} folds. Lower --folds.")
    return rows[fit], rows[val]


def holdouts(dataset: Dataset, rows: Rows, count: int, seed: int) -> list[Rows]:
    """Up to `count` parts of the training rows, as positions in `rows`, on which to stop early.

    Stopping on the validation rows would flatter their score. A group, a time and related rows stay whole.
    """
    random = np.random.default_rng(seed)
    together = dataset.groups if dataset.times is None else dataset.times
    units = np.arange(len(rows))
    if together is not None and len(np.unique(together[rows])) > 1:
        units = np.unique(together[rows], return_inverse=True)[1]
        order = random.permutation(units.max() + 1)
    else:  # Dealt out in the order of the target, so that each part has its share of every class or range.
        first = units
        if dataset.related is not None:
            _, first, units = np.unique(dataset.related[rows], return_index=True, return_inverse=True)
        order = random.permutation(len(first))
        order = order[np.argsort(dataset.y[rows[first]][order], kind="stable")]
    if len(order) < 2:
        raise TableError(
            f"{dataset.source} leaves this fold one row to train on. Add data, or lower --folds."
        )
    count = min(count, len(order))
    part_of_unit = np.empty(len(order), int)
    part_of_unit[order] = np.arange(len(order)) % count
    return [random.permutation(np.flatnonzero(part_of_unit[units] == part)) for part in range(count)]


def _require(dataset: Dataset, what: str, count: int, parts: int) -> None:
    if count < parts:
        raise TableError(
            f"{dataset.source} has too few {what} ({count}) to be split into {parts} parts. "
            "Add data, or lower --folds."
        )
