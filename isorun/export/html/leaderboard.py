"""The leaderboard as the HTML page lays it out: a column for each fold, shaded by its score."""

from __future__ import annotations

from bisect import bisect_left
from typing import NamedTuple

from isorun.core.records import Status
from isorun.policy import ranking
from isorun.results.leaderboard import Leaderboard, Row
from isorun.results.result import JobResult, RunResult

MAX_ROWS = 2000
_MAX_CELLS = 40_000
_MAX_OTHER_METRICS = 3
_SHADES = 5


class Cell(NamedTuple):
    """One fold's score. `shade` runs from 1, for the worst trials on that fold, to 5. 0 means no shade."""

    job: JobResult
    value: float | None
    shade: int


class Table(Leaderboard):
    """`shown` has as many rows as the page can hold with that many parameter columns, and `chosen`."""

    def __init__(self, result: RunResult, chosen: int | None, parameters: int) -> None:
        super().__init__(result)
        names = dict.fromkeys(
            name for trial in result.trials for name in trial.metrics if name != self.metric
        )
        self.others = sorted(names, key=lambda name: not name.startswith("val_"))[:_MAX_OTHER_METRICS]
        folds = len(result.trials[0].jobs) if result.trials else 0
        limit = max(1, min(MAX_ROWS, _MAX_CELLS // (folds + parameters + 10)))
        self.shown = [row for at, row in enumerate(self.rows) if at < limit or row.trial.number == chosen]
        ranked = [row.trial for row in self.rows if row.rank]
        self._columns = [sorted(self._merit(trial.jobs[fold]) for trial in ranked) for fold in range(folds)]

    @property
    def rivals(self) -> int:
        if not self.rows or self.rows[0].rank is None:
            return 0
        best = self.rows[0].trial.metrics[self.metric or ""]
        return max(0, ranking.rivals(best, self.scores.values()) - 1)

    def cells(self, row: Row) -> list[Cell]:
        return [Cell(job, job.metrics.get(self.metric or ""), self._shade(job)) for job in row.trial.jobs]

    def _merit(self, job: JobResult) -> float:
        """The job's score, with its sign turned so that higher is better."""
        return -self.result.objective.loss(job.metrics) if self.result.objective else 0.0

    def _shade(self, job: JobResult) -> int:
        column = self._columns[job.fold or 0]
        if len(column) < 2 or self.metric not in job.metrics or job.status is not Status.SUCCEEDED:
            return 0
        beaten = bisect_left(column, self._merit(job)) / (len(column) - 1)
        return 1 + min(_SHADES - 1, int(beaten * _SHADES))
