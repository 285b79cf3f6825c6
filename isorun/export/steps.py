"""Places one attempt's reports on a step axis that only moves forward."""

from __future__ import annotations

import math

_LARGEST_STEP = (1 << 63) - 1


def whole_step(step: float) -> int:
    """Round down to the 64-bit integer that TensorBoard and MLflow need."""
    return math.floor(max(-_LARGEST_STEP, min(_LARGEST_STEP, step)))


class Steps:
    """A worker that calls `fit` twice counts from 0 twice. This shifts the second fit to follow the first."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[float, float]] = {}

    def place(self, metric: str, step: float) -> float:
        last, offset = self._last.get(metric, (step, 0))
        if step < last:
            offset += last + 1 - step
        self._last[metric] = (step, offset)
        return step + offset
