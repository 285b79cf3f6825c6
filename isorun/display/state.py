"""What a live view shows: the jobs that are running now, and an estimate of the time left."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from isorun.core.records import Attempt, JobKey, JobRecord, Metrics
from isorun.core.units import format_duration
from isorun.display.lines import LineDisplay


@dataclass
class RunningJob:
    label: str
    began: float
    step: float | None = None
    metrics: Metrics = field(default_factory=dict)
    memory: int | None = None

    @property
    def epoch(self) -> str:
        """Steps count from 0, and epochs on screen from 1, as in Keras's own output."""
        return "" if self.step is None else f"{self.step + 1:.10g}"


class RunningJobsDisplay(LineDisplay):
    def __init__(self, write: Callable[[str], object], named: bool = False) -> None:
        super().__init__(write, named)
        self.rows: dict[JobKey, RunningJob] = {}
        self._opened = time.monotonic()
        self._first_start: float | None = None
        self._last_end = 0.0
        self._done_before = 0

    def started(self, job: JobKey, attempt: Attempt) -> None:
        # `show --watch` may come upon an attempt that started long ago.
        age = max(0.0, time.time() - attempt.started) if attempt.started else 0.0
        self.rows[job] = RunningJob(self.label(job), time.monotonic() - age)
        if self._first_start is None:
            self._first_start, self._done_before = time.monotonic(), self.done

    def reported(self, job: JobKey, step: float, metrics: Metrics) -> None:
        if row := self.rows.get(job):
            row.step, row.metrics = step, metrics

    def usage(self, job: JobKey, memory: int) -> None:
        if row := self.rows.get(job):
            row.memory = memory

    def ended(self, job: JobKey, record: JobRecord, attempt: Attempt) -> None:
        super().ended(job, record, attempt)
        self.rows.pop(job, None)
        self._last_end = time.monotonic()

    def headline(self) -> str:
        now = time.monotonic()
        text = f"{self.done:,}/{self.total:,} jobs, {format_duration(round(now - self._opened))}"
        if self._first_start is None:
            return f"{text}, importing the frameworks"
        if (finished := self.done - self._done_before) > 0:
            pace = (self._last_end - self._first_start) / finished
            left = pace * (self.total - self.done) - (now - self._last_end)
            text += f", about {format_duration(round(left))} left" if left >= 1 else ""
        return text
