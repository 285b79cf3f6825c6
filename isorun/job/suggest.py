"""`job.suggest_*`: parameters that the worker's code defines. The parent chooses and stores their values."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from isorun.core.param_values import from_stored
from isorun.core.questions import Suggest
from isorun.errors import WorkerError
from isorun.job.channel import Channel
from isorun.job.metrics import number

MAX_CHOICES = 10_000
MAX_PARAMETERS = 500
_MAX_WHOLE = 1e15
_MAX_NUMBER = 1e100
# The names that `-p` takes, so that the command which reruns a trial can give each value.
_NAME = re.compile(r"\w[\w./-]{0,99}")


class Suggestions:
    """Asks the parent once for each name, and adds the value to `params`.

    Without a parent, as under `Job.local`, a parameter that was not given takes its default.
    """

    def __init__(self, params: dict[str, Any], channel: Channel, searching: bool) -> None:
        self._params, self._channel, self._searching = params, channel, searching
        self._asked: dict[str, Any] = {}

    def whole(self, name: str, low: int, high: int, step: int, log: bool, default: int | None) -> int:
        if log and step != 1:
            raise WorkerError(f"The range of {name} cannot have both log=True and a step. Drop one.")
        value = self._in_range(name, int, low, high, None if step == 1 else step, log, default)
        if not float(value).is_integer():
            raise WorkerError(f"The parameter {name} must be a whole number, and was given as {value}.")
        return int(value)

    def real(
        self, name: str, low: float, high: float, step: float | None, log: bool, default: float | None
    ) -> float:
        if log and step is not None:
            raise WorkerError(f"The range of {name} cannot have both log=True and a step. Drop one.")
        return float(self._in_range(name, float, low, high, step, log, default))

    def choice(self, name: str, choices: Iterable[Any], default: list[Any]) -> Any:
        """`default` holds the default, if there is one. A list, since None can be a choice."""
        if isinstance(choices, str | bytes | set | frozenset) or not isinstance(choices, Iterable):
            raise WorkerError(f"The choices of {name} must be a list, not a {type(choices).__name__}.")
        choices = list(choices)
        if not 0 < len(choices) <= MAX_CHOICES:
            raise WorkerError(f"{name} needs from 1 to {MAX_CHOICES:,} choices, and has {len(choices):,}.")
        by_text: dict[str, Any] = {}
        for choice in choices:
            other = by_text.setdefault(text := _as_json(name, choice), choice)
            if callable(choice) and other is not choice:
                raise WorkerError(f"Two choices of {name} are called {text}. Choose among a dict's keys.")
        stored = list(map(json.loads, by_text))
        first = json.loads(_as_json(name, default[0])) if default else stored[0]
        value = self._value(Suggest(name, stored, first, bool(default)))
        if (text := json.dumps(value, sort_keys=True)) in by_text:
            return by_text[text]
        # From the command line, 1 can mean the choice 1.0, and 32 the choice "32".
        alike = (
            choice for choice, data in zip(by_text.values(), stored, strict=True) if data in (value, text)
        )
        return next(alike, default[0] if default and value == first else value)

    def _in_range(
        self, name: str, kind: type, low: Any, high: Any, step: Any, log: bool, default: Any
    ) -> int | float:
        low, high = _number(name, "low", low, kind), _number(name, "high", high, kind)
        step = None if step is None else _number(name, "step", step, kind)
        if low > high:
            raise WorkerError(f"The range of {name} is empty: low={low} is above high={high}.")
        if log and low <= 0:
            raise WorkerError(f"The range of {name} has log=True, so it must start above 0, not at {low}.")
        if step is not None and step <= 0:
            raise WorkerError(f"The step of {name} must be above 0, not {step}.")
        table = {"type": kind.__name__, "low": low, "high": high, "log": bool(log)}
        table |= {} if step is None else {"step": step}
        given = default is not None
        default = _number(name, "default", default, kind) if given else _middle(low, high, step, log)
        value = self._value(Suggest(name, [low] if low == high else table, default, given))
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise WorkerError(f"The parameter {name} must be a number, and was given as {value!r}.")
        return value

    def _value(self, question: Suggest) -> Any:
        name = question.name
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise WorkerError(f"{name!r:.60} cannot name a parameter. Use up to 100 letters, digits and _.-/")
        if name in self._asked:
            if self._asked[name] != question.distribution:
                message = f"{name} is suggested twice with different ranges, and keeps its first value"
                self._channel.warn("suggested_twice", message)
        elif len(self._asked) >= MAX_PARAMETERS:
            raise WorkerError(f"A trial can have at most {MAX_PARAMETERS} parameters.")
        elif name not in self._params and (inner := self._params.get(name, question)) is not question:
            self._params[name] = inner  # A dotted name whose value was given inside a dict.
        elif self._channel.can_ask:
            self._params.setdefault(name, from_stored(self._channel.ask(question)))
        elif name not in self._params and self._searching:
            raise WorkerError(
                f"Only the job's own process can choose {name}. Suggest it before you start other processes."
            )
        self._asked.setdefault(name, question.distribution)
        return self._params.setdefault(name, question.default)


def _number(name: str, role: str, value: Any, kind: type) -> Any:
    found, limit = number(value), _MAX_WHOLE if kind is int else _MAX_NUMBER
    if found is None or not abs(found) <= limit or (kind is int and not found.is_integer()):
        what = "a whole number" if kind is int else "a number"
        raise WorkerError(f"The {role} of {name} must be {what} within ±{limit:g}, not {value!r:.60}.")
    return kind(found)


def _middle(low: Any, high: Any, step: Any, log: bool) -> Any:
    if step:
        start, stride = Decimal(str(low)), Decimal(str(step))
        return type(low)(start + (Decimal(str(high)) - start) // stride // 2 * stride)
    middle = math.sqrt(low) * math.sqrt(high) if log else (low + high) / 2
    if isinstance(low, int):
        return round(middle) if log else (low + high) // 2
    return min(max(float(f"{middle:.12g}"), low), high)


def _as_json(name: str, choice: Any) -> str:
    """How a choice is stored. A class or a function is stored by its name."""

    def plain(value: Any) -> Any:
        return value.__name__ if callable(value) else value.tolist()

    with suppress(TypeError, ValueError, AttributeError, RecursionError):
        return json.dumps(choice, sort_keys=True, allow_nan=False, default=plain)
    raise WorkerError(
        f"A choice of {name}, {choice!r:.60}, cannot be stored. Choose among the keys of a dict instead."
    )
