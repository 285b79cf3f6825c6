"""Places one attempt's reports on a step axis that only moves forward."""

from __future__ import annotations


class Steps:
    """A worker that fits twice counts from 0 twice. The second phase is drawn after the first."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[float, float]] = {}

    def place(self, metric: str, step: float) -> float:
        last, offset = self._last.get(metric, (step, 0))
        if step < last:
            offset += last + 1 - step
        self._last[metric] = (step, offset)
        return step + offset
