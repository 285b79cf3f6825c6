"""What a run optimises and requires: `--maximize`, `--minimize` and `--require`."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from isorun.core.records import USUAL_OBJECTIVES, Metrics
from isorun.core.units import parse_duration, parse_size

# Metrics that isorun measures itself if a run names them, each with the parser of its units.
MEASURED: dict[str, Callable[[str], float]] = {
    "seconds": parse_duration,
    "peak_memory": parse_size,
    "model_size": parse_size,
}

_HELD_OUT = re.compile(r"(val|valid|validation|eval)[_/.-]", re.I)
# Words in a metric's name that say which way is better.
_LOWER = {"loss", "logloss", "err", "error", "mae", "mse", "rmse", "rmsle", "mape", "perplexity"}
_HIGHER = {"auc", "acc", "accuracy", "f1", "r2", "ap", "precision", "recall", "iou", "dice"}
_COMPARISONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}
_REQUIREMENT = re.compile(r"([^<>=!]+)(<=|>=|<|>)([^<>=]+)")


class Objective(NamedTuple):
    metric: str
    maximize: bool

    def loss(self, metrics: Metrics) -> float:
        """The metric, with its sign turned so that lower is better. NaN if it is missing."""
        value = metrics.get(self.metric, math.nan)
        return -value if self.maximize else value


def usual_objective(seen: Collection[str]) -> list[Objective]:
    """What ranks trials if the user names nothing. A training score never does beside a held-out one."""
    spelt = {name.lower(): name for name in sorted(seen)}  # Lower case sorts last, and so wins.
    usual = [Objective(spelt[name], maximize) for name, maximize in USUAL_OBJECTIVES.items() if name in spelt]
    if not (usual and (held_out := sorted(filter(_HELD_OUT.match, seen)))):
        return usual[:1]
    usual = [each for each in usual if each.metric in held_out]
    usual += [Objective(name, is_maximized(name)) for name in held_out if _words(name) & (_LOWER | _HIGHER)]
    return usual[:1]


def is_maximized(metric: str) -> bool:
    """As far as its name tells."""
    return not any(word.endswith((*_LOWER, "losses")) for word in _words(metric))


def _words(metric: str) -> set[str]:
    return set(re.split(r"[\W_]+", metric.lower()))


class Requirement(NamedTuple):
    metric: str
    comparison: str
    limit: float
    # As the user wrote it, with any units.
    text: str

    @classmethod
    def parse(cls, text: str) -> Requirement:
        """Raises ValueError unless `text` is like "latency_ms<=5"."""
        match = _REQUIREMENT.fullmatch(text.replace("≤", "<=").replace("≥", ">="))
        if not match or not (metric := match[1].strip()):
            raise ValueError(
                "write one metric, then <=, <, >= or >, then a number, in quotes: 'latency_ms<=5'"
            )
        written = match[3].strip()
        try:
            limit = float(written)
        except ValueError:
            limit = MEASURED[metric](written) if metric in MEASURED else math.nan
        if not math.isfinite(limit):
            raise ValueError(f"put a plain number after {match[2]}, as in 'latency_ms<=5'")
        return cls(metric, match[2], limit, f"{metric}{match[2]}{written}")

    def excess(self, value: float) -> float:
        """How far `value` lies on the wrong side of the limit. Negative on the right side."""
        return value - self.limit if self.comparison.startswith("<") else self.limit - value

    def is_met(self, value: float) -> bool:
        # The mean of equal values can differ from them in the last digit.
        value = self.limit if math.isclose(value, self.limit, rel_tol=1e-12) else value
        return bool(_COMPARISONS[self.comparison](value, self.limit))
