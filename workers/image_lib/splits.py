"""A job's images, and its fold's share of them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .dataset import Dataset, Rows
from .decoding import Decoder
from .messages import ImageError
from .settings import Settings
from .shared import joined, say, split_sets
from .survey import SIDE, refuse_blanks

if TYPE_CHECKING:
    from isorun import Job

_SUGGESTION = (
    "these look like photographs, of which a pretrained backbone learns far more than the small CNN does: "
    "try -p backbone=hf:facebook/dinov2-small, with the extra 'hub'. To keep the CNN, give -p backbone=cnn"
)


def load(job: Job, settings: Settings) -> Dataset:
    # A hub backbone decodes for itself, so small pixels do to check the files.
    decoder = Decoder(SIDE) if settings.hub else Decoder(settings.size, settings.resize)
    if job.data is None:
        dataset = Dataset.digits(decoder)
    else:
        dataset = Dataset.of_folder(
            job.data, decoder, partial(job.cache, shared=True), settings.cache_bytes, settings.skip_unreadable
        )
    refuse_blanks(dataset.read, dataset.y, dataset.source)
    if not job.fold and not (job.tuning and job.trial):
        say(dataset.describe())
    if dataset.photographs and not (job.fold or settings.chosen):
        job.warn(_SUGGESTION, "no_backbone")
    return dataset


def split(job: Job, dataset: Dataset, settings: Settings) -> tuple[Rows, Rows]:
    """The images' positions for training and for validation."""
    rows, folds = np.flatnonzero(dataset.y >= 0), job.folds or 5
    groups = dataset.groups()[rows] if settings.group else None
    if dataset.copies is not None:
        if groups is not None:
            groups = joined(groups, dataset.copies[rows])
        elif len(np.unique(dataset.copies[rows])) >= 2 * folds:
            fit, val = split_sets(job, dataset.copies[rows], dataset.y[rows])
            return rows[fit], rows[val]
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
