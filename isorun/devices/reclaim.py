"""Reads one job's GPU use from NVML: how much memory it holds, whether that was freed, whether it idles."""

from __future__ import annotations

from collections import deque
from statistics import median

from isorun.core.hardware import Reading
from isorun.devices.packing import DRIFT

_IDLE_PERCENT = 30
_FULL_CORE = 0.85
_IDLE_SAMPLES = 12


def held_by(keeper: int, reading: Reading) -> int:
    """Return the bytes that the descendants of the process `keeper` are known to hold."""
    return sum(process.memory for process in reading.processes or () if keeper in process.ancestors)


def unexplained(reading: Reading, reserved_by_others: int) -> int | None:
    """Return the bytes in use that no living process accounts for, such as a dead job's.

    Without a list of processes, assume that the other jobs hold all that they reserved.
    """
    if reading.used is None:
        return None
    explained = (
        sum(process.memory for process in reading.processes) if reading.processes else reserved_by_others
    )
    return reading.used - explained


def unreleased(before: int | None, reading: Reading, reserved_by_others: int) -> int:
    """Return the bytes not yet freed. `before` is what `unexplained` returned when the job started."""
    now = unexplained(reading, reserved_by_others)
    return now - before if now is not None and before is not None and now - before > DRIFT else 0


class Idleness:
    """Detects a job that keeps a core busy while its GPU idles, for longer than compiling usually takes."""

    def __init__(self) -> None:
        self._samples: deque[tuple[int, float]] = deque(maxlen=_IDLE_SAMPLES)

    def add(self, busy: int, cores: float) -> None:
        self._samples.append((busy, cores))

    def warning(self) -> str | None:
        starved = sum(busy < _IDLE_PERCENT and cores >= _FULL_CORE for busy, cores in self._samples)
        if len(self._samples) < _IDLE_SAMPLES or starved < _IDLE_SAMPLES - 1:
            return None
        return (
            f"the GPU works {median(busy for busy, _ in self._samples):.0f}% of the time while the CPU is "
            "saturated, so the input pipeline is the bottleneck. Cache, parallelise and prefetch the input, "
            "raise the batch size, or pack small models with --gpu-memory auto"
        )
