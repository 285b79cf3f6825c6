"""The front page: every run in the store, newest first."""

from __future__ import annotations

import math
import time
from typing import Any

from isorun.core.records import Status
from isorun.core.text import one_line
from isorun.results.follow import idle_stamp, planned_jobs
from isorun.results.leaderboard import Leaderboard, spread
from isorun.results.result import RunResult
from isorun.store.folders import RunFolder
from isorun.web.report.table import EMPTY, Cell, Column, table_data
from isorun.web.report.view import kind_of
from isorun.web.watched import WatchedStore, run_url

_COLUMNS = [
    Column("pick", "Compare", "text"),
    Column("name", "Name", "text pinned"),
    Column("status", "Status", "text"),
    Column("metric", "Metric", "text"),
    Column("best", "Best"),
    Column("kind", "Kind", "text"),
    Column("trials", "Trials"),
    Column("jobs", "Jobs"),
    Column("failed", "Failed"),
    Column("started", "Started", "text"),
]


def context(watched: WatchedStore) -> dict[str, Any]:
    rows, problems = [], []
    for name in watched.store.names():
        try:
            rows.append(_cached_row(watched, name))
        except Exception as error:  # However one run is damaged, the others must be listed.
            # A run that is only starting has no header yet.
            if idle_stamp(RunFolder(watched.store.path / name)) is not None:
                problems.append((name, one_line(str(error), 600)))
                row: list[Cell] = [EMPTY, (name, "", None, run_url(name)), (["unreadable"], "failed")]
                rows.append((math.inf, row + [EMPTY] * (len(_COLUMNS) - len(row))))
    rows.sort(key=lambda pair: -pair[0])
    table = table_data("run", _COLUMNS, [row for _, row in rows], id_column=1)
    return {"problems": problems, "data": {"table": table}}


def _cached_row(watched: WatchedStore, name: str) -> tuple[float, list[Cell]]:
    stamp = idle_stamp(watched.folder(name))
    if stamp is None or watched.rows.get(name, (None,))[0] != stamp:
        result = watched.run(name).result()
        watched.rows[name] = stamp, (result.created, _row(result))
    row: tuple[float, list[Cell]] = watched.rows[name][1]
    return row


def _row(result: RunResult) -> list[Cell]:
    statuses = [job.status for trial in result.trials for job in trial.jobs]
    done, failed = statuses.count(Status.SUCCEEDED), statuses.count(Status.FAILED)
    metric = Leaderboard(result).metric or ""
    best = result.best.metrics.get(metric) if result.best else None
    return [
        EMPTY,
        (result.name, "", None, run_url(result.name)),
        ([result.status.value], result.status.value),
        (one_line(metric, 40),),
        (spread(best), "score", best.mean if math.isfinite(best.mean) else "") if best else EMPTY,
        (kind_of(result).lower(),),
        (f"{len(result.trials):,}", "", len(result.trials)),
        (f"{done:,}/{planned_jobs(result):,}", "", done),
        (f"{failed:,}" if failed else "", "failed", failed),
        (time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(result.created)),),
    ]
