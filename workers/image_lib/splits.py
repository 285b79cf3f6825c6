"""A job's images, and its fold's share of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .dataset import Dataset, Rows
from .decoding import Decoder
from .messages import ImageError
from .settings import Settings
from .shared import say

if TYPE_CHECKING:
    from isorun import Job


def load(job: Job, settings: Settings) -> Dataset:
    decoder = Decoder(settings.size, settings.resize)
    if job.data is None:
        dataset = Dataset.digits(decoder)
    else:
        dataset = Dataset.of_folder(
            job.data, decoder, job.cache, settings.cache_bytes, settings.skip_unreadable
        )
    if not job.fold:
        say(dataset.describe())
    return dataset


def split(job: Job, dataset: Dataset, settings: Settings) -> tuple[Rows, Rows]:
    """The images' positions for training and for validation."""
    rows, folds = np.flatnonzero(dataset.y >= 0), job.folds or 5
    groups = dataset.groups()[rows] if settings.group else None
    limits = {"images in its largest class": int(np.bincount(dataset.y[rows]).max())}
    if groups is not None:
        limits["groups"] = len(np.unique(groups))
    for what, count in limits.items():
        if count < folds:
            raise ImageError(
                f"{dataset.source} has too few {what} ({count}) to be split into {folds} parts. "
                "Add images, or lower --folds."
            )
    fit, val = job.split(len(rows), stratify=dataset.y[rows], groups=groups)
    if not len(val):
        raise ImageError(f"The groups are too uneven to fill {folds} folds. Lower --folds.")
    return rows[fit], rows[val]
