"""This machine's cores and memory, within the limits of its container or Slurm job."""

from __future__ import annotations

import os
import time

from isorun.system import process_tree, slurm
from isorun.system.cgroup import Cgroup
from isorun.system.process_memory import Meter


class Host:
    def __init__(self) -> None:
        self._cgroup = Cgroup()
        granted, enforced = slurm.memory(), self._cgroup.memory_limit()
        # Slurm's limit, if no cgroup enforces it. isorun must then keep to it by itself.
        self.soft_limit = granted if granted and (enforced is None or granted < enforced) else None
        self._meter = Meter(None)

    def cores(self) -> int:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(allowed, self._cgroup.cores() or allowed, slurm.cores() or allowed)

    def memory(self) -> tuple[int, int]:
        """Return the free and the total bytes."""
        import psutil

        machine = psutil.virtual_memory()
        free = [machine.available, self._cgroup.memory_free()]
        if self.soft_limit:
            self._meter.measure([os.getpid(), *process_tree.descendants(os.getpid())], time.monotonic())
            free.append(max(0, self.soft_limit - self._meter.current))
        total = [machine.total, self._cgroup.memory_limit(), self.soft_limit]
        return min(size for size in free if size is not None), min(filter(None, total))
