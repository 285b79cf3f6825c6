"""What a leaderboard says beside its numbers, in a terminal and in a notebook alike."""

from __future__ import annotations

import math

from isorun.core.records import Status
from isorun.core.text import format_number, plain, plural
from isorun.policy import ranking
from isorun.policy.ranking import Summary
from isorun.results.result import RunResult, TrialResult


def spread(summary: Summary | None) -> str:
    if summary is None:
        return ""
    return format_number(summary.mean) + (f" ± {format_number(summary.std)}" if summary.n > 1 else "")


def score(trial: TrialResult, metric: str) -> str:
    """A mean of some folds must not pass for a score: they may be the easy ones."""
    text = spread(trial.metrics.get(metric))
    whole = all(job.status is Status.SUCCEEDED for job in trial.jobs)
    return text if whole or not text else f"({text})"


def metric_names(result: RunResult, limit: int | None) -> list[str]:
    """The objective first, then those of validation."""
    names = dict.fromkeys(name for trial in result.trials for job in trial.jobs for name in job.metrics)
    first = result.objective.metric if result.objective else None
    return sorted(names, key=lambda name: (name != first, not name.startswith("val_")))[:limit]


def lacks_objective(result: RunResult) -> bool:
    """Whether a search has results, and none that could rank them."""
    finished = [job for trial in result.trials for job in trial.jobs if job.status is Status.SUCCEEDED]
    scored = result.objective and any(result.objective.metric in job.metrics for job in finished)
    return result._header.settings.mode == "search" and bool(finished) and not scored


def close_call(result: RunResult) -> list[str]:
    """Says so if the runner-up trails by no more than the winner's folds differ among themselves."""
    ranked = result.ranked()
    if len(ranked) < 2 or not result.objective:
        return []
    best, *others = (trial.metrics[result.objective.metric] for trial in ranked)
    if not (close := ranking.rivals(best, (other.mean for other in others))):
        return []
    lead, rivals = format_number(abs(best.mean - others[0].mean)), plural(close, "other trial")
    margin = "ties with" if math.isclose(best.mean, others[0].mean) else f"is {lead} ahead of"
    return [
        f"The lead is within the spread: trial {ranked[0].number} {margin} "
        f"trial {ranked[1].number}, and its folds vary by ± {format_number(best.std)}.",
        f"{rivals} may be as good.",
    ]


def notes(result: RunResult, options: str) -> list[str]:
    """`options` spells the two that name an objective."""
    lines = [plain(note) for note in result.notes if not note.startswith("Warning")]
    finished = [trial for trial in result.trials if trial.status is Status.SUCCEEDED]
    if result.best and result.best.discarded:
        lines.append(f"The models of trial {result.best.number} were deleted before it became the best.")
    if finished and result.best is None and not result.reason:
        seen = ", ".join(metric_names(result, 20)) or "none"
        if result.objective:
            lines.append(plain(f"No trial has a finite {result.objective.metric}. Metrics seen: {seen}."))
        else:
            lines.append(plain(f"To rank the trials, give {options}. Metrics seen: {seen}."))
    return lines
