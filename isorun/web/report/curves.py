"""Learning curves and memory samples, thinned so that a large run still makes a small page."""

from __future__ import annotations

import math
from collections import Counter

from isorun.export.curves import Curve, Curves

MAX_METRICS = 12
MAX_POINTS = 400
MIN_POINTS = 4


def short(value: float | None) -> float | None:
    """Five digits, and None for what JSON cannot hold."""
    return float(f"{value:.5g}") if value is not None and math.isfinite(value) else None


def metric_names(curves: Curves, objective: str | None) -> list[str]:
    seen = Counter(name for trial in curves.values() for name in trial)
    return sorted(seen, key=lambda name: (name != objective, not name.startswith("val_"), -seen[name]))


def points_each(budget: int, lines: int) -> int:
    return max(MIN_POINTS, min(MAX_POINTS, budget // max(1, lines)))


def thinned(curve: Curve, limit: int) -> dict[str, object]:
    """At most `limit` points, with the first and the last. Steps that count from 0 are left out."""
    steps, values = curve
    if len(steps) > limit:
        kept = [round(index * (len(steps) - 1) / (limit - 1)) for index in range(limit)]
        steps, values = [steps[index] for index in kept], [values[index] for index in kept]
    line: dict[str, object] = {"y": list(map(short, values))}
    return line if steps == list(range(len(steps))) else {**line, "x": steps}


def peaks(samples: list[list[float]], limit: int) -> list[list[float]]:
    """At most `limit` samples: the first, and the highest of each stretch after it."""
    if len(samples) <= limit:
        return samples
    width = math.ceil((len(samples) - 1) / (limit - 1))
    stretches = (samples[start : start + width] for start in range(1, len(samples), width))
    return [samples[0], *(max(stretch, key=lambda sample: sample[1]) for stretch in stretches)]
