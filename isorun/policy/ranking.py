"""Sums up a trial's folds, and orders trials."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from isorun.core.records import FINAL, Metrics, Status, TrialRecord
from isorun.core.settings import Settings


class Summary(NamedTuple):
    """A metric over folds. `std` is the sample standard deviation, and 0 for one fold."""

    mean: float
    std: float
    n: int


class Objective(NamedTuple):
    metric: str
    maximize: bool

    def loss(self, metrics: Metrics) -> float:
        """The metric, turned so that lower is better. NaN if it is missing."""
        value = metrics.get(self.metric, math.nan)
        return -value if self.maximize else value


# What ranks trials when the user names nothing.
_USUAL = [
    Objective("val_accuracy", True),
    Objective("val_loss", False),
    Objective("accuracy", True),
    Objective("loss", False),
]


def summarise(trial: TrialRecord) -> dict[str, Summary]:
    """Each metric over the folds that succeeded. One NaN makes the mean NaN."""
    columns: dict[str, list[float]] = {}
    for job in trial.jobs:
        if job.status is Status.SUCCEEDED:
            for name, value in job.metrics.items():
                columns.setdefault(name, []).append(value)
    summaries = {}
    for name, values in columns.items():
        mean = sum(values) / len(values)
        spread = sum((value - mean) * (value - mean) for value in values) / max(1, len(values) - 1)
        summaries[name] = Summary(mean, math.sqrt(spread), len(values))
    return summaries


def objective_of(settings: Settings, trials: Iterable[TrialRecord]) -> Objective | None:
    return objective_among(settings, set() if settings.objective else metrics_seen(trials))


def metrics_seen(trials: Iterable[TrialRecord]) -> set[str]:
    """The names that succeeded jobs returned."""
    jobs = (job for trial in trials for job in trial.jobs if job.status is Status.SUCCEEDED)
    return {name for job in jobs for name in job.metrics}


def objective_among(settings: Settings, seen: set[str]) -> Objective | None:
    if settings.objective:
        return Objective(settings.objective, settings.maximize is not None)
    return next((usual for usual in _USUAL if usual.metric in seen), None)


def score(trial: TrialRecord, objective: Objective) -> float | None:
    """The mean over its folds, if every one succeeded with a finite value."""
    if trial.status is not Status.SUCCEEDED:
        return None
    mean = sum(job.metrics.get(objective.metric, math.nan) for job in trial.jobs) / len(trial.jobs)
    return mean if math.isfinite(mean) else None


def ranked(trials: Iterable[TrialRecord], objective: Objective) -> list[TrialRecord]:
    """The trials that have a score, best first. The earlier one wins a tie."""
    scored = [(value, trial) for trial in trials if (value := score(trial, objective)) is not None]
    return [trial for _, trial in sorted(scored, key=lambda pair: pair[0], reverse=objective.maximize)]


def rivals(leader: Summary, means: Iterable[float]) -> int:
    """How many of the other trials' `means` trail the leader by no more than its own folds differ."""
    return sum(abs(leader.mean - mean) <= leader.std for mean in means) if leader.n > 1 else 0


def best(settings: Settings, trials: list[TrialRecord]) -> TrialRecord | None:
    if len(trials) == 1 and not settings.objective:
        return trials[0] if trials[0].status is Status.SUCCEEDED else None
    objective = objective_of(settings, trials)
    return next(iter(ranked(trials, objective)), None) if objective else None


def is_over(trial: TrialRecord) -> bool:
    """Whether it has ended, and so have all its processes."""
    return trial.status in FINAL and all(job.status is not Status.RUNNING for job in trial.jobs)


def surplus(trials: list[TrialRecord], objective: Objective | None, keep: int) -> list[TrialRecord]:
    """The trials whose models may go, so that the best `keep` stay. With no ranking, none may."""
    held = sorted((t for t in trials if is_over(t) and not t.discarded), key=lambda trial: trial.number)
    kept = {trial.number for trial in ranked(held, objective)[:keep]} if objective else set()
    return [trial for trial in held if trial.number not in kept and (kept or trial.status is Status.PRUNED)]
