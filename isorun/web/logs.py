"""The page of one attempt's log, which follows the log as it grows."""

from __future__ import annotations

from typing import Any

from isorun.core.records import JobKey
from isorun.errors import UsageError
from isorun.results.result import RunResult
from isorun.web.report.log_text import read_log
from isorun.web.watched import run_url

PAGE_BYTES = 256 << 10


def context(
    result: RunResult, trial: int | None, fold: int | None, number: int | None, start: int | None
) -> dict[str, Any]:
    """Without `number`, the job's last attempt. Without `start`, the end of the log."""
    jobs = result.trial(trial or 0).jobs
    if (fold or 0) >= len(jobs):
        raise UsageError(f"{result.name} has no fold {fold}. Its {len(jobs)} folds count from 0.")
    job = jobs[fold or 0]
    label = JobKey("", trial or 0, job.fold).label
    attempt = next((each for each in reversed(job.attempts) if number in (None, each.number)), None)
    if attempt is None:
        raise UsageError(f"In {result.name}, {label} has {'no such attempt' if number else 'not started'}.")
    log = read_log(job.log(attempt.number), result.dir, PAGE_BYTES, start)
    job_url = f"{run_url(result.name)}/log?trial={trial or 0}&fold={fold or 0}"
    return {
        "result": result,
        "trial_url": f"{run_url(result.name)}?trial={trial or 0}#trial",
        "job_url": job_url,
        "url": f"{job_url}&attempt={attempt.number}",
        "label": label,
        "job": job,
        "attempt": attempt,
        "log": log,
        "at_end": start is None,
        "page_bytes": PAGE_BYTES,
    }
