"""Places attempts on a timeline, one row for each slot. Time during which the run was paused is skipped."""

from __future__ import annotations

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from isorun.core.protocol import RESULT_FILE, Ending
from isorun.core.records import Outcome
from isorun.results.failures import Case

# With nothing running for this long, the run counts as paused, although nothing was interrupted.
PAUSE = 180.0
# Start times come from the wall clock and durations from the monotonic clock, so they differ a little.
_SLACK = 0.01


@dataclass
class Span:
    case: Case
    start: float
    seconds: float
    slot: int = 0

    @property
    def end(self) -> float:
        return self.start + self.seconds


class Pause(NamedTuple):
    at: float
    seconds: float


@dataclass
class Timeline:
    """Times are seconds since the first attempt started, less the pauses."""

    spans: list[Span] = field(default_factory=list)
    slots: list[str] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    length: float = 0.0

    @property
    def busy(self) -> float | None:
        """The share of the slots' time in which they held an attempt."""
        capacity = self.length * len(self.slots)
        return min(1.0, sum(span.seconds for span in self.spans) / capacity) if capacity else None


def lay_out(cases: list[Case]) -> Timeline:
    spans = [Span(case, start, _seconds(case, start)) for case in cases if (start := case.attempt.started)]
    timeline = Timeline(sorted(spans, key=lambda span: span.start))
    if spans:
        _close_pauses(timeline)
        _assign_slots(timeline)
    return timeline


def _seconds(case: Case, start: float) -> float:
    """The attempt's duration. After a kill the ledger lacks it, so it comes from the attempt's files."""
    attempt = case.attempt
    if attempt.seconds is not None:
        return attempt.seconds
    end = time.time()
    if attempt.outcome is None:
        return max(0.0, end - start)
    log = case.job.log(attempt.number)
    if (ending := Ending.read(log.with_name(RESULT_FILE), attempt.token)) and ending.seconds is not None:
        return ending.seconds
    later = [other.started for other in case.job.attempts if other.started and other.number > attempt.number]
    with suppress(OSError):
        if start < (written := log.stat().st_mtime) <= min(later, default=end):
            return written - start
    return 0.0


def _close_pauses(timeline: Timeline) -> None:
    skipped, interrupted = timeline.spans[0].start, False
    for span in timeline.spans:
        gap = span.start - skipped - timeline.length
        if gap > PAUSE or (gap > 0 and interrupted):
            timeline.pauses.append(Pause(timeline.length, gap))
            skipped, interrupted = skipped + gap, False
        span.start -= skipped
        timeline.length = max(timeline.length, span.end)
        # An attempt that was stopped only to free memory has a message, and starts no pause.
        interrupted |= span.case.attempt.outcome is Outcome.INTERRUPTED and not span.case.attempt.message


def _assign_slots(timeline: Timeline) -> None:
    """Each attempt takes the first slot of its host that is free."""
    by_host: dict[str, list[Span]] = defaultdict(list)
    for span in timeline.spans:
        by_host[span.case.attempt.host or "unknown"].append(span)
    for host, spans in sorted(by_host.items()):
        ends: list[float] = []
        for span in spans:
            index = next((index for index, end in enumerate(ends) if end <= span.start + _SLACK), len(ends))
            ends[index : index + 1] = [span.end]
            span.slot = len(timeline.slots) + index
        name = host if len(by_host) > 1 else "slot"
        timeline.slots += [f"{name} {index + 1}" for index in range(len(ends))]
