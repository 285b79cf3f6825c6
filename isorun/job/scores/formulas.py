"""Recognises a number that was worked out from a logged one, as `1 - accuracy` is."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress

Formula = Callable[[float], float]
_USUAL: tuple[Formula, ...] = (
    lambda x: x,
    lambda x: -x,
    lambda x: 1 - x,
    lambda x: 100 * x,
    lambda x: 100 * (1 - x),
    lambda x: 1 / x,
    lambda x: x * x,
    math.sqrt,
    math.exp,
    math.log,
)


def apply(formula: Formula, logged: float) -> float:
    with suppress(ArithmeticError, ValueError):
        return formula(logged)
    return math.nan


def results(logged: float) -> Iterator[float]:
    return (apply(formula, logged) for formula in _USUAL)


def giving(value: float, logged: float) -> Formula | None:
    """The formula that turns `logged` into `value`, to so many digits that it is no chance."""
    return next((each for each in _USUAL if math.isclose(apply(each, logged), value, rel_tol=1e-12)), None)
