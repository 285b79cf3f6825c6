"""Decides after which epochs a checkpoint is saved."""

from __future__ import annotations

_SHARE_OF_TIME = 0.05
_NOTABLE_GROWTH = 0.05
_LEAST_GROWTH = 16 << 20
# A cautious guess at a first save: a slow disk, and the cost of fetching each array.
_BYTES_PER_SECOND = 200e6
_SECONDS_PER_ARRAY = 1e-4


class CheckpointInterval:
    """Keeps saves to 5% of a job's time, but saves anyway if growing memory may soon end the job."""

    def __init__(self, now: float, memory: int, cap: int | None) -> None:
        self._began, self._cap = now, cap
        self._spent = 0.0
        # How much longer than the guess the last save took.
        self._slowness = 1.0
        self._memory_at_save = memory
        # The first epoch's growth is warm-up, so it counts only against a cap.
        self._warm_memory: int | None = None

    def due(self, now: float, memory: int, size: int, arrays: int) -> bool:
        cost = self._slowness * _guess(size, arrays)
        return self._grown(memory) or self._spent + cost <= _SHARE_OF_TIME * (now - self._began)

    def saved(self, seconds: float, memory: int, size: int, arrays: int) -> None:
        self._spent += seconds
        self._slowness = seconds / _guess(size, arrays)
        self._memory_at_save = self._warm_memory = memory

    def _grown(self, memory: int) -> bool:
        """Return whether memory has grown by a set fraction. Even a steady leak thus forces few saves."""
        if self._warm_memory is None:
            self._warm_memory = memory
        if self._cap and memory - self._memory_at_save > max(0, self._cap - self._memory_at_save) / 4:
            return True
        return memory - self._warm_memory >= max(_LEAST_GROWTH, _NOTABLE_GROWTH * self._warm_memory)


def _guess(size: int, arrays: int) -> float:
    return size / _BYTES_PER_SECOND + (arrays + 10) * _SECONDS_PER_ARRAY
