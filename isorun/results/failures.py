"""Groups a run's failures and warnings, so that each distinct cause is shown once."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from isorun.core.records import Attempt, JobKey, Status
from isorun.results.result import JobResult, RunResult

# These warnings are grouped only if their numbers are equal too, as those say what was run.
_EXACT = {"batch_backoff", "batch_changed", "mixed_batch_sizes", "unused_parameter", "changed_input"}


class Case(NamedTuple):
    """One attempt, and where it belongs."""

    trial: int
    job: JobResult
    attempt: Attempt

    @property
    def label(self) -> str:
        return JobKey("", self.trial, self.job.fold).label


def _without_numbers(text: str | None) -> str:
    """Messages that differ only in their numbers have one cause."""
    return re.sub(r"0x[0-9a-f]+|\d+(?:\.\d+)?", "#", text or "")


def cases(result: RunResult) -> list[Case]:
    return [
        Case(trial.number, job, each)
        for trial in result.trials
        for job in trial.jobs
        for each in job.attempts
    ]


def is_final(case: Case) -> bool:
    """Return whether this failure was the job's last attempt, and no retry is waiting."""
    last = case.attempt is case.job.attempts[-1]
    return last and (case.job.status is Status.FAILED or case.attempt.disk_full)


def by_cause(found: Iterable[Case]) -> list[list[Case]]:
    causes: dict[tuple[str, str], list[Case]] = {}
    for case in found:
        causes.setdefault((str(case.attempt.outcome), _without_numbers(case.attempt.message)), []).append(
            case
        )
    return list(causes.values())


def failures(result: RunResult) -> list[list[Case]]:
    """The last attempts of the jobs that failed, by cause."""
    return by_cause(filter(is_final, cases(result)))


def warnings(result: RunResult) -> list[tuple[str, list[str]]]:
    """The first message of each kind, and the labels of the jobs that had it."""
    found: dict[tuple[str, str], tuple[str, dict[str, None]]] = {}
    for case in cases(result):
        for warning in case.attempt.warnings:
            kind, message = warning["kind"], warning["message"]
            key = (kind, message if kind in _EXACT else _without_numbers(message))
            found.setdefault(key, (message, {}))[1][case.label] = None
    return [(message, list(labels)) for message, labels in found.values()]
