"""Give a network each number twice: as itself, and as a ramp for each of its quantile bins.

A ramp is 0 below its bin and 1 above it, so a threshold takes one weight, as it takes a tree one split.
This is the piecewise-linear encoding of Gorishniy, Rubachev and Babenko (2022).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .features import Inputs

_SAMPLE = 20_000
_MOST_RAMPS = 1024
_ROWS_PER_RAMP = 3
_SOFT_LIMIT = 3.0  # Standard deviations.
_UNSCALED_BINS = 16


@dataclass(frozen=True)
class Expansion:
    """Each ramp has an input `column`, the `low` end and `width` of its bin, and a `height`."""

    columns: Sequence[int]
    lows: Sequence[float]
    widths: Sequence[float]
    heights: Sequence[float]
    center: Sequence[float] = (0.0,)

    @classmethod
    def fit(cls, x: Inputs, bins: int) -> Expansion:
        """`x` holds training rows. A wide or short table gets fewer bins."""
        x = x[np.random.default_rng(0).permutation(len(x))[:_SAMPLE]]
        inside = (x > x.min(axis=0)) & (x < x.max(axis=0))
        varied = np.flatnonzero(inside.any(axis=0)).tolist()
        bins = min(bins, min(_MOST_RAMPS, len(x) // _ROWS_PER_RAMP) // max(1, len(varied)))
        ramps: list[tuple[int, float, float, float]] = []
        for column in varied if bins > 1 else ():
            edges = np.unique(x[:, column])
            if len(edges) > bins:
                edges = np.unique(np.quantile(x[:, column], np.linspace(0, 1, bins + 1), method="nearest"))
            height = min(1.0, _UNSCALED_BINS / (len(edges) - 1)) ** 0.5
            widths = np.diff(edges).clip(1e-20).tolist()
            ramps += [
                (column, low, width, height) for low, width in zip(edges.tolist(), widths, strict=False)
            ]
        uncentered = cls(*([ramp[part] for ramp in ramps] for part in range(4)))  # type: ignore[arg-type]
        return replace(uncentered, center=uncentered.apply(x).mean(axis=0).tolist())

    def apply(self, x: Inputs) -> Inputs:
        """Along the last axis: the inputs with their outliers drawn in, and then the ramps."""
        columns, lows, widths, heights, center = self._arrays
        ramps = x.take(columns, axis=-1)
        ramps -= lows
        ramps /= widths
        np.clip(ramps, 0, 1, out=ramps)
        ramps *= heights
        expanded = np.concatenate([x / np.sqrt(1 + (x / _SOFT_LIMIT) ** 2), ramps], axis=-1)
        expanded -= center
        return expanded

    @cached_property
    def _arrays(self) -> list[NDArray[Any]]:
        floats = (self.lows, self.widths, self.heights, self.center)
        return [np.array(self.columns, np.intp), *(np.array(values, np.float32) for values in floats)]
