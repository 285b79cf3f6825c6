"""Decides which waiting job starts, and which running job is stopped to free memory. It does no I/O."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from isorun.core.records import Capacity, JobKey
from isorun.policy.memory_admission import MemoryAdmission

_ROUNDING = 1e-9


class Request(NamedTuple):
    job: JobKey
    # Its part of the machine's cores: 1 / --jobs. With 0, only the launcher's slots limit it.
    share: float
    alone: bool = False
    not_before: float = 0.0
    # A retry goes in front of jobs that have not begun.
    urgent: bool = False


class Start(NamedTuple):
    job: JobKey


class Evict(NamedTuple):
    job: JobKey


@dataclass
class _Running:
    request: Request
    # Whether others ran when it started, and how many jobs had started by then.
    joined_others: bool
    serial: int


class Scheduler:
    """Starts jobs in order. None overtakes a job that waits for capacity, so a big job cannot starve."""

    def __init__(self, total_memory: int | None = None) -> None:
        self._admission = MemoryAdmission(total_memory)
        self._ready: deque[Request] = deque()
        self._delayed: list[tuple[float, int, Request]] = []
        self._running: dict[JobKey, _Running] = {}
        self._order = count()
        self._starts = 0
        self._running_share = 0.0
        self._ready_share = 0.0
        self._evicting: JobKey | None = None
        # After an eviction: how many may run until a job finishes.
        self._max_running: int | None = None
        # After a limit on processes was reached: how many may run from then on.
        self._most: int | None = None
        self.short_of_memory = False

    @property
    def load(self) -> int:
        """Jobs that run or wait."""
        return len(self._running) + len(self._ready) + len(self._delayed)

    @property
    def next_due(self) -> float | None:
        return self._delayed[0][0] if self._delayed else None

    def has_jobs_of(self, run: str) -> bool:
        waiting = (*self._ready, *(entry[2] for entry in self._delayed))
        return any(job.run == run for job in (*self._running, *(request.job for request in waiting)))

    def forget(self, run: str) -> None:
        """Drop what was learnt about a run that has ended."""
        self._admission.forget(run)

    def has_capacity(self, share: float, capacity: Capacity) -> bool:
        """Return whether one more job could start now. Only then is a plan asked for its next job."""
        taken = len(self._running) + len(self._ready)
        return (capacity.slots is None or taken < capacity.slots) and (
            self._running_share + self._ready_share + share <= 1 + _ROUNDING
        )

    def submit(self, request: Request) -> None:
        if request.not_before:
            heapq.heappush(self._delayed, (request.not_before, next(self._order), request))
            return
        (self._ready.appendleft if request.urgent else self._ready.append)(request)
        self._ready_share += request.share

    def withdraw(self, run: str, trial: int | None = None) -> None:
        """Drop the waiting jobs of a run, or of one of its trials."""

        def stays(request: Request) -> bool:
            return request.job.run != run or trial not in (None, request.job.trial)

        self._ready = deque(filter(stays, self._ready))
        self._ready_share = sum(request.share for request in self._ready)
        self._delayed = sorted(entry for entry in self._delayed if stays(entry[2]))

    def used(self, job: JobKey, memory: int) -> None:
        self._admission.used(job, memory)

    def ended(self, job: JobKey, peak: int | None, finished: bool) -> bool:
        """Free the job's capacity, and return whether it ever ran beside another job."""
        running = self._running.pop(job)
        self._running_share = self._running_share - running.request.share if self._running else 0.0
        self._admission.ended(job, peak, finished)
        if job == self._evicting:
            self._evicting = None
        elif finished and self._max_running is not None:
            self._max_running += 1
        return running.joined_others or running.serial != self._starts

    def limit_to_running(self) -> None:
        """From now on, run no more jobs at once than are running now, but at least one."""
        self._most = max(1, min(len(self._running), self._most or len(self._running)))

    def step(
        self, capacity: Capacity, now: float, reserve: Callable[[JobKey], bool] = lambda _: True
    ) -> list[Start | Evict]:
        """Return what to start or stop now. `reserve` claims a job's devices, and is called last."""
        while self._delayed and self._delayed[0][0] <= now:
            self.submit(heapq.heappop(self._delayed)[2]._replace(not_before=0.0))
        if self._evicting:
            return []
        if len(self._running) > 1 and self._admission.under_pressure(capacity):
            self._evicting = next(reversed(self._running))
            self._max_running = len(self._running) - 1
            return [Evict(self._evicting)]
        commands: list[Start | Evict] = []
        while self._ready and self._fits(self._ready[0], capacity) and reserve(self._ready[0].job):
            request = self._ready.popleft()
            self._ready_share = self._ready_share - request.share if self._ready else 0.0
            self._starts += 1
            self._running[request.job] = _Running(request, bool(self._running), self._starts)
            self._running_share += request.share
            self._admission.started(request.job)
            commands.append(Start(request.job))
        return commands

    def _fits(self, request: Request, capacity: Capacity) -> bool:
        self.short_of_memory = False
        if capacity.slots is not None and len(self._running) >= capacity.slots:
            return False
        if not self._running:
            return True
        if self._most is not None and len(self._running) >= self._most:
            return False
        if request.alone or next(iter(self._running.values())).request.alone:
            return False
        if self._running_share + request.share > 1 + _ROUNDING:
            return False
        at_max = self._max_running is not None and len(self._running) >= self._max_running
        self.short_of_memory = at_max or not self._admission.fits(request.job, capacity)
        return not self.short_of_memory
