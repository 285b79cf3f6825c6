"""Maps a search's parameters to fractions from 0 to 1, on which the Gaussian process works."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from isorun.config.space import Choice, Dimension, Range, Space, identity
from isorun.plans.search.samplers.gaussian_process import Array

Fractions = dict[str, float]
# The index of a parent's column, and a test of its fractions.
_Condition = tuple[int, Callable[[Array], Array]]


class Axis:
    """One parameter's scale. A list of numbers counts as ordered, and any other list as categories."""

    def __init__(self, dimension: Dimension) -> None:
        listed = dimension.values if isinstance(dimension, Choice) else []
        self.categorical = not all(type(value) in (int, float) for value in listed)
        self.dimension = (
            Choice(sorted(listed), dimension.when) if listed and not self.categorical else dimension
        )

    def value(self, fraction: float) -> Any:
        return self.dimension.at(fraction)

    def fraction(self, value: Any) -> float:
        """NaN for a value outside the parameter's range or list."""
        dimension = self.dimension
        if not dimension.holds(value):
            return math.nan
        if isinstance(dimension, Choice):
            return (dimension.positions[identity(value)] + 0.5) / dimension.count
        low, high = _ends(dimension)
        return ((math.log(value) if dimension.log else value) - low) / (high - low) if high > low else 0.5

    def snap(self, fractions: Array) -> Array:
        """Move each fraction to that of the nearest value that the parameter can have."""
        dimension, count = self.dimension, float(self.dimension.count)
        if count == math.inf:
            return fractions
        snapped: Array = (np.minimum(np.floor(fractions * count), count - 1) + 0.5) / count
        if isinstance(dimension, Range) and dimension.log:
            low, high = _ends(dimension)
            steps = np.rint((np.exp(low + fractions * (high - low)) - dimension.low) / dimension.step)
            snapped = (np.log(dimension.low + steps.clip(0, count - 1) * dimension.step) - low) / (high - low)
        return snapped


def _ends(dimension: Range) -> tuple[float, float]:
    margin = dimension.step / 2 if dimension.step else 0
    low, high = dimension.low - margin, dimension.high + margin
    return (math.log(low), math.log(high)) if dimension.log else (low, high)


class UnitCube:
    """The declared parameters and those that the worker's code has defined so far, as columns."""

    def __init__(self, space: Space, axes: dict[str, Axis], examples: list[Fractions]) -> None:
        """`examples` are ended trials. They show when the code asks for a parameter, and when it does not."""
        self.names, self._axes = list(axes), list(axes.values())
        self.categorical = np.array([axis.categorical for axis in self._axes], bool)
        known = self.rows(examples)
        self._conditions = [
            self._declared(axis) if name in space.dimensions else self._inferred(index, known)
            for index, (name, axis) in enumerate(axes.items())
        ]

    def _declared(self, axis: Axis) -> list[_Condition]:
        conditions: list[_Condition] = []
        for parent, values in axis.dimension.when.items():
            if parent in self.names:
                index = self.names.index(parent)
                allowed = self._axes[index].snap(np.array([self._axes[index].fraction(v) for v in values]))
                conditions.append((index, partial(np.isin, test_elements=allowed)))
        return conditions

    def _inferred(self, index: int, known: Array) -> list[_Condition]:
        """The earlier column with the fewest values that tells when this one was asked for, if one does."""
        asked = ~np.isnan(known[:, index])
        parents = [parent for parent in range(index) if self._axes[parent].dimension.count < math.inf]
        for parent in sorted(parents, key=lambda parent: self._axes[parent].dimension.count):
            column = np.nan_to_num(known[:, parent], nan=-1)
            present, absent = np.unique(column[asked]), np.unique(column[~asked])
            if len(present) and len(absent) and not np.intersect1d(present, absent).size:
                return [(parent, partial(_is_nearer, present, absent))]
        return []

    def rows(self, trials: list[Fractions]) -> Array:
        """A row for each trial, with NaN for the parameters that it lacks."""
        rows = np.array([[trial.get(name, math.nan) for name in self.names] for trial in trials])
        return self._snapped(rows.reshape(len(trials), len(self.names)))

    def _snapped(self, points: Array) -> Array:
        return np.column_stack([axis.snap(points[:, index]) for index, axis in enumerate(self._axes)])

    def trained(self, points: Array) -> Array:
        """The rows that these points would be trained as: on the steps, and NaN where a condition fails."""
        rows = self._snapped(points)
        for index, conditions in enumerate(self._conditions):
            for parent, test in conditions:
                rows[~test(np.nan_to_num(rows[:, parent], nan=-1)), index] = math.nan
        return rows

    def features(self, rows: Array) -> Array:
        """An absent number lies in the middle of its range, and an absent category is one of its own."""
        return np.where(np.isnan(rows), np.where(self.categorical, -1, 0.5), rows)


def _is_nearer(present: Array, absent: Array, column: Array) -> Array:
    nearer: Array = abs(column[:, None] - present).min(axis=1) <= abs(column[:, None] - absent).min(axis=1)
    return nearer
