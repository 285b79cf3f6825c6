"""Sums up a trial's folds, and ranks trials by their objectives and requirements."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

from isorun.core.objectives import Objective as Objective
from isorun.core.objectives import Requirement, usual_objective
from isorun.core.records import FINAL, Status, TrialRecord
from isorun.core.settings import Settings


class Summary(NamedTuple):
    """A metric over folds. `std` is the sample standard deviation, and 0 for one fold."""

    mean: float
    std: float
    n: int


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


def metrics_seen(trials: Iterable[TrialRecord]) -> set[str]:
    """The names that succeeded jobs returned."""
    jobs = (job for trial in trials for job in trial.jobs if job.status is Status.SUCCEEDED)
    return {name for job in jobs for name in job.metrics}


def mean_of(trial: TrialRecord, metric: str) -> float:
    """The mean over the trial's folds. NaN if one of them lacks the metric."""
    return sum(job.metrics.get(metric, math.nan) for job in trial.jobs) / len(trial.jobs)


def score(trial: TrialRecord, objective: Objective) -> float | None:
    """The mean over its folds, if every one succeeded with a finite value."""
    if trial.status is not Status.SUCCEEDED:
        return None
    return mean if math.isfinite(mean := mean_of(trial, objective.metric)) else None


class Objectives(NamedTuple):
    """Ranks a run's trials. Leaderboards, exports, `--keep` and `clean` all take their order from it."""

    # In the user's order. Empty if the user named none and the jobs returned no usual metric.
    all: tuple[Objective, ...] = ()
    requirements: tuple[Requirement, ...] = ()

    @property
    def first(self) -> Objective | None:
        return self.all[0] if self.all else None

    @property
    def metrics(self) -> list[str]:
        """The objectives' metrics, then the required ones."""
        return list(dict.fromkeys([each.metric for each in self.all] + [r.metric for r in self.requirements]))

    def losses(self, trial: TrialRecord) -> tuple[float, ...] | None:
        """Its score on each objective, where lower is better. None unless it has them all."""
        if trial.status is not Status.SUCCEEDED:
            return None
        losses = tuple(each.loss({each.metric: mean_of(trial, each.metric)}) for each in self.all)
        return losses if all(map(math.isfinite, losses)) else None

    def unmet(self, trial: TrialRecord) -> list[Requirement]:
        """The requirements that the means of a complete trial miss."""
        return [each for each in self.requirements if not each.is_met(mean_of(trial, each.metric))]

    def _by_losses(self, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
        scored = [(losses, trial) for trial in trials if (losses := self.losses(trial)) is not None]
        return [trial for _, trial in sorted(scored, key=lambda pair: pair[0])]

    def ranked(self, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
        """The trials that have scores and meet the requirements, best first.

        Later objectives break a tie on the first, and then the earlier trial wins.
        """
        return [trial for trial in self._by_losses(trials) if not self.unmet(trial)] if self.all else []

    def shortfall(self, trial: TrialRecord) -> float:
        """By how much a complete trial misses the requirements in all, as fractions of their limits."""
        total = sum(r.excess(mean_of(trial, r.metric)) / (abs(r.limit) or 1) for r in self.unmet(trial))
        return math.inf if math.isnan(total) else total

    def near_misses(self, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
        """The trials that have scores but miss a requirement, nearest first."""
        scored = self._by_losses(trials) if self.requirements else []
        return sorted(filter(self.unmet, scored), key=self.shortfall)

    def best(self, trials: list[TrialRecord]) -> TrialRecord | None:
        return next(iter(self.ranked(trials)), None)

    def front(self, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
        """The ranked trials that no other matches on every objective and beats on one, best first."""
        front: dict[tuple[float, ...], list[TrialRecord]] = {}
        for trial in self.ranked(trials):
            own = self.losses(trial) or ()
            if own in front or not any(all(map(operator.le, other, own)) for other in reversed(front)):
                front.setdefault(own, []).append(trial)
        return [trial for equals in front.values() for trial in equals]

    def surplus(self, trials: list[TrialRecord], keep: int) -> list[TrialRecord]:
        """The trials whose models may be deleted, so that the best `keep` and the front stay.

        If no trial can be ranked, only pruned ones may go.
        """
        held = sorted((t for t in trials if is_over(t) and not t.discarded), key=lambda trial: trial.number)
        order = [*self.ranked(held), *self.near_misses(held)] if self.all else []
        kept = {trial.number for trial in order[:keep] + (self.front(held) if len(self.all) > 1 else [])}
        return [
            trial for trial in held if trial.number not in kept and (kept or trial.status is Status.PRUNED)
        ]


def objectives_among(settings: Settings, seen: set[str]) -> Objectives:
    """The run's own objectives, or else the first usual one among the metrics `seen`."""
    chosen = settings.objectives or usual_objective(seen)
    return Objectives(tuple(chosen), tuple(settings.requirements))


def objectives_of(settings: Settings, trials: Iterable[TrialRecord]) -> Objectives:
    return objectives_among(settings, set() if settings.objective else metrics_seen(trials))


def best(settings: Settings, trials: list[TrialRecord]) -> TrialRecord | None:
    """The best trial. A run of one trial needs no objective to have one."""
    objectives = objectives_of(settings, trials)
    if len(trials) == 1 and not settings.objective:
        return trials[0] if trials[0].status is Status.SUCCEEDED and not objectives.unmet(trials[0]) else None
    return objectives.best(trials)


def is_over(trial: TrialRecord) -> bool:
    """Whether it has ended, and so have all its processes."""
    return trial.status in FINAL and all(job.status is not Status.RUNNING for job in trial.jobs)
