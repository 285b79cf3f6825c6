"""The page's list of failures: each cause once, with the end of one log."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from isorun.core.records import Outcome, Status
from isorun.core.text import plain
from isorun.results import failures as causes
from isorun.results.failures import Case
from isorun.system.log_tail import Lines

MAX_CAUSES = 50
_TAIL_BYTES = 16 << 10
_TAIL_LINES = 30
_NO_FAULT = (None, Outcome.SUCCEEDED, Outcome.PRUNED, Outcome.INTERRUPTED)


class Failure(NamedTuple):
    first: Case
    labels: list[str]
    # True if the jobs failed for good, and False if they were retried.
    final: bool
    log: str
    tail: str
    # Empty where the log's tail already shows it.
    stack: str


def failures(cases: list[Case], run: Path) -> tuple[list[Failure], int]:
    """The causes to show, the final ones first, and the number that are left out."""
    faults = [case for case in cases if case.attempt.outcome not in _NO_FAULT]
    groups = [
        *sorted(causes.by_cause(filter(_is_final, faults)), key=len, reverse=True),
        *causes.by_cause(case for case in faults if not _is_final(case)),
    ]
    return [_describe(group, run) for group in groups[:MAX_CAUSES]], max(0, len(groups) - MAX_CAUSES)


def _is_final(case: Case) -> bool:
    """A job that fails once its trial is over counts as pruned, and has no retry either."""
    return causes.is_final(case) or (
        case.job.status is Status.PRUNED and case.attempt is case.job.attempts[-1]
    )


def _describe(group: list[Case], run: Path) -> Failure:
    first = group[0]
    log = first.job.log(first.attempt.number)
    tail, stack = _tail(log), plain(first.attempt.stack or "").strip()[-_TAIL_BYTES:]
    labels = list(dict.fromkeys(case.label for case in group))
    shown = "" if stack in tail else stack
    return Failure(first, labels, _is_final(first), str(log.relative_to(run)), tail, shown)


def _tail(path: Path) -> str:
    try:
        with open(path, "rb") as log:
            skipped = log.seek(max(0, os.fstat(log.fileno()).st_size - _TAIL_BYTES))
            data = log.read(_TAIL_BYTES)
    except OSError:
        return ""
    reader = Lines()
    lines = reader.feed(data) + reader.finish()
    whole = lines[1:] if skipped and len(lines) > 1 else lines
    return "\n".join(whole[-_TAIL_LINES:]).strip("\n")
