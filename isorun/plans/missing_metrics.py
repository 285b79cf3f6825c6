"""Stops a run after its first job if an objective or a requirement names a metric that the job lacks."""

from __future__ import annotations

import difflib

from isorun.core.objectives import MEASURED
from isorun.core.records import JobRecord, Status
from isorun.plans.base import PlanContext
from isorun.policy import ranking

_MAX_NAMES = 30


class MetricCheck:
    def __init__(self, run: PlanContext) -> None:
        self._run = run
        self._seen = ranking.metrics_seen(run.trials)
        self._passed = False

    def ended(self, job: JobRecord) -> None:
        if self._passed or job.status is not Status.SUCCEEDED:
            return
        self._seen |= job.metrics.keys()
        if problem := self._problem():
            names = ", ".join(sorted(self._seen)[:_MAX_NAMES]) or "none"
            self._run.halt(f"{problem}. Metrics seen: {names}", interrupt=True)
        self._passed = not problem

    def _problem(self) -> str | None:
        settings = self._run.settings
        for wanted in (name for name in settings.named_metrics if name not in self._seen):
            close = difflib.get_close_matches(wanted[:100].lower(), sorted({*self._seen, *MEASURED}), n=1)
            guess = f" (did you mean {close[0]}?)" if close else ""
            return f"the first job gave no metric named {wanted}{guess}"
        if settings.mode == "search" and not ranking.objectives_among(settings, self._seen).first:
            return "a search needs --maximize or --minimize"
        return None
