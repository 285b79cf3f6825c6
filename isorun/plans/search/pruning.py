"""Follows a search's results, and ends the trials that cannot win."""

from __future__ import annotations

import math

from isorun.core.records import FINAL, JobRecord, Metrics, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.core.text import format_number, plural
from isorun.plans.base import PlanContext
from isorun.plans.search.fold_pruner import FoldScores
from isorun.plans.search.forecast_pruner import Forecasts
from isorun.plans.search.step_pruners import LearningCurves
from isorun.policy import ranking


def _name(settings: Settings) -> str:
    if settings.pruner not in (None, "auto"):
        return str(settings.pruner)
    if settings.jobs_per_trial > 1:
        return "folds"
    return "forecast" if settings.pruner == "auto" and len(settings.objectives) <= 1 else "none"


class Pruner:
    def __init__(self, run: PlanContext) -> None:
        self._run = run
        self.name = _name(run.settings)
        self.uses_reports = self.name in ("forecast", "median", "hyperband")
        self._seen = ranking.metrics_seen(run.trials)
        self._curves, self._forecasts = LearningCurves(), Forecasts()
        # Reports from before the first result, when it is not yet known which metric counts.
        self._early: list[tuple[int, int | None, float, Metrics]] = []
        # One for each objective, from when a job has returned them.
        self._scores: list[FoldScores] = []
        self._front: list[TrialRecord] = []
        self._find_objectives()
        for report in run.past_reports() if self.uses_reports else ():
            attempts = run.trials[report.trial].job(report.fold).attempts
            if all(each.version == run.version for each in attempts if each.number == report.attempt):
                self._add(report.trial, report.fold, report.step, report.metrics)
        for trial in run.trials if self.uses_reports and self._scores else ():
            for job in (job for job in trial.jobs if job.status is Status.SUCCEEDED):
                self._finish(trial, job)

    @property
    def scores(self) -> FoldScores | None:
        """The folds' scores on the first objective."""
        return self._scores[0] if self._scores else None

    def _find_objectives(self) -> None:
        settings = self._run.settings
        self.objectives = ranking.objectives_among(settings, self._seen)
        if all(objective.metric in self._seen for objective in self.objectives.all):
            self._scores = [FoldScores(each, settings.jobs_per_trial) for each in self.objectives.all]
            for trial in self._run.trials:
                self._record(trial)
            while self._scores and self._early:
                self._add(*self._early.pop(0))

    def _record(self, trial: TrialRecord) -> None:
        """Only a trial that meets the requirements may lead, and so get others pruned."""
        finished = (job for job in trial.jobs if job.status is Status.SUCCEEDED)
        if any(each.version != self._run.version for job in finished for each in job.attempts[-1:]):
            return  # Other code gave these scores, so they neither prune a trial nor get this one pruned.
        may_lead = bool(self.objectives.ranked([trial]))
        for scores in self._scores:
            scores.record(trial, may_lead)
        if may_lead and len(self._scores) > 1:
            self._front = self.objectives.front([*self._front, trial])

    def _add(self, trial: int, fold: int | None, step: float, metrics: Metrics) -> bool:
        if self.scores is None:
            self._early.append((trial, fold, step, metrics))
        elif self.scores.objective.metric in metrics:
            self._curves.add(trial, fold, step, self.scores.objective.loss(metrics))
            return True
        return False

    def _finish(self, trial: TrialRecord, job: JobRecord) -> None:
        """Compare later jobs with this one's curve, unless it misses a requirement."""
        curve, final = self._curves.of(trial.number, job.fold), self._scores[0].objective.loss(job.metrics)
        if not all(
            each.is_met(job.metrics.get(each.metric, math.nan)) for each in self.objectives.requirements
        ):
            self._curves.forget(trial.number, job.fold)
        elif curve:
            self._curves.finish(trial.number, job.fold)
            if math.isfinite(final):
                self._forecasts.finish(trial.number, job.fold, curve, final)

    def reported(self, trial: TrialRecord, fold: int | None, step: float, metrics: Metrics) -> None:
        if not (self.uses_reports and self._add(trial.number, fold, step, metrics) and self.scores):
            return
        # Good scores on whole folds outweigh a slow start on the next one.
        if (finding := self._finding(trial, fold, step)) and not self.scores.above_median(trial.number):
            metric = self.scores.objective.metric
            where = f"step {step}" + ("" if fold is None else f" of fold {fold}")
            reason = f"{metric} {format_number(metrics[metric])} at {where} {finding}"
            self._run.close_trial(trial.number, Status.PRUNED, reason)

    def _finding(self, trial: TrialRecord, fold: int | None, step: float) -> str | None:
        """Why the job's curve so far is not good enough, if it is not."""
        if self.name == "median":
            return "is behind the median" if self._curves.below_median(trial.number, fold, step) else None
        if self.name == "hyperband":
            behind = self._curves.misses_rung(trial.number, fold, step)
            return "is behind the best third of its bracket" if behind else None
        if self._forecasts.hopeless(fold, self._curves.of(trial.number, fold)):
            return f"is unlikely to catch trial {self._forecasts.leader(fold)[1]}"
        return None

    def ended(self, trial: TrialRecord, job: JobRecord) -> None:
        if job.status is not Status.SUCCEEDED:
            return
        if self.scores is None:
            self._seen |= job.metrics.keys()
            self._find_objectives()
        else:
            self._record(trial)
        if self.scores is None or not self.uses_reports:
            return
        if self._run.settings.pruner != "auto" and not self._curves.of(trial.number, job.fold):
            metric = self.scores.objective.metric
            self._run.warn(
                f"--pruner {self.name} needs job.report(step, {metric}=...) or job.callbacks(), "
                f"and a job never reported {metric}."
            )
        self._finish(trial, job)

    def review(self, trial: TrialRecord) -> None:
        """Close an open trial if its folds so far show that it has failed or cannot win."""
        if trial.status not in FINAL and (verdict := self._verdict(trial)):
            self._run.close_trial(trial.number, *verdict)

    def _verdict(self, trial: TrialRecord) -> tuple[Status, str] | None:
        for job in trial.jobs:
            name = "its job" if job.fold is None else f"fold {job.fold}"
            if job.status is Status.FAILED:
                return Status.FAILED, f"{name} failed: {job.attempts[-1].outcome}"
            for scores in self._scores if job.status is Status.SUCCEEDED else ():
                if not math.isfinite(scores.objective.loss(job.metrics)):
                    return Status.FAILED, f"{name} has no finite {scores.objective.metric}"
        if self.name != "folds" or not (first := self.scores):
            return None
        gaps = first.gaps(trial.number)
        folds = plural(len(gaps), "fold")
        if len(self._scores) == 1 and first.hopeless(trial.number):
            return (
                Status.PRUNED,
                f"{format_number(sum(gaps) / len(gaps))} behind trial {first.leader} after {folds}",
            )
        for rival in self._front:
            differing = [scores for scores in self._scores if any(scores.gaps(trial.number, rival.number))]
            if differing and all(scores.hopeless(trial.number, rival.number) for scores in differing):
                return Status.PRUNED, f"ahead of trial {rival.number} on no objective after {folds}"
        return None

    def estimate(self, trial: TrialRecord) -> float:
        """A pruned trial's mean loss over all folds, judged by those that it finished. Else NaN."""
        return self.scores.estimate(trial.number) if self.scores else math.nan

    def _stopped_curve(self, trial: TrialRecord) -> tuple[int | None, dict[float, float]]:
        curves = ((job.fold, self._curves.of(trial.number, job.fold)) for job in trial.jobs)
        return next((pair for pair in curves if pair[1]), (None, {}))

    def last_report(self, trial: TrialRecord) -> float:
        """The best loss that a trial reported before it was stopped in its first fold. Else NaN."""
        return next(reversed(self._stopped_curve(trial)[1].values()), math.nan)

    def forecast(self, trial: TrialRecord) -> tuple[float, float]:
        """The mean loss that such a trial was heading for, and its standard error. Else NaN."""
        fold, curve = self._stopped_curve(trial)
        if not curve or not self.scores:
            return math.nan, 0.0
        loss, error = self._forecasts.estimate(fold, curve)
        return loss - self.scores.hardness(fold or 0), error
