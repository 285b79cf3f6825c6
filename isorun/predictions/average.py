"""Combines the predictions of several folds' models into one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from isorun.errors import WorkerError
from isorun.predictions.checks import is_id
from isorun.predictions.format import Predictions


def mean(parts: list[Predictions], weights: Sequence[float] | None = None, vote: bool = False) -> Predictions:
    """Average numbers, take the majority of labels, and keep a column on which all folds agree.

    With `vote`, a column of whole numbers counts as labels too.
    """
    for fold, part in enumerate(parts):
        if part.form != parts[0].form:
            raise WorkerError(
                f"The folds' predictions cannot be averaged: fold 0 gave {parts[0].form}, and fold {fold} "
                f"gave {part.form}. Make predict return the same rows and columns for every fold."
            )
    for name, arrays in _by_column(parts):
        if is_id(name) and not _agree(arrays) and _are_reordered(arrays):
            raise WorkerError(
                f"The folds' predictions cannot be averaged: their column {name} shows the rows in "
                "different orders. Make predict keep the input's order, without shuffling."
            )
    weights = weights or [1.0] * len(parts)
    return parts[0]._replace(arrays=[_combine(arrays, weights, vote) for _, arrays in _by_column(parts)])


def whole_number_warning(parts: list[Predictions]) -> tuple[str, str] | None:
    """A warning's kind and text, if `mean` averages what may be class numbers: 0 and 2 would give 1."""
    for name, arrays in _by_column(parts):
        if not _agree(arrays) and all(map(_is_whole_column, arrays)):
            kind = "averaged_floats" if arrays[0].dtype.kind == "f" else "averaged_integers"
            return kind, (
                f"the folds disagree on whole numbers in {name}, which were averaged; if these are classes, "
                "return probabilities, or labels as text for a vote, or predict with --vote"
            )
    return None


def _is_whole_column(array: Any) -> bool:
    return array.dtype.kind in "iuf" and array.size == len(array) and bool((array == np.round(array)).all())


def _by_column(parts: list[Predictions]) -> list[tuple[str, list[Any]]]:
    return [(str(name), [part.arrays[index] for part in parts]) for index, name in enumerate(parts[0].names)]


def _agree(arrays: list[Any]) -> bool:
    return all(np.array_equal(arrays[0], other) for other in arrays[1:])


def _are_reordered(arrays: list[Any]) -> bool:
    distinct = [np.unique(array) for array in arrays]
    return len(distinct[0]) == len(arrays[0]) and _agree(distinct)


def _combine(arrays: list[Any], weights: Sequence[float], vote: bool) -> Any:
    if _agree(arrays):
        return arrays[0]
    if all(array.dtype.kind not in "iuf" or (vote and _is_whole_column(array)) for array in arrays):
        return _majority(arrays, weights)
    total = np.zeros(arrays[0].shape)
    with np.errstate(invalid="ignore", over="ignore"):
        for array, weight in zip(arrays, weights, strict=True):
            total += array * np.float64(weight)
    return total / sum(weights)


def _majority(arrays: list[Any], weights: Sequence[float]) -> Any:
    """The earliest fold breaks a tie."""
    votes = np.stack([array.reshape(-1) for array in arrays], axis=1)
    winners = votes[:, 0].copy()
    for row in np.flatnonzero((votes != votes[:, :1]).any(axis=1)):
        tally: Any = Counter()
        for label, weight in zip(votes[row].tolist(), weights, strict=True):
            tally[label] += weight
        winners[row] = tally.most_common(1)[0][0]
    return winners.reshape(arrays[0].shape)
