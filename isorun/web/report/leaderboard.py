"""The leaderboard as the HTML page lays it out: a column for each fold, shaded by its score."""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import Any

from isorun.core.records import Status
from isorun.core.text import format_number, format_value, one_line
from isorun.core.units import format_duration, format_size
from isorun.results.leaderboard import Leaderboard, Row, formatter, metric_names
from isorun.results.result import JobResult, RunResult
from isorun.web.report.table import EMPTY, Cell, Column, table_data, told_apart

_MAX_PARAMETER_COLUMNS = 12
_MAX_OTHER_METRICS = 3
_MAX_FOLD_COLUMNS = 30
_MAX_TEXT = 40
_SHADES = 5


def leaderboard_table(board: Leaderboard, varied: list[str], limit: int | None = None) -> dict[str, Any]:
    """`varied` names the parameters that differ between trials, in the order of their columns.

    With `limit`, only the first rows are made.
    """
    result, metric = board.result, board.metric or ""
    first = result.trials[0].params if result.trials else {}
    names = dict.fromkeys(name for trial in result.trials for name in trial.params)
    shared = [name for name in names if name not in varied and all(name in t.params for t in result.trials)]
    params = [*varied, *(name for name in names if name not in varied and name not in shared)]
    shown = max(_MAX_OTHER_METRICS + 1, len(result.objectives.metrics))
    others = [name for name in metric_names(result, shown) if name != metric]
    # A refit's jobs have no scores of their own.
    jobs = result.trials[0].jobs if result.trials and not result.refit else []
    folds = [job.fold for job in jobs if job.fold is not None][:_MAX_FOLD_COLUMNS]
    shading = _Shading(board, len(folds))
    columns = [
        Column("rank", "Rank", "muted"),
        Column("trial", "Trial", "pinned"),
        Column("score", one_line(metric, 60) or "Score", unit=_unit(result, metric)),
        *(Column(f"fold.{fold}", f"Fold {fold}") for fold in folds),
        *(
            Column(f"param.{name}", one_line(name), "text", hidden=at >= _MAX_PARAMETER_COLUMNS)
            for at, name in enumerate(params)
        ),
        Column("status", "Status", "text"),
        *(Column(f"metric.{name}", one_line(name, _MAX_TEXT), unit=_unit(result, name)) for name in others),
        Column("time", "Time", unit="seconds"),
        Column("memory", "Memory", unit="bytes"),
        Column("reason", "Why it ended", "text muted", hidden=not any(t.reason for t in result.trials)),
    ]

    written = {name: _short_texts(result, name) for name in params}

    def cells(row: Row) -> list[Cell]:
        trial, seconds, peak = row.trial, row.seconds, row.peak_memory
        return [
            (str(row.rank or ""),),
            (str(trial.number),),
            _score(row, metric, "score"),
            *(_fold(job, metric, shading) for job in trial.jobs[: len(folds)]),
            *(
                _parameter(trial.params[name], written[name]) if name in trial.params else EMPTY
                for name in params
            ),
            (
                [
                    trial.status.value,
                    *["front"] * row.on_front,
                    *(f"misses {text}" for text in row.unmet),
                    *row.flags,
                ],
                trial.status.value,
            ),
            *(_score(row, name, "", with_spread=False) for name in others),
            (format_duration(seconds), "", round(seconds, 3)) if seconds else EMPTY,
            (format_size(peak), "", peak) if peak else EMPTY,
            (one_line(trial.reason, 100),) if trial.reason else EMPTY,
        ]

    constants = {name: format_value(first[name]) for name in shared}
    table = table_data(
        "trial", columns, list(map(cells, board.rows[:limit])), 1, first_rows=10, shared=constants
    )
    return table | {"total": len(board.rows)}


def _score(row: Row, metric: str, style: str, with_spread: bool = True) -> Cell:
    """An unfinished trial's score is in parentheses. With no finished fold, its last reports stand in."""
    if summary := row.trial.metrics.get(metric):
        value = summary.mean
    elif reported := [job.metrics[metric] for job in row.trial.jobs if metric in job.metrics]:
        value = sum(reported) / len(reported)
    else:
        return EMPTY
    key, write = value if math.isfinite(value) else "", formatter(row.trial, metric)
    if row.jobs_done < len(row.trial.jobs):
        return f"({write(value)})", "partial", key
    return row.score_text(metric) if with_spread else write(value), style, key


def _fold(job: JobResult, metric: str, shading: _Shading) -> Cell:
    if job.status not in (Status.SUCCEEDED, Status.PRUNED):
        return job.status.value, job.status.value, ""
    if (value := job.metrics.get(metric)) is None:
        return "–", "muted", ""
    return format_number(value), f"s{shading.of(job)}" if job.status is Status.SUCCEEDED else "partial"


def _unit(result: RunResult, metric: str) -> str:
    """Only the metrics that isorun measures have one."""
    trial = next((trial for trial in result.trials if metric in trial.metrics), None)
    if trial is None or formatter(trial, metric) is format_number:
        return ""
    return "seconds" if metric == "seconds" else "bytes"


def _short_texts(result: RunResult, name: str) -> dict[str, str]:
    """What stands for each value of a parameter that is not a number."""
    values = (trial.params.get(name, 0) for trial in result.trials)
    texts = list({format_value(value) for value in values if not isinstance(value, int | float)})
    return dict(zip(texts, told_apart(texts, _MAX_TEXT), strict=True))


def _parameter(value: Any, short_texts: dict[str, str]) -> Cell:
    text = format_value(value)
    shown = short_texts.get(text) or one_line(text, _MAX_TEXT)
    return (shown,) if shown == text else (shown, "", one_line(text, 600))


class _Shading:
    """Compares a job's score with the ranked trials' scores on the same fold."""

    def __init__(self, board: Leaderboard, folds: int) -> None:
        self._objective = board.result.objective
        ranked = [row.trial for row in board.rows if row.rank]
        self._columns = [sorted(self._merit(trial.jobs[fold]) for trial in ranked) for fold in range(folds)]

    def _merit(self, job: JobResult) -> float:
        return -self._objective.loss(job.metrics) if self._objective else 0.0

    def of(self, job: JobResult) -> int:
        """From 1 for the worst to 5 for the best. 0 if there is nothing to compare with."""
        column = self._columns[job.fold or 0]
        if len(column) < 2:
            return 0
        beaten = bisect_left(column, self._merit(job)) / (len(column) - 1)
        return 1 + min(_SHADES - 1, int(beaten * _SHADES))
