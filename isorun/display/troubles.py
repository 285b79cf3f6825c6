"""A run's failures and warnings: each distinct cause once, with its remedy and a log."""

from __future__ import annotations

import re

from isorun.model import Attempt, JobKey, Status
from isorun.results.run import JobResult, Result
from isorun.text import one_line, plain, plural

_MAX_CAUSES = 10


def _kind(text: str | None) -> str:
    """Messages that differ only in their numbers have one cause."""
    return re.sub(r"0x[0-9a-f]+|\d+(?:\.\d+)?", "#", text or "")


def _where(labels: list[str]) -> str:
    labels = list(dict.fromkeys(labels))
    return labels[0] if len(labels) == 1 else f"{plural(len(labels), 'job')}, first {labels[0]}"


def failures(result: Result) -> list[str]:
    causes: dict[tuple[str, str], list[tuple[str, JobResult, Attempt]]] = {}
    for trial in result.trials:
        for job in trial.jobs:
            if job.status is Status.FAILED or (job.attempts and job.attempts[-1].disk_full):
                last = job.attempts[-1]
                label = JobKey("", trial.number, job.fold).label
                causes.setdefault((str(last.outcome), _kind(last.message)), []).append((label, job, last))
    lines = []
    for members in list(causes.values())[:_MAX_CAUSES]:
        _, job, last = members[0]
        where = _where([member[0] for member in members])
        lines.append(f"Failed ({where}): {last.outcome}: {one_line(last.message or '', 1200)}")
        lines += [f"  {last.remedy}"] if last.remedy else []
        lines.append(f"  Log: {plain(str(job.log()))}")
    if len(causes) > _MAX_CAUSES:
        lines.append(f"And {plural(len(causes) - _MAX_CAUSES, 'more cause')}: see `isorun show --json`.")
    return lines


def warnings(result: Result) -> list[str]:
    found: dict[tuple[str, str], tuple[str, list[str]]] = {}
    for trial in result.trials:
        for job in trial.jobs:
            for warning in (warning for attempt in job.attempts for warning in attempt.warnings):
                key = (warning["kind"], _kind(warning["message"]))
                labels = found.setdefault(key, (warning["message"], []))[1]
                labels.append(JobKey("", trial.number, job.fold).label)
    return [
        f"Warning ({_where(labels)}): {one_line(message, 600)}."
        for message, labels in list(found.values())[:_MAX_CAUSES]
    ]
