"""The leaderboard that the terminal, the notebook and the web page all draw: its rows and its remarks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from statistics import median
from typing import NamedTuple

from isorun.core.notes import NoteKind
from isorun.core.records import Status
from isorun.core.text import format_number, plain, plural
from isorun.core.units import format_duration, format_size
from isorun.policy import paired, ranking
from isorun.policy.ranking import Summary
from isorun.results import derived
from isorun.results.result import RunResult, TrialResult

_MAX_FRONT = 20


class Row(NamedTuple):
    """One trial's line in the leaderboard."""

    trial: TrialResult
    # From 1. None if the trial has no score, or no metric ranks the run.
    rank: int | None
    # Only a run with several objectives marks its front.
    on_front: bool = False
    # The requirements that a complete trial misses, as the user wrote them.
    unmet: tuple[str, ...] = ()
    # Which version of the code and the data trained it, if the run has several.
    version: str | None = None

    @property
    def jobs_done(self) -> int:
        return sum(job.status is Status.SUCCEEDED for job in self.trial.jobs)

    @property
    def seconds(self) -> float:
        return sum(attempt.seconds or 0.0 for job in self.trial.jobs for attempt in job.attempts)

    @property
    def peak_memory(self) -> int:
        return max((each.peak_memory or 0 for job in self.trial.jobs for each in job.attempts), default=0)

    @property
    def flags(self) -> list[str]:
        """Short labels for what happened on the way: a smaller batch, a retry, a memory leak."""
        attempts = [attempt for job in self.trial.jobs for attempt in job.attempts]
        cut = [
            each.batch_size
            for each in attempts
            if each.batch_size and each.batch_size < (each.requested_batch_size or 0)
        ]
        flags = [f"batch cut to {min(cut)}"] if cut else []
        if not cut and any(len(job.attempts) > 1 for job in self.trial.jobs):
            flags.append("retried")
        if any(warning["kind"] == "memory_growth" for attempt in attempts for warning in attempt.warnings):
            flags.append("leak")
        return [*flags, self.version] if self.version else flags

    def score_text(self, metric: str) -> str:
        """Mean ± std, in parentheses if some folds are missing, since the others may be the easy ones."""
        text = spread(self.trial.metrics.get(metric), formatter(self.trial, metric))
        return text if self.jobs_done == len(self.trial.jobs) or not text else f"({text})"


class Leaderboard:
    """A run's trials in the order in which every view lists them."""

    def __init__(self, result: RunResult) -> None:
        self.result = result

    @cached_property
    def metric(self) -> str | None:
        """The objective. Without one, the first metric, which is shown but ranks nothing."""
        if self.result.objective:
            return self.result.objective.metric
        return next((name for t in self.result.trials for job in t.jobs for name in job.metrics), None)

    @cached_property
    def rows(self) -> list[Row]:
        """Ranked trials, best first; then near misses, failed and unfinished ones, and last the pruned."""
        ranks = {trial.number: rank for rank, trial in enumerate(self.result.ranked(), 1)}
        objective, objectives = self.result.objective, self.result.objectives
        unmet = {
            trial.number: tuple(each.text for each in objectives.unmet(trial.record))
            for trial in self.result.near_misses()
        }
        order = {number: place for place, number in enumerate([*ranks, *unmet])}
        front = {trial.number for trial in self.result.front} if len(objectives.all) > 1 else set()

        def place(trial: TrialResult) -> tuple[float, bool, float]:
            pruned = trial.status is Status.PRUNED
            estimate = self.estimates.get(trial.number) if pruned else None
            loss = (
                objective.loss({objective.metric: estimate})
                if objective and estimate is not None
                else math.inf
            )
            return order.get(trial.number, math.inf), pruned, loss

        return [
            Row(
                trial,
                ranks.get(trial.number),
                trial.number in front,
                unmet.get(trial.number, ()),
                self.result.version_of(trial),
            )
            for trial in sorted(self.result.trials, key=place)
        ]

    @cached_property
    def scores(self) -> dict[int, float]:
        """The mean of `metric`, by trial, for the trials whose every fold has a finite value."""
        metric = self.metric or ""

        def mean(trial: TrialResult) -> float:
            if not self.result.refit:
                return ranking.mean_of(trial.record, metric)
            summary = trial.metrics.get(metric)
            return summary.mean if summary and summary.n == len(trial.jobs) else math.nan

        means = (
            (trial.number, mean(trial)) for trial in self.result.trials if trial.status is Status.SUCCEEDED
        )
        return {number: value for number, value in means if math.isfinite(value)}

    @cached_property
    def estimates(self) -> dict[int, float]:
        """The score that each pruned trial was heading for.

        It is the mean of the trial's finished folds, or else of its last reports, corrected for how
        much better or worse than their mean the complete trials did on those folds.
        """
        metric, trials = self.metric or "", self.result.trials
        gaps: dict[int | None, list[float]] = {}
        for number, score in self.scores.items():
            for job in trials[number].jobs:
                gaps.setdefault(job.fold, []).append(job.metrics[metric] - score)
        offsets = {fold: median(values) for fold, values in gaps.items()}
        estimates = {}
        for trial in (trial for trial in trials if trial.status is Status.PRUNED):
            known = [job for job in trial.jobs if math.isfinite(job.metrics.get(metric, math.nan))]
            if jobs := [job for job in known if job.status is Status.SUCCEEDED] or known:
                total = sum(job.metrics[metric] - offsets.get(job.fold, 0) for job in jobs)
                estimates[trial.number] = total / len(jobs)
        return {number: value for number, value in estimates.items() if math.isfinite(value)}


