"""Learns what jobs need of the host's memory, and says whether one more fits."""

from __future__ import annotations

from collections import defaultdict, deque

from isorun.core.records import Capacity, JobKey

_RECENT = 10
_MAX_RESERVE = 1 << 30


class Admission:
    def __init__(self, budget: int | None) -> None:
        """`budget` is what all jobs together may hold, if the user has set a figure."""
        self._budget = budget
        self._in_use: dict[JobKey, int] = {}
        self._trial_peaks: dict[tuple[str, int], int] = {}
        # What attempts that were cut short had reached: their jobs need at least that.
        self._trial_floors: dict[tuple[str, int], int] = {}
        self._run_peaks: defaultdict[str, deque[int]] = defaultdict(lambda: deque(maxlen=_RECENT))

    def started(self, job: JobKey) -> None:
        self._in_use[job] = 0

    def used(self, job: JobKey, memory: int) -> None:
        self._in_use[job] = memory

    def ended(self, job: JobKey, peak: int | None, finished: bool) -> None:
        """An oversized model's peak counts for its own trial, and does not hold the others back."""
        del self._in_use[job]
        if not peak:
            return
        peaks = self._trial_peaks if finished else self._trial_floors
        peaks[job[:2]] = max(peak, peaks.get(job[:2], 0))
        if finished:
            self._run_peaks[job.run].append(peak)
            # The trial may have backed off since, and then needs less than its failed attempts did.
            self._trial_floors.pop(job[:2], None)

    def fits(self, job: JobKey, capacity: Capacity) -> bool:
        """Running jobs count at the peak that they are expected to reach, not at what they hold now."""
        room = self._room(capacity)
        if room is None:
            return True
        largest = max(self._in_use.values(), default=0)
        growth = sum(max(0, self._expected(other, 0) - held) for other, held in self._in_use.items())
        return self._expected(job, largest) + growth <= room

    def under_pressure(self, capacity: Capacity) -> bool:
        room = self._room(capacity)
        return room is not None and room < 0

    def _expected(self, job: JobKey, unknown: int) -> int:
        known = self._trial_peaks.get(job[:2]) or max(self._run_peaks[job.run], default=unknown)
        return max(known, self._trial_floors.get(job[:2], 0))

    def _room(self, capacity: Capacity) -> int | None:
        """Free bytes, less a reserve of 5% that buys time to act before the kernel does."""
        rooms = []
        if capacity.memory_free is not None and capacity.memory_total is not None:
            rooms.append(capacity.memory_free - min(capacity.memory_total // 20, _MAX_RESERVE))
        if self._budget is not None:
            rooms.append(self._budget - sum(self._in_use.values()))
        return min(rooms, default=None)
