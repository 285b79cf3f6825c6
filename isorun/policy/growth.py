"""Spots a job whose memory grows with every epoch."""

from __future__ import annotations

from collections import deque
from itertools import pairwise
from statistics import median

from isorun.units import format_size

_MIB = 1 << 20
_MIN_RISES = 3


class Growth:
    """Looks at the later half of a job's reports only, so that warm-up is forgotten."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque(maxlen=41)

    def add(self, step: float, memory: int) -> None:
        if self._samples and step <= self._samples[-1][0]:
            self._samples.clear()
        self._samples.append((step, memory))

    def rate(self) -> float | None:
        """Bytes for each step, if the growth is steady and shows no sign of levelling off."""
        count = max(_MIN_RISES, len(self._samples) // 2)
        if len(self._samples) <= count:
            return None
        pairs = list(pairwise(list(self._samples)[-count - 1 :]))
        rises = [after[1] - before[1] for before, after in pairs]
        typical = median(rises)
        # The fewer the reports, the more it takes to tell a leak from noise.
        steady = typical >= max(_MIB, 24 * _MIB / count) and (
            sum(rise >= typical / 2 for rise in rises) >= 0.75 * count
        )
        latest = rises[-max(1, count // 4) :]
        if not steady or median(latest) < 0.7 * typical:
            return None
        return sum(rises) / (pairs[-1][1][0] - pairs[0][0][0]) if sum(rises) > 0 else None

    def warning(self, limit: int | None) -> str | None:
        if (rate := self.rate()) is None:
            return None
        text = f"memory grows {format_size(rate)} per epoch"
        if limit is None:
            return text
        step, memory = self._samples[-1]
        return f"{text}, and reaches the limit near epoch {round(step + 1 + max(0, limit - memory) / rate)}"

    def urgent(self, limit: int | None) -> bool:
        """Whether to speak up now, although a long warm-up could still explain the growth."""
        rate = self.rate()
        if rate is None:
            return False
        return len(self._samples) >= 10 or (limit is not None and limit - self._samples[-1][1] < 10 * rate)
