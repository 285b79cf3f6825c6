"""Works out from a stored history what needs a person now. Nothing here reads or writes a file."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from isorun.retraining.history import CLOCK_SLACK, Decision, History

KINDS = (
    *("failed", "rejected", "held", "on_hold", "no_model", "damaged"),
    *("hook", "mlflow", "stale", "stopped", "vanished", "degraded", "unfinished", "libraries"),
)
_HOUR = 3600.0
_USUAL_SILENCE = 36 * _HOUR
_LEAST_STALE = 7 * 24 * _HOUR


class Alarm(NamedTuple):
    kind: str
    message: str


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def span(seconds: float) -> str:
    if seconds < 2 * _HOUR:
        return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
    return f"{seconds / _HOUR:.0f} hours" if seconds < 72 * _HOUR else f"{seconds / _HOUR / 24:.0f} days"


def deadline(starts: list[float], max_silence: float | None) -> float | None:
    """When the next start is overdue.

    Without `max_silence`, the schedule is judged from the second longest gap between recent starts: the
    longest may have been an outage.
    """
    if not starts:
        return None
    gaps = sorted(later - earlier for earlier, later in pairwise(starts))
    usual = gaps[-2:][0] if gaps else 0
    return starts[-1] + (max_silence or max(_USUAL_SILENCE, 1.5 * usual))


def stopped(starts: list[float], max_silence: float | None, now: float) -> Iterator[Alarm]:
    if starts and starts[-1] > now + CLOCK_SLACK:
        yield Alarm(
            "stopped",
            f"retrain last started on {when(starts[-1])}, which is yet to come; correct the clock",
        )
    elif (due := deadline(starts, max_silence)) and now > due:
        yield Alarm(
            "stopped",
            f"retrain last started on {when(starts[-1])}, and the limit is {span(due - starts[-1])}; "
            "check cron, or set checks.max_silence",
        )


def unfinished(count: int) -> Iterator[Alarm]:
    """One kill is an accident, from which the next start resumes."""
    if count >= 2:
        yield Alarm(
            "unfinished",
            f"the last {count} starts were killed before their decision; look for a limit on time or memory",
        )


def of_history(history: History, last_start: float | None, is_running: bool = False) -> Iterator[Alarm]:
    for entry in history.unresolved():
        version = f" version {entry.version}" if entry.version else ""
        yield Alarm(entry.decision.value, f"{entry.decision}{version} on {when(entry.time)}: {entry.reason}")
    if history.on_hold:
        yield Alarm("on_hold", "a rollback holds new versions until `isorun promote`")
    if history.hook_error:
        yield Alarm("hook", history.hook_error)
    if history.mlflow_error:
        yield Alarm("mlflow", history.mlflow_error)
    if history.degraded:
        yield Alarm("degraded", history.degraded)
    yield from unfinished(history.unended - is_running)
    yield from _stale(history, last_start)


def _stale(history: History, last_start: float | None) -> Iterator[Alarm]:
    """Inputs that used to change regularly, and no longer do, point to an export that has died."""
    entries = history.entries[-30:]
    trained = [entry.time for entry in entries if entry.version and entry.run]
    trained = [each for each in trained if each <= (last_start or 0) + _USUAL_SILENCE]
    if len(trained) < 5 or not last_start or entries[-1].decision not in (Decision.PROMOTED, Decision.KEPT):
        return
    longest = max(later - earlier for earlier, later in pairwise(trained))
    if last_start - trained[-1] > max(_LEAST_STALE, 3 * longest):
        yield Alarm(
            "stale",
            f"nothing has changed since {when(trained[-1])}, though something used to at least every "
            f"{span(longest)}; check the export",
        )
