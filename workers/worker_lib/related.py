"""Keep related rows, such as copies of one, in one fold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from isorun import Job

Numbers = NDArray[np.intp]


def linked(count: int, ones: Any, others: Any) -> Numbers:
    """A number for each of `count` things, shared by those that a chain of the given pairs joins."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    links = sparse.coo_matrix((np.ones(len(ones), bool), (ones, others)), (count, count))
    return np.asarray(connected_components(links, directed=False)[1], np.intp)


def joined(groups: Numbers, copies: Numbers) -> Numbers:
    """`groups`, with those made one that share a copy, unless that chains too many together to fill folds."""
    start = int(groups.max()) + 1
    merged = linked(start + int(copies.max()) + 1, groups, start + copies)[groups]
    chained = (
        2 * len(np.unique(merged)) < len(np.unique(groups)) and np.bincount(merged).max() > len(groups) / 5
    )
    return groups if chained else merged


def split_sets(job: Job, sets: Numbers, classes: NDArray[Any] | None) -> tuple[Numbers, Numbers]:
    """Positions for training and validation, with each set whole.

    One row stands for each set, since scikit-learn's group splitters take minutes over so many groups.
    """
    _, first, numbers = np.unique(sets, return_index=True, return_inverse=True)
    enough = classes is not None and np.bincount(classes[first]).max() >= (job.folds or 5)
    fit, val = job.split(len(first), stratify=classes[first] if classes is not None and enough else None)
    return np.flatnonzero(np.isin(numbers, fit)), np.flatnonzero(np.isin(numbers, val))
