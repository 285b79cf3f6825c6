"""The data that the page's charts draw, as plain JSON values."""

from __future__ import annotations

from typing import Any

from isorun.core.records import OUT_OF_MEMORY
from isorun.core.text import format_metrics, format_params, one_line
from isorun.core.units import format_duration
from isorun.export.html import curves
from isorun.export.html.leaderboard import Table
from isorun.export.html.parameters import Axis
from isorun.export.html.timeline import Span, Timeline
from isorun.results.result import RunResult, TrialResult
from isorun.store.ledger import Ledger

# Points on all the curves together, and on all the memory lines. The leading trials are exempt.
_CURVE_POINTS = 300_000
_MEMORY_POINTS = 60_000
_LEADERS = 10
_MAX_AXES = 24
_MIB = 1 << 20


def build(
    result: RunResult, board: Table, timeline: Timeline, axes: list[Axis], chosen: int | None
) -> dict[str, Any]:
    with Ledger(result._folder.ledger) as ledger:
        memory = ledger.memory()
        reported = curves.gather(ledger.reports())
    leaders = {chosen, *(row.trial.number for row in board.rows[:_LEADERS])}
    metrics = curves.metric_names(reported, board.metric)[: curves.MAX_METRICS]
    lines = sum(len(trial.get(name, ())) for trial in reported.values() for name in metrics)

    def limit(trial: int, budget: int, count: int) -> int:
        return curves.MAX_POINTS if trial in leaders else curves.points_each(budget, count)

    def attempt(span: Span) -> dict[str, Any]:
        trial, job, record = span.case
        samples = memory.get((trial, job.fold, record.number), [])
        return _attempt(span, curves.peaks(samples, limit(trial, _MEMORY_POINTS, len(memory))))

    return {
        "metric": board.metric and one_line(board.metric),
        "maximize": result.objective and result.objective.maximize,
        "best": result.best and result.best.number,
        "chosen": chosen,
        "folds": result._header.settings.folds,
        "cap": (result._header.settings.max_memory or 0) / _MIB,
        "metrics": [one_line(name) for name in metrics],
        "trials": [
            {
                **_trial(trial, board),
                "curves": _curves(
                    reported.get(trial.number, {}), metrics, limit(trial.number, _CURVE_POINTS, lines)
                ),
            }
            for trial in result.trials
        ],
        "axes": [vars(axis) for axis in axes[:_MAX_AXES]],
        "attempts": list(map(attempt, timeline.spans)),
        "slots": [one_line(slot) for slot in timeline.slots],
        "pauses": [{"at": pause.at, "text": format_duration(pause.seconds)} for pause in timeline.pauses],
        "length": timeline.length,
    }


def _trial(trial: TrialResult, board: Table) -> dict[str, Any]:
    return {
        "number": trial.number,
        "status": trial.status,
        "reason": one_line(trial.reason or ""),
        "params": format_params(trial.params, 600),
        "score": board.scores.get(trial.number),
        "estimate": curves.short(board.estimates.get(trial.number)),
    }


def _curves(reported: dict[str, dict[int, curves.Curve]], metrics: list[str], limit: int) -> list[Any]:
    return [
        [
            {"fold": fold, **curves.thinned(curve, limit)}
            for fold, curve in sorted(reported.get(name, {}).items())
        ]
        for name in metrics
    ]


def _attempt(span: Span, samples: list[list[float]]) -> dict[str, Any]:
    trial, job, attempt = span.case
    leaks = (warning["message"] for warning in attempt.warnings if warning["kind"] == "memory_growth")
    notable = {
        "message": one_line(attempt.message or ""),
        "oom": attempt.outcome in OUT_OF_MEMORY,
        "leak": one_line(next(leaks, "")),
        "batch": attempt.batch_size,
        "peak": round((attempt.peak_memory or 0) / _MIB, 1),
        "metrics": format_metrics(job.metrics) if attempt is job.attempts[-1] else "",
    }
    return {
        "trial": trial,
        "fold": job.fold,
        "number": attempt.number,
        "outcome": attempt.outcome or "running",
        "slot": span.slot,
        "start": round(span.start, 3),
        "seconds": round(span.seconds, 3),
        "ages": [age for age, _ in samples],
        "sizes": [round(size / _MIB, 1) for _, size in samples],
        **{name: value for name, value in notable.items() if value},
    }
