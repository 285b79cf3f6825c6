"""This machine's cores and memory, within the container's limits."""

from __future__ import annotations

import os

from isorun.system.cgroup import Cgroup


class Host:
    def __init__(self) -> None:
        self._cgroup = Cgroup()

    def cores(self) -> int:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(allowed, self._cgroup.cores() or allowed)

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        import psutil

        machine = psutil.virtual_memory()
        free, limit = self._cgroup.memory_free(), self._cgroup.memory_limit()
        return (
            machine.available if free is None else min(free, machine.available),
            min(limit or machine.total, machine.total),
        )
