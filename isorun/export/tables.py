"""A run's trials as a table: one row each, by number."""

from __future__ import annotations

import csv
import json
import math
from pathlib import Path
from typing import Any

from isorun.core.csv_cells import inert
from isorun.results.leaderboard import Leaderboard
from isorun.results.result import RunResult, TrialResult

_FIRST = ("trial", "rank", "status", "folds")
_LAST = ("seconds", "peak_memory", "reason")


def _rows(result: RunResult, trials: list[TrialResult]) -> tuple[list[str], list[list[Any]]]:
    """The column names and the rows. A value that a trial does not have is None."""
    params = list(dict.fromkeys(name for trial in result.trials for name in trial.params))
    first = result.objective.metric if result.objective else None
    seen = dict.fromkeys(name for trial in result.trials for name in trial.metrics)
    metrics = sorted(seen, key=lambda name: name != first)
    lines = {row.trial.number: row for row in Leaderboard(result).rows}
    scores = [f"{name}_{part}" for name in metrics for part in ("mean", "std")]
    rows = []
    for trial in trials:
        line = lines[trial.number]
        row: list[Any] = [trial.number, line.rank, trial.status.value, line.jobs_done]
        for summary in map(trial.metrics.get, metrics):
            row += [summary.mean, summary.std] if summary else [None, None]
        row += [trial.params.get(name) for name in params]
        row += [round(line.seconds, 3), line.peak_memory or None, trial.reason]
        rows.append(row)
    return [*_FIRST, *scores, *_unique(params, {*_FIRST, *scores, *_LAST}), *_LAST], rows


def _unique(params: list[str], taken: set[str]) -> list[str]:
    """A parameter whose name is that of another column gets a prefix."""
    names, used = [], {*taken, *params}
    for name in params:
        if name in taken:
            while name in used:
                name = f"param_{name}"
            used.add(name)
        names.append(name)
    return names


def to_frame(result: RunResult) -> Any:
    import pandas

    columns, rows = _rows(result, result.trials)
    return pandas.DataFrame(rows, columns=columns).astype({"rank": "Int64", "peak_memory": "Int64"})


def _cell(value: Any) -> Any:
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    return None if isinstance(value, float) and math.isnan(value) else inert(value)


def write(result: RunResult, path: Path, trial: int | None) -> None:
    columns, rows = _rows(result, result.trials if trial is None else [result.trial(trial)])
    with open(path, "w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerows(map(_cell, row) for row in [columns, *rows])
