"""A run's logs as labelled lines."""

from __future__ import annotations

import time
from collections.abc import Iterator

from isorun.core.records import JobKey, RunStatus
from isorun.errors import UsageError
from isorun.results.result import read
from isorun.store.folders import RunFolder
from isorun.system.log_tail import Tail

_INTERVAL = 0.25


def log_lines(
    folder: RunFolder, trial: int | None, fold: int | None, number: int | None, follow: bool
) -> Iterator[list[str]]:
    """Batches of lines, from the attempts that match. With `follow`, until the run has ended."""
    tails: dict[str, Tail | None] = {}
    while True:
        began = time.monotonic()
        result = read(folder)
        pause = max(_INTERVAL, 10 * (time.monotonic() - began))
        follow = follow and result.status is RunStatus.RUNNING
        trials = result.trials
        if trial is not None and not follow:
            trials = [result.trial(trial)]
        if trials and not 0 <= (fold or 0) < len(trials[0].jobs):
            raise UsageError(
                f"{result.name} has no fold {fold}. Its {len(trials[0].jobs)} folds count from 0."
            )
        matches = [
            (JobKey("", each.number, job.fold).label, job, attempt)
            for each in trials
            for job in each.jobs
            for attempt in job.attempts
            if trial in (None, each.number)
            and fold in (None, job.fold or 0)
            and number in (None, attempt.number)
        ]
        if number is not None and not (matches or follow):
            raise UsageError(f"No such job of {result.name} has an attempt {number}. Leave --attempt out.")
        for label, job, attempt in matches:
            label += f" attempt {attempt.number}" if attempt.number > 1 else ""
            if label not in tails:
                tails[label] = Tail(job.log(attempt.number), live=False)
            if (tail := tails[label]) is None:
                continue
            ended = attempt.outcome is not None or not follow
            for lines in _batches(tail, ended):
                yield [f"[{label}] {line}" for line in lines]
            if ended:
                tails[label] = None
        if not follow:
            return
        time.sleep(pause)


def _batches(tail: Tail, ended: bool) -> Iterator[list[str]]:
    while True:
        if lines := tail.read():
            yield lines
        if not tail.behind:
            break
    if ended and (lines := tail.finish()):
        yield lines
