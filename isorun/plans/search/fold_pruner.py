"""Compares trials fold by fold, so that a hard fold counts against no one."""

from __future__ import annotations

import heapq
import math
from statistics import median

from isorun.core.records import Status, TrialRecord
from isorun.policy.ranking import Objective

# A trial is dropped once it trails the leader by more than this many standard errors.
MARGIN = 1.0
# The noise is judged from this many of the leader's closest rivals, since poor trials are noisier.
_RIVALS = 5

Losses = dict[int, float]


class FoldScores:
    """Each trial's finished folds, as losses: lower is better."""

    def __init__(self, objective: Objective, folds: int) -> None:
        self.objective, self._folds = objective, folds
        self._losses: dict[int, Losses] = {}
        self._complete: dict[int, Losses] = {}
        self._noise: float | None = None
        self.leader: int | None = None

    def record(self, trial: TrialRecord) -> None:
        losses = {
            job.fold or 0: loss
            for job in trial.jobs
            if job.status is Status.SUCCEEDED and math.isfinite(loss := self.objective.loss(job.metrics))
        }
        self._losses[trial.number] = losses
        self._noise = None
        if trial.status is Status.SUCCEEDED and len(losses) == self._folds:
            self._complete[trial.number] = losses
            if self.leader is None or sum(losses.values()) < sum(self._losses[self.leader].values()):
                self.leader = trial.number

    def gaps(self, number: int) -> list[float]:
        """How far it trails the leader, on each fold that it has finished."""
        if self.leader is None:
            return []
        lead = self._losses[self.leader]
        return [loss - lead[fold] for fold, loss in self._losses.get(number, {}).items()]

    def estimate(self, number: int) -> float | None:
        """Its mean loss over all folds, if it went on as it began."""
        if self.leader is None or not (gaps := self.gaps(number)):
            return None
        return _mean(list(self._losses[self.leader].values())) + _mean(gaps)

    def hopeless(self, number: int) -> bool:
        """Whether it trails by more than its remaining folds are likely to make up."""
        gaps = self.gaps(number)
        if not 0 < len(gaps) < self._folds or (gap := _mean(gaps)) <= 0:
            return False
        if self._noise is None:
            self._noise = self._typical_noise()
        return gap > MARGIN * self._noise * math.sqrt(1 / len(gaps) - 1 / self._folds)

    def above_median(self, number: int) -> bool:
        """Whether its finished folds are as good as the same folds of the median complete trial."""
        own = self._losses.get(number)
        if not own or not self._complete:
            return False
        return sum(own.values()) <= median(
            sum(other[fold] for fold in own) for other in self._complete.values()
        )

    def _typical_noise(self) -> float:
        """How much the gap between two good trials varies from fold to fold. Infinite until that is known."""
        all_gaps = (self.gaps(number) for number, losses in self._losses.items() if len(losses) > 1)
        rivals = heapq.nsmallest(_RIVALS, filter(any, all_gaps), key=_mean)
        return median(map(_deviation, rivals)) if rivals else math.inf


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _deviation(values: list[float]) -> float:
    mean = _mean(values)
    return math.hypot(*(value - mean for value in values)) / math.sqrt(len(values) - 1)
