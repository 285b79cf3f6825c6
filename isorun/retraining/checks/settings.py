"""The [checks] table. This module imports nothing heavy, unlike the checks themselves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from isorun.config import options
from isorun.config.publishing import Publishing, read_section

NAMES = (
    *("columns", "rows", "missing", "scale", "range", "constant", "categories", "duplicates"),
    *("freshness", "leak", "images", "score", "overlap"),
    *("holdout", "labels", "training", "degraded"),
)


class Checks(NamedTuple):
    enabled: bool = True
    # Names of checks to leave out, and of columns to leave out of every check.
    skip: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    time: str | None = None
    target: str | None = None
    max_age: float | None = None
    max_silence: float | None = None
    max_shrink: float = 0.1
    max_growth: float = 10.0
    max_missing: float = 0.2
    max_scale: float = 1.5
    max_scale_newest: float = 3.0
    max_range: float = 1.0
    max_shift: float = 0.3
    max_new_categories: float = 0.2
    max_duplicates: float = 0.05
    max_correlation: float = 0.98
    max_gain: float = 5.0
    max_overlap: float = 0.25
    # From gate.gap: the newest rows, in units of the time column, are checked only once they are older.
    gap: float = 0.0

    def runs(self, name: str) -> bool:
        return self.enabled and name not in self.skip


class Failure(NamedTuple):
    """A failed check. `message` is a clause that gives both figures."""

    name: str
    column: str | None
    message: str


def _between(low: float, high: float, advice: str) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        if isinstance(value, str) and value.endswith("%"):
            try:
                value = float(value[:-1]) / 100
            except ValueError:
                raise ValueError(advice) from None
        if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
            raise ValueError(advice)
        return float(value)

    return parse


def _list_of(parse: Callable[[Any], str]) -> Callable[[Any], tuple[str, ...]]:
    return lambda value: tuple(map(parse, value if isinstance(value, list) else [value]))


_SHARES = ("shrink", "missing", "shift", "new_categories", "duplicates", "correlation", "overlap")
_KEYS: dict[str, Callable[[Any], Any]] = {
    "enabled": options.flag,
    "skip": _list_of(options.one_of(*NAMES)),
    "ignore": _list_of(options.text),
    **dict.fromkeys(("time", "target"), options.text),
    **dict.fromkeys(("max_age", "max_silence"), options.duration),
    **{f"max_{name}": _between(0, 1, 'give a share from 0 to 1, as in 0.2 or "20%"') for name in _SHARES},
    **{
        f"max_{name}": _between(1, 1e300, "give a factor from 1 up, as in 3")
        for name in ("growth", "scale", "scale_newest", "gain")
    },
    "max_range": _between(0, 1e300, "give a number from 0 up, as in 1.5"),
}


def read_checks(publishing: Publishing) -> Checks:
    return Checks(**read_section(publishing.table, "checks", _KEYS, publishing.file))
