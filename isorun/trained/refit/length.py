"""How long a trial's folds found it best to train."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from isorun.policy.ranking import Objective
from isorun.results.result import JobResult
from isorun.results.trial_refs import RunTrial
from isorun.store.ledger import Ledger

# The metric by which a worker states the length itself, as after a library's own early stopping.
BEST_EPOCHS = "best_epochs"
# More fits than this in one job are the steps of a loop, and not stages with lengths of their own.
_MAX_STAGES = 10

_Curves = dict[str, dict[float, float]]


class Length(NamedTuple):
    """`epochs` is None if the folds left no evidence. `fit_epochs` has each fit's length, or 0."""

    epochs: int | None
    fit_epochs: list[float]


def best_length(source: RunTrial) -> Length:
    """The median over the folds."""
    jobs = source.trial.jobs
    fits = [job.attempts[-1].fit_epochs for job in jobs]
    same_count = len({len(each) for each in fits}) == 1
    if same_count and 1 < len(fits[0]) <= _MAX_STAGES and any(max(each) > 1 for each in fits):
        stages = [_middle(stage) if any(stage) else 0 for stage in zip(*fits, strict=True)]
        return Length(math.ceil(next(filter(None, reversed(stages)))), stages)
    curves = _curves(source)
    lengths = [_of_fold(job, curves[job.fold], source.result.objective) for job in jobs]
    if not (known := [length for length in lengths if length]):
        return Length(None, [])
    middle = _middle(known)
    return Length(math.ceil(middle), [middle] if same_count and len(fits[0]) == 1 else [])


def is_unknown(source: RunTrial) -> bool:
    """Whether the folds know their best steps, but not how many epochs those are."""
    return all(job.attempts[-1].length == 0 and BEST_EPOCHS not in job.metrics for job in source.trial.jobs)


def _middle(lengths: Sequence[float]) -> float:
    """Whole epochs, unless the folds were validated within theirs."""
    middle = median(lengths)
    return max(1, math.ceil(middle)) if all(each == int(each) for each in lengths) else middle


def _curves(source: RunTrial) -> dict[int | None, _Curves]:
    """Each fold's reported values, by metric and step."""
    last_steps = {job.fold: job.attempts[-1].last_step for job in source.trial.jobs}
    curves: dict[int | None, _Curves] = {fold: {} for fold in last_steps}
    with Ledger(source.result.folder.ledger) as ledger:
        for report in (report for report in ledger.reports() if report.trial == source.trial.number):
            # An earlier attempt may have gone further than the one that succeeded.
            if (last := last_steps[report.fold]) is not None and report.step <= last:
                for name, value in report.metrics.items():
                    curves[report.fold].setdefault(name, {})[report.step] = value
    return curves


def _of_fold(job: JobResult, curves: _Curves, objective: Objective | None) -> float | None:
    """What the worker says, else the epoch whose weights it restored, else the best step of its curve."""
    if math.isfinite(stated := job.metrics.get(BEST_EPOCHS, math.nan)):
        return math.ceil(stated)
    if (length := job.attempts[-1].length) is not None:
        return length
    steps = {step for curve in curves.values() for step in curve}
    from_zero = 0 in steps
    kept = job.attempts[-1].fit_epochs
    if len(kept) == 1 and (not steps or kept[0] < max(steps) + from_zero):
        return kept[0]
    for watched in filter(None, (objective, Objective("val_loss", False))):
        losses = {
            step: watched.loss({watched.metric: v}) for step, v in curves.get(watched.metric, {}).items()
        }
        if finite := [(loss, -step) for step, loss in losses.items() if math.isfinite(loss)]:
            # A single report is a final score, and says nothing about the length.
            return -min(finite)[1] + from_zero if len(finite) > 1 else None
    return None
