"""Prediction: a child for each fold's model, and then a last one that needs all their results."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from isorun.core.protocol import Spec
from isorun.core.records import FINAL, JobRecord, Params, Status, TrialRecord
from isorun.plans.base import Plan, PlanContext


class ScoringPlan(Plan):
    def __init__(self, run: PlanContext, points: list[Params], adjust: Callable[[Spec], Spec]) -> None:
        self._run, self._adjust = run, adjust
        self._waiting = deque(run.add_trial(point).number for point in points)

    def propose(self) -> tuple[int, int | None] | None:
        folds = self._run.trials[:-1]
        if len(self._waiting) > 1 or (self._waiting and all(f.status is Status.SUCCEEDED for f in folds)):
            return self._waiting.popleft(), None
        return None

    def spec_for(self, trial: TrialRecord, spec: Spec) -> Spec:
        return self._adjust(spec)

    def jobs_left(self) -> int:
        return len(self._waiting)

    def trials_planned(self) -> int:
        return len(self._run.trials)

    def ended(self, trial: TrialRecord, job: JobRecord) -> None:
        """A mean that lacks a fold is another model's, so one failure ends it all."""
        if job.status is not Status.SUCCEEDED:
            self._waiting.clear()
            for other in self._run.trials:
                if other.status not in FINAL:
                    self._run.close_trial(other.number, Status.PRUNED, "another fold failed")