def formatter(trial: TrialResult, metric: str) -> Callable[[float], str]:
    """How to write a metric: with units if isorun measured it, and else as a plain number."""
    if not any(metric in job.attempts[-1].measured for job in trial.jobs if job.attempts):
        return format_number
    with_units = format_duration if metric == "seconds" else format_size
    return lambda value: with_units(value) if math.isfinite(value) else format_number(value)


def spread(summary: Summary | None, write: Callable[[float], str] = format_number) -> str:
    if summary is None:
        return ""
    mean = write(summary.mean)
    if summary.n < 2:
        return mean
    if summary.std <= 1e-12 * abs(summary.mean):
        return f"{mean} ± 0"
    # Beside a whole or a large mean, four decimals would be idle.
    is_coarse = write is format_number and summary.std < 1000 and mean != f"{summary.mean:.4f}"
    return f"{mean} ± {f'{summary.std:.4g}' if is_coarse else write(summary.std)}"


def metric_names(result: RunResult, limit: int | None) -> list[str]:
    """The names of the run's metrics: the objectives and required ones first, then the validation metrics."""
    names = dict.fromkeys(name for trial in result.trials for job in trial.jobs for name in job.metrics)
    places = {name: place for place, name in enumerate(result.objectives.metrics)}
    return sorted(names, key=lambda name: (places.get(name, math.inf), not name.startswith("val_")))[:limit]


def lacks_objective(result: RunResult) -> bool:
    """Whether jobs have finished, but without the objectives that were named or that a search needs."""
    seen = ranking.metrics_seen(result.records)
    finished = any(job.status is Status.SUCCEEDED for trial in result.trials for job in trial.jobs)
    if result.objective is None:
        return finished and result.settings.mode == "search"
    return finished and any(objective.metric not in seen for objective in result.objectives.all)


def lacks_required_metric(result: RunResult) -> bool:
    seen = ranking.metrics_seen(result.records)
    return bool(seen) and any(each.metric not in seen for each in result.objectives.requirements)


def close_call(result: RunResult) -> list[str]:
    """Say so if the folds cannot tell the best trial from another, judging by their paired differences."""
    ranked, settings = result.ranked(), result.settings
    if len(ranked) < 2 or len(ranked[0].jobs) < 2 or not result.objective:
        return []
    objective, (best, *others) = result.objective, ranked
    # Repeats use the same rows again, so they are not as many independent pairs.
    folds = settings.folds if (settings.repeats or 1) > 1 else None
    losses = {trial: [objective.loss(job.metrics) for job in trial.jobs] for trial in ranked}
    leads = ((trial, paired.difference(losses[trial], losses[best], folds)) for trial in others)
    if not (close := [(trial, lead) for trial, lead in leads if lead.may_be_zero]):
        return []
    rival, lead = close[0]
    show = formatter(best, objective.metric)
    margin = "ties with"
    if lead.mean > 1e-12:
        margin = f"is {show(lead.mean)} ± {show(lead.high - lead.mean)} (95% interval) ahead of"
    return [
        f"The lead is within the spread: fold by fold, trial {best.number} {margin} trial {rival.number}.",
        f"{plural(len(close), 'other trial')} may be as good.",
    ]


def _front_note(result: RunResult) -> list[str]:
    if len(result.objectives.all) < 2 or not result.front:
        return []
    numbers = ", ".join(str(trial.number) for trial in result.front[:_MAX_FRONT])
    more = f" and {len(result.front) - _MAX_FRONT:,} more" if len(result.front) > _MAX_FRONT else ""
    names = " and ".join(objective.metric for objective in result.objectives.all)
    trials = "trials" if len(result.front) > 1 else "trial"
    return [plain(f"The front of {names}, which no other trial beats on all: {trials} {numbers}{more}.")]


def unmet_note(result: RunResult) -> list[str]:
    """Say so if no trial meets the requirements, and name the nearest."""
    if not (trial := result.nearest):
        return []
    seen = ranking.metrics_seen(result.records)
    for name in (name for name in result.objectives.metrics if name not in seen):
        problem = f"No job returned {name}, which is required. Metrics seen: {', '.join(sorted(seen)[:20])}."
        # A run that stopped for this has said so already.
        return [] if result.reason else [plain(problem)]
    wanted = " and ".join(each.text for each in result.objectives.requirements)
    values = {
        each.metric: formatter(trial, each.metric)(ranking.mean_of(trial.record, each.metric))
        for each in result.objectives.unmet(trial.record)
    }
    has = " and ".join(f"{name} {value}" for name, value in values.items())
    return [plain(f"No trial meets {wanted}. The nearest is trial {trial.number}, with {has}.")]


def stored_notes(result: RunResult) -> list[str]:
    """Return the run's notes without its warnings, which are listed with the jobs that they concern."""
    apart = (NoteKind.WARNING, NoteKind.OUTDATED)
    return [note.text for note in result.header.notes if note.kind not in apart]


def notes(result: RunResult, options: str) -> list[str]:
    """The remarks below the table. `options` names maximize and minimize as the user would type them."""
    lines = [
        *derived.remarks(result),
        *map(plain, stored_notes(result)),
        *_front_note(result),
        *unmet_note(result),
    ]
    finished = [trial for trial in result.trials if trial.status is Status.SUCCEEDED]
    if result.best and result.best.discarded:
        lines.append(f"The models of trial {result.best.number} were deleted before it became the best.")
    if finished and result.best is None and not result.reason and not result.nearest:
        seen = ", ".join(metric_names(result, 20)) or "none"
        if result.objective:
            names = " and ".join(objective.metric for objective in result.objectives.all)
            lines.append(plain(f"No trial has a finite {names}. Metrics seen: {seen}."))
        else:
            lines.append(plain(f"To rank the trials, give {options}. Metrics seen: {seen}."))
    return lines
