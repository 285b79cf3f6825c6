"""`--pruner forecast`: stop a job whose learning curve cannot catch the best, even on a hopeful forecast."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from itertools import islice
from statistics import median

# A job's best loss up to each of its steps.
Curve = dict[float, float]

# A job is judged only between these fractions of the longest training.
_START, _END = 0.1, 0.6
_MIN_REPORTS = 4
# How many of the best finished jobs show what can still be gained after a step.
_REFERENCES = 5
# A curve is at rest if two reports have closed no more than this share of its gap to the best.
_AT_REST = 0.01


class Forecasts:
    def __init__(self) -> None:
        # For each fold, the best finished jobs: their final loss, trial and curve.
        self._best: dict[int | None, list[tuple[float, int, Curve]]] = defaultdict(list)

    def finish(self, trial: int, fold: int | None, curve: Curve, final: float) -> None:
        bisect.insort(self._best[fold], (final, trial, curve), key=lambda entry: entry[:2])
        del self._best[fold][_REFERENCES:]

    def leader(self, fold: int | None) -> tuple[float, int]:
        """The best final loss on this fold, and its trial."""
        return self._best[fold][0][:2]

    def _gains(self, fold: int | None, curve: Curve) -> list[float]:
        """What each of the best jobs gained after this job's last step."""
        step = next(reversed(curve))
        gains = (other[step] - final for final, _, other in self._best[fold] if step in other)
        return [max(0.0, gain) for gain in gains if math.isfinite(gain)]

    def _length(self, fold: int | None) -> int:
        return max((len(curve) for _, _, curve in self._best[fold]), default=1)

    def hopeless(self, fold: int | None, curve: Curve) -> bool:
        """Whether it would trail both at its own pace, and with the largest gain that a good job made."""
        length = self._length(fold)
        if not max(_MIN_REPORTS, _START * length) <= len(curve) <= _END * length:
            return False
        # Where trainings differ in length, as when the epochs are searched, this one may be the longest yet.
        varies = any(len(other) < length for _, _, other in self._best[fold])
        gains, own = self._gains(fold, curve), _own_gain(curve, length * (1 + varies), hopeful=True)
        if not gains or not math.isfinite(own):
            return False
        own = 0.0 if self._has_diverged(fold, curve) else own
        return next(reversed(curve.values())) - max(*gains, own) > self.leader(fold)[0]

    def _has_diverged(self, fold: int | None, curve: Curve) -> bool:
        """Whether it rests behind where every good job began. Its fall so far then promises nothing."""
        *_, earlier, _, now = curve.values()
        starts = [next(iter(other.values())) for _, _, other in self._best[fold]]
        return now > max(starts) and earlier - now <= _AT_REST * (now - self.leader(fold)[0])

    def estimate(self, fold: int | None, curve: Curve) -> tuple[float, float]:
        """The final loss that a stopped job was heading for, and its standard error."""
        gains, own = self._gains(fold, curve), _own_gain(curve, self._length(fold), hopeful=False)
        if not gains or not math.isfinite(own):
            return math.nan, 0.0
        loss, best = next(reversed(curve.values())), self.leader(fold)[0]
        gain = min((median(gains) + own) / 2, max(0.0, loss - best) * 0.9)
        return loss - gain, gain / 2


def _own_gain(curve: Curve, length: int, hopeful: bool) -> float:
    """What the curve would gain by `length` reports.

    Each doubling of the number of reports is taken to gain as much as the last doubling did. A slow starter
    gains more with each doubling, and a hopeful forecast lets that go on, up to a straight line.
    """
    quarter, half, now = (
        next(islice(curve.values(), max(0, math.ceil(len(curve) / part) - 1), None)) for part in (4, 2, 1)
    )
    earlier, latest = quarter - half, half - now
    doublings = max(0.0, math.log2(length / len(curve)))
    if not (hopeful and latest > 1.001 * earlier):
        return latest * doublings
    growth = latest / max(earlier, latest / 2)
    return float(latest * growth * (growth**doublings - 1) / (growth - 1))
