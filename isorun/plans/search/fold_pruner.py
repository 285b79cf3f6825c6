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
        # Each trial that has led, in turn.
        self._leaders: list[int] = []
        self.leader: int | None = None

    def record(self, trial: TrialRecord, may_lead: bool) -> None:
        losses = {
            job.fold or 0: loss
            for job in trial.jobs
            if job.status is Status.SUCCEEDED and math.isfinite(loss := self.objective.loss(job.metrics))
        }
        self._losses[trial.number] = losses
        self._noise = None
        if may_lead:
            self._complete[trial.number] = losses
            if self.leader is None or sum(losses.values()) < sum(self._losses[self.leader].values()):
                self.leader = trial.number
                self._leaders.append(trial.number)

    def gaps(self, number: int, rival: int | None = None) -> list[float]:
        """How far a trial trails the leader, or `rival`, on each fold that it has finished."""
        if self.leader is None:
            return []
        lead = self._losses[self.leader if rival is None else rival]
        return [loss - lead[fold] for fold, loss in self._losses.get(number, {}).items()]

    def estimate(self, number: int) -> float:
        """A trial's mean loss over all folds, if it went on as it began. NaN if it finished none.

        It is measured from the leader of its own time, so that a resumed search gets the same figure.
        """
        rival = next((leader for leader in reversed(self._leaders) if leader < number), self.leader)
        if rival is None or not (gaps := self.gaps(number, rival)):
            return math.nan
        return _mean(list(self._losses[rival].values())) + _mean(gaps)

    def hardness(self, fold: int) -> float:
        """How much higher the leader's loss is on this fold than on average."""
        lead = {} if self.leader is None else self._losses[self.leader]
        return lead[fold] - _mean(list(lead.values())) if lead else 0.0

    def hopeless(self, number: int, rival: int | None = None) -> bool:
        """Whether a trial trails by more than its remaining folds are likely to make up."""
        gaps = self.gaps(number, rival)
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
