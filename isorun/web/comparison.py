"""The page that puts two or more runs side by side."""

from __future__ import annotations

import json
import re
from statistics import stdev
from typing import Any, NamedTuple

from isorun.core.records import RunStatus, Status
from isorun.core.text import format_value, one_line
from isorun.errors import UsageError
from isorun.policy.ranking import Summary
from isorun.results.leaderboard import Leaderboard, Row, spread
from isorun.results.result import RunResult, TrialResult
from isorun.web import code_changes
from isorun.web.report import curves
from isorun.web.report.table import told_apart
from isorun.web.report.view import standing
from isorun.web.verdict import judge
from isorun.web.watched import WatchedStore, run_url

MAX_RUNS = 8
_MAX_METRICS = 20
_MAX_VALUE = 60


class Entry(NamedTuple):
    """A run, and the trial that stands for it."""

    label: str
    result: RunResult
    row: Row

    @property
    def reference(self) -> str:
        return f"{self.result.name}:{self.row.trial.number}"

    @property
    def standing(self) -> tuple[list[str], str]:
        return standing(self.result)

    @property
    def may_change(self) -> bool:
        """Whether another trial may yet become the run's best."""
        return self.label == self.result.name and self.result.status is not RunStatus.COMPLETE

    def fold_scores(self, metric: str) -> list[float | None]:
        """A refit's jobs have no scores of their own."""
        scored = not self.result.refit
        jobs = self.row.trial.jobs
        return [
            job.metrics.get(metric) if scored and job.status is Status.SUCCEEDED else None for job in jobs
        ]

    @property
    def url(self) -> str:
        return f"{run_url(self.result.name)}?trial={self.row.trial.number}"


class Judged(NamedTuple):
    """The scores that the verdict gave an entry."""

    folds: list[float]
    text: str
    # The trial that was judged in its place, if any.
    stand_in: str


def context(watched: WatchedStore, names: list[str]) -> dict[str, Any]:
    """A name is a run, for its best trial, or RUN:N for its trial N."""
    names = list(dict.fromkeys(names))
    if not 2 <= len(names) <= MAX_RUNS:
        raise UsageError(f"Tick from 2 to {MAX_RUNS} runs in the list to compare them.")
    entries = [_entry(watched, name) for name in names]
    trials = [entry.row.trial for entry in entries]
    identity = tuple((e.result.created, e.row.trial.number, e.row.trial.status.value) for e in entries)
    store = str(watched.store.path)
    verdict = judge(store, tuple(names), identity)
    reported = [
        watched.run(entry.result.name).curves([trial.number]).get(trial.number, {})
        for entry, trial in zip(entries, trials, strict=True)
    ]
    seen = dict.fromkeys(name for trial in trials for name in trial.metrics)
    seen |= dict.fromkeys(name for found in reported for name in found)
    first, judged = _deciding_scores(entries, verdict.document)
    metrics = sorted(seen, key=lambda name: (name != first, not name.startswith("val_")))[:_MAX_METRICS]
    menu = [one_line(name) + " (as reported)" * bool(judged) for name in metrics]
    series: list[dict[str, Any]] = [
        {
            "name": entry.label,
            "folds": [list(map(curves.short, entry.fold_scores(name))) for name in metrics],
            "curves": [
                [curves.thinned(curve, curves.MAX_POINTS) for curve in found.get(name, {}).values()]
                for name in metrics
            ],
        }
        for entry, found in zip(entries, reported, strict=True)
    ]
    if judged:
        menu.insert(0, f"{one_line(first or '')} (the verdict's)")
        for each, own in zip(series, judged, strict=True):
            each["folds"].insert(0, list(map(curves.short, own.folds)))
            each["curves"].insert(0, [])
    return {
        "entries": entries,
        "subject": json.dumps([identity, menu[:1]]),
        "metrics": [name for name in metrics if any(name in trial.metrics for trial in trials)],
        "params": {name: _parameter(name, trials) for trial in trials for name in trial.params},
        "verdict": verdict,
        "judged": judged,
        "code": [
            (entry, code_changes.between(store, entries[0].reference, entry.reference, identity))
            for entry in entries[1:]
        ],
        "unfinished": [entry.label for entry in entries if entry.may_change],
        "data": {"compared": series, "metrics": menu, "judged": menu[0] if judged else None},
    }


def _deciding_scores(
    entries: list[Entry], document: dict[str, Any] | None
) -> tuple[str | None, list[Judged]]:
    """The metric that leads the page, and the verdict's scores if the runs reported other ones."""
    if document is None:
        return next((entry.result.objective.metric for entry in entries if entry.result.objective), None), []
    scores = {each["name"]: each for each in document["scores"]}
    for name in (f"val_{document['metric']}", document["metric"]):
        if all(e.fold_scores(name) == scores[e.label]["fold_scores"] for e in entries if e.label in scores):
            return name, []
    return document["metric"], [_judged(entry, scores.get(entry.label)) for entry in entries]


def _judged(entry: Entry, score: dict[str, Any] | None) -> Judged:
    if score is None:
        return Judged([], "", "")
    folds, source = score["fold_scores"], f"{score['run']}:{score['trial']}"
    text = spread(Summary(score["score"], stdev(folds) if folds[1:] else 0.0, len(folds)))
    return Judged(folds, text, "" if source == entry.reference else source)


def _parameter(name: str, trials: list[TrialResult]) -> dict[str, Any]:
    """Values are compared whole, and those that differ never look alike."""
    exact = [json.dumps(t.params[name], sort_keys=True) if name in t.params else "" for t in trials]
    whole = [format_value(trial.params[name]) if name in trial.params else "" for trial in trials]
    if len(set(whole)) < len(set(exact)):
        whole = exact
    return {"differs": len(set(exact)) > 1, "whole": whole, "short": told_apart(whole, _MAX_VALUE)}


def _entry(watched: WatchedStore, name: str) -> Entry:
    match = None if name in watched.store.names() else re.fullmatch(r"(.+):([0-9]{1,9})", name)
    result = watched.run(match[1] if match else name).result()
    if not (rows := Leaderboard(result).rows):
        raise UsageError(f"No trial of {result.name} has started yet.")
    trial = result.trial(int(match[2])) if match else result.best or rows[0].trial
    return Entry(name, result, next(row for row in rows if row.trial is trial))
