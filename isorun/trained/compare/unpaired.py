"""The difference between two trials that do not share their folds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, variance

from isorun.policy.paired import Difference, critical_t


def unpaired_difference(
    first: Sequence[float], second: Sequence[float], first_folds: int | None, second_folds: int | None
) -> Difference:
    """Welch's interval, with each side's variance widened for the training rows that its folds share."""
    mean = fmean(first) - fmean(second)
    if min(len(first), len(second)) < 2:
        return Difference(mean, -math.inf, math.inf)
    sides = ((first, first_folds or 5), (second, second_folds or 5))
    spreads = [(variance(own) * (1 / len(own) + 1 / (folds - 1)), len(own) - 1) for own, folds in sides]
    if not (total := sum(spread for spread, _ in spreads)):
        return Difference(mean, mean, mean)
    freedom = 1 / sum((spread / total) ** 2 / count for spread, count in spreads)
    margin = critical_t(max(1, int(freedom + 1e-9))) * math.sqrt(total)
    return Difference(mean, mean - margin, mean + margin)
