"""Learns how much host memory jobs need, and says whether one more job fits."""

from __future__ import annotations

from collections import defaultdict, deque

from isorun.core.records import Capacity, JobKey

_RECENT = 10
_MAX_RESERVE = 1 << 30


class MemoryAdmission:
    def __init__(self, budget: int | None) -> None:
        """`budget` is what all jobs together may hold, if the user has set a figure."""
        self._budget = budget
        self._in_use: dict[JobKey, int] = {}
        self._trial_peaks: dict[tuple[str, int], int] = {}
        # The peaks of attempts that did not finish. Their trials need at least that much.
        self._trial_floors: dict[tuple[str, int], int] = {}
        self._run_peaks: defaultdict[str, deque[int]] = defaultdict(lambda: deque(maxlen=_RECENT))

    def started(self, job: JobKey) -> None:
        self._in_use[job] = 0

    def used(self, job: JobKey, memory: int) -> None:
        self._in_use[job] = memory

    def ended(self, job: JobKey, peak: int | None, finished: bool) -> None:
        """Record a peak. That of an unfinished attempt counts only for its own trial."""
        del self._in_use[job]
        if not peak:
            return
        peaks = self._trial_peaks if finished else self._trial_floors
        peaks[job[:2]] = max(peak, peaks.get(job[:2], 0))
        if finished:
            self._run_peaks[job.run].append(peak)
            # The trial may have backed off since, and then needs less than its failed attempts did.
            self._trial_floors.pop(job[:2], None)

    def forget(self, run: str) -> None:
        self._run_peaks.pop(run, None)
        for peaks in (self._trial_peaks, self._trial_floors):
            for key in [key for key in peaks if key[0] == run]:
                del peaks[key]

    def fits(self, job: JobKey, capacity: Capacity) -> bool:
        """Return whether the job fits once the running jobs have reached their expected peaks."""
        free = self._free_memory(capacity)
        if free is None:
            return True
        largest = max(self._in_use.values(), default=0)
        growth = sum(max(0, self._expected(other, 0) - held) for other, held in self._in_use.items())
        return self._expected(job, largest) + growth <= free

    def under_pressure(self, capacity: Capacity) -> bool:
        free = self._free_memory(capacity)
        return free is not None and free < 0

    def _expected(self, job: JobKey, unknown: int) -> int:
        known = self._trial_peaks.get(job[:2]) or max(self._run_peaks[job.run], default=unknown)
        return max(known, self._trial_floors.get(job[:2], 0))

    def _free_memory(self, capacity: Capacity) -> int | None:
        """Return the free bytes, less 5% that leaves time to stop a job before the kernel kills one."""
        amounts = []
        if capacity.memory_free is not None and capacity.memory_total is not None:
            amounts.append(capacity.memory_free - min(capacity.memory_total // 20, _MAX_RESERVE))
        if self._budget is not None:
            amounts.append(self._budget - sum(self._in_use.values()))
        return min(amounts, default=None)
