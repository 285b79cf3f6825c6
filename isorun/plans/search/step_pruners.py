"""Median and Hyperband pruning: a job's reports against the same step of the same fold of other trials."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from statistics import median

_MIN_FINISHED = 3
_REDUCTION = 3


class LearningCurves:
    """Holds each job's best loss up to each of its steps. Lower is better."""

    def __init__(self) -> None:
        self._curves: dict[int | None, dict[int, dict[float, float]]] = defaultdict(dict)
        self._finished: dict[int | None, list[dict[float, float]]] = defaultdict(list)
        self._longest = 0

    def add(self, trial: int, fold: int | None, step: float, loss: float) -> None:
        curve = self._curves[fold].setdefault(trial, {})
        # A retry goes back to an earlier step, and replaces what came after it.
        while curve and next(reversed(curve)) >= step:
            curve.popitem()
        best = next(reversed(curve.values()), math.inf)
        curve[step] = min(best, loss) if math.isfinite(loss) else best

    def of(self, trial: int, fold: int | None) -> dict[float, float]:
        return self._curves[fold].get(trial, {})

    def forget(self, trial: int, fold: int | None) -> None:
        self._curves[fold].pop(trial, None)

    def finish(self, trial: int, fold: int | None) -> None:
        """Compare later jobs with this one, which has succeeded."""
        self._finished[fold].append(curve := self._curves[fold][trial])
        self._longest = max(self._longest, len(curve))

    def below_median(self, trial: int, fold: int | None, step: float) -> bool:
        own = self._curves[fold][trial]
        others = [curve[step] for curve in self._finished[fold] if step in curve]
        return len(own) > 1 and len(others) >= _MIN_FINISHED and own[step] > median(others)

    def misses_rung(self, trial: int, fold: int | None, step: float) -> bool:
        """Whether it is at a rung (its 1st, 3rd, 9th... report), and not in the best third of its bracket."""
        own = self._curves[fold][trial]
        rungs = [1]
        while rungs[-1] * _REDUCTION < self._longest:
            rungs.append(rungs[-1] * _REDUCTION)
        if not self._longest or len(own) not in rungs:
            return False
        bracket = _bracket(trial, len(rungs))
        if len(own) < rungs[bracket]:
            return False
        rivals = sorted(
            curve[step]
            for number, curve in self._curves[fold].items()
            if step in curve and _bracket(number, len(rungs)) == bracket
        )
        return own[step] > rivals[max(1, len(rivals) // _REDUCTION) - 1]


def _bracket(trial: int, count: int) -> int:
    """Bracket b is first judged at rung b. The harsher ones get more trials, as in the Hyperband paper."""
    weights = [_REDUCTION ** (count - 1 - bracket) / (count - bracket) for bracket in range(count)]
    return random.Random(trial).choices(range(count), weights)[0]
