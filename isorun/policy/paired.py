"""Compares two trials fold by fold. They share their folds, so a hard fold counts against neither."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

CONFIDENCE = 0.95


class Difference(NamedTuple):
    """The mean of one trial's scores minus another's, and the ends of its 95% interval."""

    mean: float
    low: float
    high: float

    @property
    def may_be_zero(self) -> bool:
        return self.low <= 0 <= self.high


def difference(first: Sequence[float], second: Sequence[float], folds: int | None = None) -> Difference:
    """Return the paired t interval for `first` minus `second`, which are the scores on the same folds.

    With `folds`, the interval is widened as Nadeau and Bengio (2003) propose, since K folds share most of
    their training rows. The scores may then be those of several repeats. One pair gives infinite ends.
    """
    gaps = [a - b for a, b in zip(first, second, strict=True)]
    mean = fmean(gaps)
    if len(gaps) < 2 or not all(map(math.isfinite, gaps)):
        return Difference(mean, -math.inf, math.inf)
    overlap = 1 / (folds - 1) if folds and folds > 1 else 0
    # Repeats validate the same rows again. Counting them all as new evidence gives too many false alarms.
    freedom = min(len(gaps) - 1, 2 * (folds - 1)) if folds and folds > 1 else len(gaps) - 1
    # statistics.stdev works in fractions, which takes too long for a leaderboard of thousands.
    spread = math.hypot(*(gap - mean for gap in gaps)) / math.sqrt(len(gaps) - 1)
    margin = critical_t(freedom) * spread * math.sqrt(1 / len(gaps) + overlap)
    return Difference(mean, mean - margin, mean + margin)


@cache
def critical_t(freedom: int, confidence: float = CONFIDENCE) -> float:
    """Return Student's two-sided critical value. Importing SciPy for it would slow `isorun show` down."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _within(angle, freedom) < confidence else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _within(angle: float, freedom: int) -> float:
    """Return P(|T| < sqrt(freedom) * tan(angle)), by Abramowitz and Stegun's series 26.7.3 and 26.7.4."""
    odd = freedom % 2
    term, total = math.cos(angle) ** odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total
