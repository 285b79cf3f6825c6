"""Detects a job whose memory grows with every epoch."""

from __future__ import annotations

from collections import deque
from itertools import pairwise
from statistics import median

from isorun.core.units import format_size

_MIB = 1 << 20
_MIN_RISES = 3
_MAX_SAMPLES = 40
_RECENT_RISES = 8
# Growth is no leak if the limit is this many steps away, and a hundred times the steps so far.
_HARMLESS_STEPS = 100_000

# A step, and the memory at it.
Sample = tuple[float, int]


class LeakDetector:
    """Looks for steady growth in a job's last few reports, and in the later half, which omits warm-up."""

    def __init__(self) -> None:
        self._start_over()

    def _start_over(self) -> None:
        # Every other sample is dropped when this is full, so that a slow leak shows between two samples.
        self._whole: list[Sample] = []
        self._stride = 1
        self._recent: deque[Sample] = deque(maxlen=_RECENT_RISES + 1)
        self._count = 0
        # The most that it held before the recent reports.
        self._high = 0

    def add(self, step: float, memory: int) -> None:
        if self._recent and step <= self._recent[-1][0]:
            self._start_over()
        if len(self._recent) > _RECENT_RISES:
            self._high = max(self._high, self._recent[0][1])
        self._recent.append((step, memory))
        if self._count % self._stride == 0:
            self._whole.append((step, memory))
            if len(self._whole) > _MAX_SAMPLES:
                self._whole, self._stride = self._whole[::2], self._stride * 2
        self._count += 1

    def rate(self, limit: int | None = None) -> float | None:
        """Bytes for each step, if the growth is steady and could matter. Boosted trees grow a little."""
        if (rate := self._steady_rate(limit)) is None or limit is None:
            return rate
        step, memory = self._recent[-1]
        return rate if (limit - memory) / rate < max(_HARMLESS_STEPS, 100 * step) else None

    def _steady_rate(self, limit: int | None) -> float | None:
        recent = list(self._recent)
        if self._count <= _MIN_RISES:
            # With so few reports, warn only if the job may run out of memory before it makes more.
            rate = _steady(recent, 0)
            rise = recent[-1][1] - recent[-2][1] if rate else 0
            return rate if rate and limit and limit - recent[-1][1] < rise * (self._count - 1) else None
        lately = _steady(recent, self._high) if self._count > 2 * _RECENT_RISES else None
        half = max(_MIN_RISES, len(self._whole) // 2)
        high = max((memory for _, memory in self._whole[1:-half]), default=0)
        return lately or _steady(self._whole[-half - 1 :], high)

    def warning(self, limit: int | None) -> str | None:
        if (rate := self.rate(limit)) is None:
            return None
        text = f"memory grows {format_size(rate)} per epoch"
        if limit is None:
            return text
        step, memory = self._recent[-1]
        return f"{text}, and reaches the limit near epoch {round(step + 1 + max(0, limit - memory) / rate)}"

    def urgent(self, limit: int | None) -> bool:
        """Return whether to warn now, although a long warm-up could still explain the growth."""
        rate = self.rate(limit)
        if rate is None:
            return False
        (before, _), (step, memory) = self._recent[-2], self._recent[-1]
        return self._count >= 10 or (limit is not None and limit - memory < 10 * rate * (step - before))


def _steady(samples: list[Sample], high: int) -> float | None:
    """Return the growth for each step, if steady. Climbing back to the earlier `high` is no leak."""
    rises = [after[1] - before[1] for before, after in pairwise(samples)]
    if sum(rises) <= 0 or samples[-1][1] - high < sum(rises) / 2:
        return None
    count, typical = len(rises), median(rises)
    # The fewer the reports, the more it takes to tell a leak from noise.
    if typical < 24 * _MIB / count or sum(rise >= typical / 2 for rise in rises) < 0.75 * count:
        return None
    if median(rises[-max(1, count // 4) :]) < 0.7 * typical:
        return None
    return sum(rises) / (samples[-1][0] - samples[0][0])
