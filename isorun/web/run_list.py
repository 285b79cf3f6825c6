"""The front page: the queue, and every run in the store, newest first."""

from __future__ import annotations

import math
import time
from typing import Any, NamedTuple

from isorun.core.records import RunStatus, Status
from isorun.core.text import one_line
from isorun.queueing import entries
from isorun.results import listing
from isorun.results.follow import idle_stamp
from isorun.results.leaderboard import Leaderboard, formatter, spread
from isorun.results.rerun_command import quoted
from isorun.results.result import RunResult
from isorun.store.folders import RunFolder
from isorun.web.report.table import EMPTY, Cell, Column, table_data, told_apart
from isorun.web.report.view import kind_of, standing, start_of
from isorun.web.watched import WatchedStore, run_url

_COLUMNS = [
    Column("pick", "Compare", "text"),
    Column("name", "Name", "text pinned"),
    Column("status", "Status", "text"),
    Column("metric", "Metric", "text"),
    Column("best", "Best"),
    Column("started", "Started", "text", unit="date"),
    Column("tags", "Tags", "text"),
    Column("note", "Note", "text muted"),
    Column("worker", "Worker", "text"),
    Column("params", "Parameters", "text"),
    Column("kind", "Kind", "text"),
    Column("trials", "Trials"),
    Column("jobs", "Jobs"),
    Column("failed", "Failed"),
]
# These are left out while no run has anything in them.
_OPTIONAL = ("tags", "params", "note")
_MAX_TEXT = 40


class Listed(NamedTuple):
    """What is kept of a run between requests."""

    # The run without its trials.
    outline: RunResult
    # By the key of their column.
    cells: dict[str, Cell]


def context(watched: WatchedStore) -> dict[str, Any]:
    runs, problems = [], []
    for name in watched.store.names():
        try:
            runs.append(_listed(watched, name))
        except Exception as error:  # However one run is damaged, the others must be listed.
            # A run that is only starting has no header yet.
            if idle_stamp(RunFolder(watched.store.path / name)) is not None:
                problems.append((name, one_line(str(error), 600)))
    runs.sort(key=lambda run: -run.outline.created)
    own = [run.outline for run in runs if not run.outline.is_nightly]
    whole = listing.differences(own)
    params = {
        run.name: (short, "", one_line(text, 600))
        for run, text, short in zip(own, whole, told_apart(whole, _MAX_TEXT), strict=True)
    }
    rows: list[dict[str, Cell]] = [
        *({"name": _link(name), "status": (["unreadable"], "failed")} for name, _ in problems),
        *(run.cells | {"params": params.get(run.outline.name, EMPTY)} for run in runs),
    ]
    columns = [
        column._replace(hidden=column.key in _OPTIONAL and not any(r.get(column.key, EMPTY)[0] for r in rows))
        for column in _COLUMNS
    ]
    cells = [[row.get(column.key, EMPTY) for column in columns] for row in rows]
    # In a store that has nothing else, there is nothing to bury.
    folded = [run.outline.name for run in runs if own and run.outline.is_nightly]
    return {
        "problems": problems,
        "queue": _queue(watched, {run.outline.name: run.outline for run in runs}),
        "store_flag": f"--store {quoted(str(watched.store.path))}",
        "data": {"table": table_data("run", columns, cells, id_column=1, folded=folded)},
    }


def _queue(watched: WatchedStore, runs: dict[str, RunResult]) -> list[dict[str, Any]]:
    """In the order in which they train. An entry whose process has died is stalled."""
    return [
        {"run": run, "url": run_url(run.name), "state": run.status.value if entry.is_alive else "stalled"}
        for entry in entries.read_all(watched.store)
        if (run := runs.get(entry.name)) and run.status is not RunStatus.COMPLETE
    ]


def _listed(watched: WatchedStore, name: str) -> Listed:
    stamp = idle_stamp(watched.folder(name))
    if stamp is None or watched.rows.get(name, (None,))[0] != stamp:
        result = watched.run(name).result().masked()
        watched.rows[name] = stamp, (result.header, _cells(result))
    header, cells = watched.rows[name][1]
    # Tags and the note change without the ledger, so they are read each time.
    outline = RunResult(RunFolder(watched.store.path / name), header, [])
    return Listed(outline, cells | {"tags": (outline.tags, "tag"), "note": _clipped(outline.note or "")})


def _link(name: str) -> Cell:
    return name, "", None, run_url(name)


def _clipped(text: str) -> Cell:
    return one_line(text, _MAX_TEXT), "", one_line(text, 600)


def _cells(result: RunResult) -> dict[str, Cell]:
    done, planned = listing.progress(result)
    failed = sum(job.status is Status.FAILED for trial in result.trials for job in trial.jobs)
    metric = Leaderboard(result).metric or ""
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(start_of(result)))
    cells: dict[str, Cell] = {
        "name": _link(result.name),
        "status": standing(result),
        "metric": (one_line(metric, _MAX_TEXT),),
        "worker": _clipped(listing.worker_of(result)),
        "kind": (kind_of(result).lower(),),
        "trials": (f"{len(result.trials):,}", "", len(result.trials)),
        "jobs": (f"{done:,}/{planned:,}", "", done) if planned else EMPTY,
        "failed": (f"{failed:,}" if failed else "", "failed", failed),
        "started": EMPTY if result.status is RunStatus.QUEUED else (started,),
    }
    if result.best and (best := result.best.metrics.get(metric)):
        key = best.mean if math.isfinite(best.mean) else ""
        cells["best"] = spread(best, formatter(result.best, metric)), "score", key
    return cells
