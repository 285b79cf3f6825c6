"""The leaderboard: trials in order, with each fold's score."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from isorun.core.records import Status
from isorun.policy import ranking
from isorun.policy.ranking import Objective, Summary
from isorun.results.result import JobResult, RunResult, TrialResult

MAX_ROWS = 2000
_MAX_CELLS = 40_000
_MAX_OTHER_METRICS = 3
_SHADES = 5


class Cell(NamedTuple):
    """A fold. Its shade rises from 1 with its standing among the trials' scores for that fold."""

    job: JobResult
    value: float | None
    shade: int


class Row(NamedTuple):
    trial: TrialResult
    rank: int | None
    score: Summary | None
    cells: list[Cell]
    flags: list[str]
    seconds: float
    peak: int


@dataclass
class Board:
    # The objective; without one, the first metric, which then ranks nothing.
    metric: str | None
    others: list[str]
    # The mean of each trial whose every fold has a finite value.
    scores: dict[int, float]
    # Where each pruned trial was heading.
    estimates: dict[int, float]
    rows: list[Row]

    @property
    def rivals(self) -> int:
        if not self.rows or self.rows[0].rank is None or not (best := self.rows[0].score):
            return 0
        return max(0, ranking.rivals(best, self.scores.values()) - 1)


def build(result: RunResult, chosen: int | None, parameters: int) -> Board:
    names = list(dict.fromkeys(name for trial in result.trials for job in trial.jobs for name in job.metrics))
    metric = result.objective.metric if result.objective else next(iter(names), None)
    final = dict.fromkeys(name for trial in result.trials for name in trial.metrics if name != metric)
    others = sorted(final, key=lambda name: not name.startswith("val_"))
    scores = _scores(result, metric or "")
    estimates = _estimates(result, metric or "", scores)
    ranks = {trial.number: rank for rank, trial in enumerate(result.ranked(), 1)}
    outlook = {n: -_merit(value, result.objective) for n, value in estimates.items() if result.objective}
    trials = sorted(
        result.trials, key=lambda t: (ranks.get(t.number, math.inf), outlook.get(t.number, math.inf))
    )
    folds = len(trials[0].jobs) if trials else 0
    limit = max(1, min(MAX_ROWS, _MAX_CELLS // (folds + parameters + 10)))
    columns = _columns(result.objective, [result.trials[number] for number in ranks], folds)
    rows = [
        Row(
            trial,
            ranks.get(trial.number),
            trial.metrics.get(metric or ""),
            [_cell(job, metric, result.objective, columns[job.fold or 0]) for job in trial.jobs],
            _flags(trial),
            sum(attempt.seconds or 0 for job in trial.jobs for attempt in job.attempts),
            max((attempt.peak_memory or 0 for job in trial.jobs for attempt in job.attempts), default=0),
        )
        for place, trial in enumerate(trials)
        if place < limit or trial.number == chosen
    ]
    return Board(metric, others[:_MAX_OTHER_METRICS], scores, estimates, rows)


def _scores(result: RunResult, metric: str) -> dict[int, float]:
    finished = (trial for trial in result.trials if trial.status is Status.SUCCEEDED)
    return {
        trial.number: summary.mean
        for trial in finished
        if (summary := trial.metrics.get(metric))
        and summary.n == len(trial.jobs)
        and math.isfinite(summary.mean)
    }


def _estimates(result: RunResult, metric: str, scores: dict[int, float]) -> dict[int, float]:
    """The mean of a pruned trial's whole folds, or else of its last reports, less those folds' ease."""
    ease: dict[int | None, list[float]] = {}
    for number, score in scores.items():
        for job in result.trials[number].jobs:
            ease.setdefault(job.fold, []).append(job.metrics[metric] - score)
    offsets = {fold: median(gaps) for fold, gaps in ease.items()}
    estimates = {}
    for trial in (trial for trial in result.trials if trial.status is Status.PRUNED):
        known = [job for job in trial.jobs if math.isfinite(job.metrics.get(metric, math.nan))]
        if jobs := [job for job in known if job.status is Status.SUCCEEDED] or known:
            estimates[trial.number] = sum(
                job.metrics[metric] - offsets.get(job.fold, 0) for job in jobs
            ) / len(jobs)
    return {number: value for number, value in estimates.items() if math.isfinite(value)}


def _merit(value: float, objective: Objective) -> float:
    return value if objective.maximize else -value


def _columns(objective: Objective | None, ranked: list[TrialResult], folds: int) -> list[list[float]]:
    if objective is None or len(ranked) < 2:
        return [[] for _ in range(folds)]
    return [
        sorted(_merit(trial.jobs[fold].metrics[objective.metric], objective) for trial in ranked)
        for fold in range(folds)
    ]


def _cell(job: JobResult, metric: str | None, objective: Objective | None, column: list[float]) -> Cell:
    value = job.metrics.get(metric or "")
    if value is None or objective is None or not column or job.status is not Status.SUCCEEDED:
        return Cell(job, value, 0)
    beaten = bisect_left(column, _merit(value, objective)) / (len(column) - 1)
    return Cell(job, value, 1 + min(_SHADES - 1, int(beaten * _SHADES)))


def _flags(trial: TrialResult) -> list[str]:
    attempts = [attempt for job in trial.jobs for attempt in job.attempts]
    cut = [
        each.batch_size
        for each in attempts
        if each.batch_size and each.batch_size < (each.requested_batch_size or 0)
    ]
    flags = [f"batch cut to {min(cut)}"] if cut else []
    if not cut and any(len(job.attempts) > 1 for job in trial.jobs):
        flags.append("retried")
    if any(warning["kind"] == "memory_growth" for attempt in attempts for warning in attempt.warnings):
        flags.append("leak")
    return flags
