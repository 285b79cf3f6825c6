"""What the ended trials show of a metric: each one's mean over all folds, and how uncertain that is."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from isorun.core.records import Status, TrialRecord
from isorun.plans.search.samplers.gaussian_process import Array

# How many folds' worth of weight the typical spread has against a trial's own.
_POOLED_FOLDS = 2
# No loss counts as further above the median than this many times the best one's lead over it.
_FURTHEST = 20


class Estimates(NamedTuple):
    """One entry for each trial. A mean is NaN if the trial has no fold with the metric."""

    means: Array
    errors: Array


def fold_estimates(trials: list[TrialRecord], metric: str, leaders: list[int]) -> Estimates:
    """`leaders` are the positions of a few of the best complete trials, which show how hard each fold is.

    A pruned trial's folds are corrected for that. What then remains of the folds' spread is noise.
    """
    values = np.array(
        [
            [
                job.metrics.get(metric, math.nan) if job.status is Status.SUCCEEDED else math.nan
                for job in trial.jobs
            ]
            for trial in trials
        ]
    )
    known = np.isfinite(values)
    values = np.where(known, values, 0)
    counts = known.sum(axis=1)
    reference = [position for position in leaders if known[position].all()]
    if reference:
        hardness = values[reference].mean(axis=0)
        values = np.where(known, values - (hardness - hardness.mean()), 0)
    means = values.sum(axis=1) / np.maximum(counts, 1)
    squares = (np.where(known, values - means[:, None], 0) ** 2).sum(axis=1)
    typical = np.median(squares[reference]) / max(1, values.shape[1] - 1) if reference else 0.0
    variances = (_POOLED_FOLDS * typical + squares) / (_POOLED_FOLDS + np.maximum(counts - 1, 0))
    return Estimates(
        np.where(counts > 0, means, math.nan),
        np.nan_to_num(np.sqrt(variances / np.maximum(counts, 1)), posinf=0),
    )


def normal_scores(losses: Estimates) -> Estimates:
    """Replace each loss by the normal quantile of its rank, so that a few huge losses cannot dominate.

    NaN ranks last.
    """
    finite = np.isfinite(losses.means)
    levels, inverse, counts = np.unique(
        np.where(finite, losses.means, math.inf), return_inverse=True, return_counts=True
    )
    scores = ndtri((counts.cumsum() - counts / 2) / len(inverse))
    errors = np.zeros(len(inverse))
    if finite.any():
        means, spread, known = losses.means[finite], losses.errors[finite], np.isfinite(levels)
        high, low = (np.interp(means + sign * spread, levels[known], scores[known]) for sign in (1, -1))
        errors[finite] = np.nan_to_num(high - low) / 2
    return Estimates(scores[inverse], errors)


def standard_scores(losses: Estimates) -> Estimates:
    """Shift and scale the losses to mean 0 and variance 1, so that a tiny gain stays tiny.

    Above the median they grow only logarithmically, and not for long, so that diverged trials cannot flatten
    the differences between good ones. NaN counts as the worst.
    """
    finite = np.isfinite(losses.means)
    if not finite.any():
        return normal_scores(losses)
    # Dividing first keeps the differences of huge losses within range.
    largest = abs(losses.means[finite]).max() or 1.0
    values = np.where(finite, losses.means, losses.means[finite].max()) / largest
    middle = np.quantile(values[finite], 0.5, method="lower")
    if middle == values.min():
        return normal_scores(losses)
    unit = middle - values.min()
    gaps = np.minimum(values - middle, _FURTHEST * unit) / unit
    scores = np.minimum(gaps, 0) + np.log1p(gaps.clip(0))
    errors = np.where(finite, losses.errors / largest / unit / (1 + gaps.clip(0)), 0)
    return Estimates((scores - scores.mean()) / scores.std(), np.minimum(errors / scores.std(), 1))
