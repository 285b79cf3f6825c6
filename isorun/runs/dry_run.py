"""`--dry-run`: what a command would do. Nothing is started or written."""

from __future__ import annotations

from typing import Any

from isorun.config.request import RunRequest
from isorun.core import secrets
from isorun.core.records import Status
from isorun.plans.grid import points
from isorun.results.result import read
from isorun.runs import backend
from isorun.runs import open as runs
from isorun.store.folders import Store


def preview(request: RunRequest) -> dict[str, Any]:
    checked = runs.check(request, runs.stored_header(request))
    settings = checked.header.settings
    store = Store(request.store)
    done = 0
    if checked.resumed and request.name:
        over = {Status.SUCCEEDED, Status.PRUNED, *([] if request.retry_failed else [Status.FAILED])}
        done = sum(
            job.status in over for trial in read(store.folder(request.name)).trials for job in trial.jobs
        )
    is_grid = settings.mode == "run"
    return {
        "dry_run": True,
        "name": request.name,
        "store": str(store.path),
        "resumes": checked.resumed,
        "worker": settings.worker,
        "command": secrets.masked(settings.command),
        "data": settings.data,
        "folds": settings.folds,
        "repeats": settings.repeats,
        "jobs": checked.jobs if is_grid or settings.trials or not settings.time_budget else None,
        "jobs_done": done,
        "jobs_at_once": backend.jobs_at_once(settings),
        "threads": settings.threads,
        "start": settings.start,
        "space": None if is_grid else secrets.masked(settings.params),
        "trials": [{"params": secrets.masked(params)} for params in points(settings)] if is_grid else [],
    }
