"""The page that puts two or more runs side by side."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, NamedTuple

from isorun.core.records import Status
from isorun.core.text import format_value, one_line
from isorun.errors import IsorunError, UsageError
from isorun.results.leaderboard import Leaderboard, Row
from isorun.results.result import JobResult, RunResult
from isorun.web.report import curves
from isorun.web.watched import WatchedStore, run_url

MAX_RUNS = 8
_MAX_METRICS = 20


class Entry(NamedTuple):
    """A run, and the trial that stands for it."""

    label: str
    result: RunResult
    row: Row

    @property
    def url(self) -> str:
        return f"{run_url(self.result.name)}?trial={self.row.trial.number}"


def context(watched: WatchedStore, names: list[str]) -> dict[str, Any]:
    """A name is a run, for its best trial, or RUN:N for its trial N."""
    names = list(dict.fromkeys(names))
    if not 2 <= len(names) <= MAX_RUNS:
        raise UsageError(f"Tick from 2 to {MAX_RUNS} runs in the list to compare them.")
    entries = [_entry(watched, name) for name in names]
    trials = [entry.row.trial for entry in entries]
    objective = next((entry.result.objective for entry in entries if entry.result.objective), None)
    first = objective.metric if objective else None
    reported = [
        watched.run(entry.result.name).curves([trial.number]).get(trial.number, {})
        for entry, trial in zip(entries, trials, strict=True)
    ]
    seen = dict.fromkeys(name for trial in trials for name in trial.metrics)
    seen |= dict.fromkeys(name for found in reported for name in found)
    metrics = sorted(seen, key=lambda name: (name != first, not name.startswith("val_")))[:_MAX_METRICS]
    params = {
        name: [one_line(format_value(t.params[name]), 60) if name in t.params else "" for t in trials]
        for name in dict.fromkeys(name for trial in trials for name in trial.params)
    }
    identity = tuple(
        (entry.result.created, trial.number, trial.status)
        for entry, trial in zip(entries, trials, strict=True)
    )
    series = [
        {
            "name": entry.label,
            "folds": [
                [curves.short(_score(entry.result, job, name)) for job in trial.jobs] for name in metrics
            ],
            "curves": [
                [curves.thinned(curve, curves.MAX_POINTS) for curve in found.get(name, {}).values()]
                for name in metrics
            ],
        }
        for entry, trial, found in zip(entries, trials, reported, strict=True)
    ]
    return {
        "entries": entries,
        "metrics": [name for name in metrics if any(name in trial.metrics for trial in trials)],
        "params": params,
        "verdict": _verdict(str(watched.store.path), tuple(names), identity),
        "data": {"compared": series, "metrics": [one_line(name) for name in metrics]},
    }


@lru_cache(16)
def _verdict(store: str, names: tuple[str, ...], identity: object) -> dict[str, Any]:
    """What `isorun compare` says. A trial's scores never change, so `identity` says when to ask again."""
    from isorun.trained.compare.command import compare

    try:
        return compare(names, store)
    except IsorunError as error:
        return {"problem": one_line(str(error), 600)}


def _score(result: RunResult, job: JobResult, metric: str) -> float | None:
    """A refit's jobs have no scores of their own."""
    return job.metrics.get(metric) if job.status is Status.SUCCEEDED and not result.refit else None


def _entry(watched: WatchedStore, name: str) -> Entry:
    match = None if name in watched.store.names() else re.fullmatch(r"(.+):([0-9]{1,9})", name)
    result = watched.run(match[1] if match else name).result()
    if not (rows := Leaderboard(result).rows):
        raise UsageError(f"No trial of {result.name} has started yet.")
    trial = result.trial(int(match[2])) if match else result.best or rows[0].trial
    return Entry(name, result, next(row for row in rows if row.trial is trial))
