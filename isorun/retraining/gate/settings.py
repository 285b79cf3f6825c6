"""The [gate] table."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from isorun.config import options
from isorun.config.publishing import Publishing, commands, read_section
from isorun.core import placeholders
from isorun.errors import UsageError

AUTO = "auto"
MAX_KEPT = 30
MEMBER = "{member}"


class Gate(NamedTuple):
    # None if it is cut from the data, by `time` and `last`.
    holdout: str | None
    metric: str
    maximize: bool
    # The floor of a metric to maximize, or the ceiling of one to minimize.
    limit: float | None = None
    min_improvement: float = 0.0
    allow_overlap: bool = False
    # AUTO, a share of the live score such as "2%", or an amount.
    tolerance: str | float = AUTO
    # None stands for MAX_KEPT, which on a holdout that never changes is no reason for an alarm.
    max_kept: int | None = None
    time: str | None = None
    # A duration such as "14d", or an amount of a numeric time column.
    last: str | float | None = None
    command: list[str] | None = None
    metric_regex: tuple[str, ...] = ()
    # As `last`: how much of the data's end has no final labels yet.
    gap: str | float | None = None
    min_rows: int = 5

    def loss(self, score: float) -> float:
        """A score with its sign turned so that lower is better, or such a loss as a score again."""
        return -score if self.maximize else score

    @property
    def reads_holdout(self) -> bool:
        """Whether it scores on the rows that it is given. A command may open a file of its own."""
        return not self.command or "holdout" in placeholders.names_in(self.command)


def amount(span: str | float) -> float:
    """`last` or `gap` in the units of the time column, which for dates are seconds."""
    return options.duration(span) if isinstance(span, str) else span


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not -1e308 < value < 1e308:
        raise ValueError("give a finite number without quotes, as in 0.8")
    return float(value)


def _tolerance(value: Any) -> str | float:
    try:
        if value == AUTO or (
            isinstance(value, str) and value[-1:] == "%" and _number(float(value[:-1])) >= 0
        ):
            return str(value)
        if _number(value) >= 0:
            return float(value)
    except ValueError:
        pass
    raise ValueError('give "auto", a share such as "2%", or a number from 0 up without quotes')


def _last(value: Any) -> str | float:
    if isinstance(value, str) and not value.strip().replace(".", "").isdecimal():
        options.duration(value)
        return value
    if isinstance(value, str) or _number(value) <= 0:
        raise ValueError('give a duration such as "14d" or, for a numeric column, a number without quotes')
    return float(value)


def _command(value: Any) -> list[str]:
    if len(given := commands(value)) != 1:
        raise ValueError("give one command")
    used = placeholders.names_in(given[0])
    if "model" not in used or used - {"model", "holdout"}:
        raise ValueError("it must use {model}, and may use {holdout}; write other braces twice, as {{name}}")
    return given[0]


KEYS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("holdout", "maximize", "minimize", "time"), options.text),
    **dict.fromkeys(("floor", "ceiling", "min_improvement"), _number),
    "allow_overlap": options.flag,
    "tolerance": _tolerance,
    "max_kept": options.whole(1, 900),
    "min_rows": options.whole(1, 10**9),
    **dict.fromkeys(("last", "gap"), _last),
    "command": _command,
    "metric_regex": lambda value: tuple(map(options.pattern, value if isinstance(value, list) else [value])),
}


def read_gate(publishing: Publishing, must_exist: bool = True) -> Gate:
    file = publishing.file
    values = read_section(publishing.table, "gate", KEYS, file)
    if ("time" in values) != ("last" in values) or ("time" in values and "holdout" in values):
        raise UsageError(f'{file}: [gate] takes either a holdout, or both time = "date" and last = "14d".')
    if "gap" in values and "time" not in values:
        raise UsageError(f'{file}: gate.gap leaves out the newest rows. Add time = "date" and last = "14d".')
    if "holdout" not in values and "time" not in values:
        raise UsageError(
            f'{file}: [gate] needs a file to score on, as in holdout = "holdout.csv", or the newest rows of '
            'the data, as in time = "date" and last = "14d".'
        )
    if ("maximize" in values) == ("minimize" in values):
        raise UsageError(f'{file}: [gate] needs either maximize or minimize, as in maximize = "accuracy".')
    maximize = "maximize" in values
    aim, limit, wrong = ("maximize", "floor", "ceiling") if maximize else ("minimize", "ceiling", "floor")
    if wrong in values:
        raise UsageError(f"{file}: [gate] has a {wrong}, but a metric to {aim} takes a {limit}. Use that.")
    if "metric_regex" in values and "command" not in values:
        raise UsageError(
            f"{file}: gate.metric_regex reads the output of gate.command. Add that, or remove it."
        )
    if values.get("min_improvement", 0) < 0:
        raise UsageError(
            f"{file}: a negative min_improvement publishes small losses, which add up night after night. "
            "Remove it: within gate.tolerance the live model is kept, without an alarm."
        )
    if holdout := values.pop("holdout", None):
        holdout = options.absolute(holdout, publishing.base)
        if (
            must_exist
            and not os.path.exists(holdout)
            and not (MEMBER in holdout and "fleet" in publishing.table)
        ):
            raise UsageError(f"{file}: gate.holdout: {holdout} does not exist. Check the path.")
    return Gate(holdout, values.pop(aim), maximize, values.pop(limit, None), **values)
