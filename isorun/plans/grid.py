"""`isorun run`: every combination of the parameters' values, on every fold."""

from __future__ import annotations

import random
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from isorun.config.space import Space, identity
from isorun.core.protocol import Spec
from isorun.core.questions import Question, Suggest
from isorun.core.records import FINAL, JobRecord, Params, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.plans.base import Plan, PlanContext
from isorun.plans.limits import Budget, Keep
from isorun.plans.missing_metrics import MetricCheck

# After this many failed jobs in a row, the next job comes from another part of the grid.
_FAILURES_IN_A_ROW = 2


def points(settings: Settings) -> list[Params]:
    if settings.points is not None:
        return settings.points
    return list(Space(settings.params).points())


class GridPlan(Plan):
    def __init__(self, run: PlanContext) -> None:
        known = {identity(trial.given) for trial in run.trials}
        for params in points(run.settings):
            if identity(params) not in known:
                run.add_trial(params)
        self._trials = len(run.trials)

        def wanted(job: JobRecord) -> bool:
            return job.status not in FINAL and (not run.only_folds or job.fold in run.only_folds)

        self._pending = OrderedDict(
            (trial.number, folds)
            for trial in run.trials
            if (folds := [job.fold for job in reversed(trial.jobs) if wanted(job)])
        )
        self._left = sum(map(len, self._pending.values()))
        self._failures = 0
        self._random = random.Random(0)
        self._run, self._keep, self._budget = run, Keep(run), Budget(run.settings.time_budget)
        self._metric_check = MetricCheck(run)

    def propose(self) -> tuple[int, int | None] | None:
        if not self._pending:
            return None
        trial = self._next_trial()
        fold = self._pending[trial].pop()
        if not self._pending[trial]:
            del self._pending[trial]
        self._left -= 1
        return trial, fold

    def _next_trial(self) -> int:
        """Jump ahead after failures, so that one bad corner of the grid does not stop the whole run."""
        if self._failures < _FAILURES_IN_A_ROW:
            return next(iter(self._pending))
        if self._failures % 2 == 0:
            return next(reversed(self._pending))
        return self._random.choice(list(self._pending))

    def jobs_left(self) -> int:
        return self._left

    def trials_planned(self) -> int:
        return self._trials

    def spec_for(self, trial: TrialRecord, spec: Spec) -> Spec:
        return replace(spec, params=trial.given) if trial.distributions else spec

    def asked(self, trial: TrialRecord, question: Question, answer: Callable[[Any], None]) -> None:
        """Nothing is searched, so a parameter that was not given takes its default."""
        assert isinstance(question, Suggest)
        if question.name not in trial.params:
            self._run.define(trial, question.name, question.distribution, question.default)
        answer(trial.params[question.name])

    def ended(self, trial: TrialRecord, job: JobRecord) -> None:
        self._failures = self._failures + 1 if job.status is Status.FAILED else 0
        self._metric_check.ended(job)
        self._keep.ended(trial)

    def closed(self, trial: TrialRecord) -> None:
        self._left -= len(self._pending.pop(trial.number, ()))

    def tick(self) -> None:
        if self._budget.left <= 0 and any(trial.status not in FINAL for trial in self._run.trials):
            self._run.halt(f"{self._budget} ran out", interrupt=True)
