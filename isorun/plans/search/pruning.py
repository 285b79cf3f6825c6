"""Follows a search's results, and ends the trials that cannot win."""

from __future__ import annotations

import math

from isorun.core.records import FINAL, JobRecord, Metrics, Status, TrialRecord
from isorun.core.text import format_number, plural
from isorun.plans.base import PlanContext
from isorun.plans.search.fold_pruner import FoldScores
from isorun.plans.search.step_pruners import LearningCurves
from isorun.policy import ranking


class Pruner:
    def __init__(self, run: PlanContext) -> None:
        self._run = run
        self.name = run.settings.pruner or ("folds" if run.settings.jobs_per_trial > 1 else "none")
        self.uses_reports = self.name in ("median", "hyperband")
        self._seen = ranking.metrics_seen(run.trials)
        self._curves = LearningCurves()
        # Reports from before the first result, when it is not yet known which metric counts.
        self._early: list[tuple[int, int | None, float, Metrics]] = []
        # None until a job has returned the objective.
        self.scores: FoldScores | None = None
        self._find_objective()
        for report in run.past_reports() if self.uses_reports else ():
            self._add(report.trial, report.fold, report.step, report.metrics)
        for trial in run.trials:
            for job in (job for job in trial.jobs if job.status is Status.SUCCEEDED):
                self._curves.finish(trial.number, job.fold)

    def _find_objective(self) -> None:
        settings = self._run.settings
        objective = ranking.objectives_among(settings, self._seen).first
        if objective and objective.metric in self._seen:
            self.scores = FoldScores(objective, settings.jobs_per_trial)
            for trial in self._run.trials:
                self.scores.record(trial)
            while self._early:
                self._add(*self._early.pop(0))

    def _add(self, trial: int, fold: int | None, step: float, metrics: Metrics) -> bool:
        if self.scores is None:
            self._early.append((trial, fold, step, metrics))
        elif self.scores.objective.metric in metrics:
            self._curves.add(trial, fold, step, self.scores.objective.loss(metrics))
            return True
        return False

    def reported(self, trial: TrialRecord, fold: int | None, step: float, metrics: Metrics) -> None:
        if not (self.uses_reports and self._add(trial.number, fold, step, metrics) and self.scores):
            return
        test = self._curves.below_median if self.name == "median" else self._curves.misses_rung
        # Whole folds outweigh a slow start on the next one.
        if test(trial.number, fold, step) and not self.scores.above_median(trial.number):
            metric = self.scores.objective.metric
            where = f"step {step}" + ("" if fold is None else f" of fold {fold}")
            rivals = "the median" if self.name == "median" else "the best third of its bracket"
            reason = f"{metric} {format_number(metrics[metric])} at {where} is behind {rivals}"
            self._run.close_trial(trial.number, Status.PRUNED, reason)

    def ended(self, trial: TrialRecord, job: JobRecord) -> None:
        if job.status is not Status.SUCCEEDED:
            return
        if self.scores is None:
            self._seen |= job.metrics.keys()
            self._find_objective()
        if self.scores is None:
            return
        self.scores.record(trial)
        if self.uses_reports and not self._curves.finish(trial.number, job.fold):
            metric = self.scores.objective.metric
            self._run.warn(
                f"--pruner {self.name} needs job.report(step, {metric}=...) or job.callbacks(), "
                f"and a job never reported {metric}."
            )

    def review(self, trial: TrialRecord) -> None:
        """Close an open trial if what its folds have shown so far is enough."""
        if trial.status not in FINAL and (verdict := self._verdict(trial)):
            self._run.close_trial(trial.number, *verdict)

    def _verdict(self, trial: TrialRecord) -> tuple[Status, str] | None:
        scores = self.scores
        for job in trial.jobs:
            name = "its job" if job.fold is None else f"fold {job.fold}"
            if job.status is Status.FAILED:
                return Status.FAILED, f"{name} failed: {job.attempts[-1].outcome}"
            scored = job.status is Status.SUCCEEDED
            if scored and scores and not math.isfinite(scores.objective.loss(job.metrics)):
                return Status.FAILED, f"{name} has no finite {scores.objective.metric}"
        if scores and self.name == "folds" and scores.hopeless(trial.number):
            gaps = scores.gaps(trial.number)
            gap, folds = format_number(sum(gaps) / len(gaps)), plural(len(gaps), "fold")
            return Status.PRUNED, f"{gap} behind trial {scores.leader} after {folds}"
        return None

    def outlook(self, trial: TrialRecord) -> tuple[float | None, float | None]:
        """For the sampler: an ended trial's mean loss, real or estimated, or else its last reported one."""
        if self.scores is None or trial.status is Status.FAILED:
            return None, None
        objective = self.scores.objective
        if trial.status is Status.SUCCEEDED:
            score = ranking.score(trial, objective)
            return None if score is None else objective.loss({objective.metric: score}), None
        estimate = self.scores.estimate(trial.number)
        if estimate is not None and math.isfinite(estimate):
            return estimate, None
        return None, next(filter(math.isfinite, (objective.loss(job.metrics) for job in trial.jobs)), None)
