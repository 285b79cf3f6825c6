"""What `isorun search tabular` varies when it is given no ranges. The first trial has the defaults."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from .settings import MODELS, Network, Trees, model_of

if TYPE_CHECKING:
    from isorun import Job


def suggest(job: Job, rows: int) -> None:
    """Add this trial's values to `job.params`. A parameter that the user gave stays as it is."""
    if find_spec("lightgbm"):
        job.suggest_categorical("model", MODELS, default=MODELS[0])
    if model_of(job.params) == "trees":
        _for_trees(job, Trees.read({}, rows))
    else:
        _for_network(job, Network.read({}, rows))


def _for_network(job: Job, usual: Network) -> None:
    if "learning_rate" not in job.params:
        job.suggest_float("lr", 0.002, 0.02, log=True, default=usual.lr)
    if "units" not in job.params:
        job.suggest_int("width", 32, max(128, usual.width), step=16, default=usual.width)
    job.suggest_int("depth", 1, 3, default=usual.depth)
    job.suggest_categorical("activation", ("relu", "gelu"), default=usual.activation)
    job.suggest_float("dropout", 0, 0.3, step=0.05, default=usual.dropout)
    job.suggest_int("bins", 1, 48, log=True, default=usual.bins)
    job.suggest_float("l1", 0.3, 10, log=True, default=usual.l1)
    job.suggest_float("l2", 0.3, 30, log=True, default=usual.l2)


def _for_trees(job: Job, usual: Trees) -> None:
    job.suggest_int("leaves", 4, 128, log=True, default=usual.leaves)
    job.suggest_int("min_leaf", 2, 60, log=True, default=usual.min_leaf)
    job.suggest_float("column_share", 0.2, 1, step=0.1, default=usual.column_share)
    job.suggest_float("row_share", 0.5, 1, step=0.1, default=usual.row_share)
    job.suggest_float("leaf_l2", 0.01, 30, log=True, default=usual.leaf_l2)
    job.suggest_categorical("random_splits", (False, True), default=usual.random_splits)
