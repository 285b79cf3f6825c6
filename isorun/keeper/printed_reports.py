"""Decides which of a command's printed lines are reports, so that nothing is reported twice."""

from __future__ import annotations

from isorun.core.messages import Printed, Reporting
from isorun.core.protocol import Spec
from isorun.core.records import Metrics
from isorun.keeper.scrape_metrics import Scraper

_Reports = list[tuple[float, Metrics]]


def scraper_for(spec: Spec) -> Scraper:
    return Scraper(spec.metric_regex, spec.objective or "value", spec.objectives)


class PrintedReports:
    def __init__(self, spec: Spec) -> None:
        # The log mixes the lines of all ranks, so rank 0 sends its own.
        self._of_log, self._of_rank = scraper_for(spec), scraper_for(spec)
        self._has_ranks = self._in_fit = False
        self.reports_itself = False

    def told(self, message: Printed | Reporting) -> _Reports:
        if isinstance(message, Reporting):
            self._in_fit = message.running
            return []
        self._has_ranks = True
        return self._wanted([self._of_rank.feed(message.line)])

    def read(self, lines: list[str]) -> _Reports:
        found = list(map(self._of_log.feed, lines))
        return [] if self._has_ranks else self._wanted(found)

    def final(self) -> Scraper:
        self._of_log.metrics |= self._of_rank.metrics
        return self._of_log

    def _wanted(self, found: list[tuple[float, Metrics] | None]) -> _Reports:
        return [] if self._in_fit or self.reports_itself else list(filter(None, found))
