"""Choose a fold's training and validation rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .dataset import Dataset
from .features import Rows
from .files.table import TableError

if TYPE_CHECKING:
    from isorun import Job


def split(job: Job, dataset: Dataset) -> tuple[Rows, Rows]:
    """The file's row positions for training and for validation."""
    rows, folds = dataset.rows, job.folds or 5
    groups = None if dataset.groups is None else dataset.groups[rows]
    stratify = dataset.y[rows].astype(int) if dataset.target.classes else None
    limits = {"rows with a target": len(rows)}
    if stratify is not None:
        limits["rows in its largest class"] = int(np.bincount(stratify).max())
    if groups is not None:
        limits["groups"] = len(np.unique(groups))
    for what, count in limits.items():
        if count < folds:
            raise TableError(
                f"{dataset.source} has too few {what} ({count}) to be split into {folds} parts. "
                "Add data, or lower --folds."
            )
    fit, val = job.split(len(rows), stratify=stratify, groups=groups)
    if not len(val):
        raise TableError(f"The groups are too uneven to fill {folds} folds. Lower --folds.")
    return rows[fit], rows[val]
