"""Read a job's parameters, and refuse a wrong one by name."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any


class Parameters:
    def __init__(self, params: Mapping[str, Any], error: type[Exception]) -> None:
        self._params, self._error = params, error

    def given(self, key: str) -> bool:
        return self._params.get(key) is not None

    def refuse_unknown(self, known: Sequence[str]) -> None:
        for key in self._params:
            if key not in known:
                close = difflib.get_close_matches(str(key).lower()[:100], known, n=1)
                hint = f"Did you mean {close[0]}?" if close else f"It has {', '.join(sorted(known))}."
                raise self._error(
                    f"This worker has no parameter {str(key)[:100]!r}. {hint} "
                    "In a copy of the worker, add a parameter of your own to PARAMETERS."
                )

    def wrong(self, key: str, expected: str) -> Exception:
        return self._error(
            f"The parameter {key} is {repr(self._params.get(key))[:200]}. It must be {expected}."
        )

    def spelling(self, key: str, other: str) -> str:
        """Which of a parameter's two names was used."""
        if self.given(key) and self.given(other):
            raise self._error(f"The parameters {key} and {other} mean the same. Give only one of them.")
        return other if self.given(other) else key

    def whole(self, key: str, default: int, low: int, high: int) -> int:
        value = self._params.get(key, default)
        if not (_is_number(value) and value == int(value) and low <= value <= high):
            example = f" (in a search, a range such as {key}=int:{low}..{default * 2})"
            raise self.wrong(
                key, f"a whole number from {low} to {high:,}{example * isinstance(value, float)}"
            )
        return int(value)

    def positive(self, key: str, default: float, *, or_zero: bool = False) -> float:
        value = self._params.get(key, default)
        if not (_is_number(value) and (value > 0 or (or_zero and value == 0))):
            raise self.wrong(key, f"a number {'from 0 up' if or_zero else 'above 0'}, such as {default:g}")
        return float(value)

    def fraction(self, key: str, default: float) -> float:
        value = self._params.get(key, default)
        if not (_is_number(value) and 0 <= value < 1):
            raise self.wrong(key, "a number from 0 up to, but not including, 1")
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        value = str(self._params.get(key, default)).lower()
        if value not in ("true", "false", "1", "0"):
            raise self.wrong(key, "true or false")
        return value in ("true", "1")

    def choice(self, key: str, choices: Sequence[str], default: str | None = None) -> str:
        """Without a `default`, it is the first choice."""
        value = (self.name(key) or default or choices[0]).lower()
        if value not in choices:
            raise self.wrong(key, f"{', '.join(choices[:-1])} or {choices[-1]}")
        return value

    def unless_auto(self, key: str, choices: Sequence[str]) -> str | None:
        value = self.choice(key, (*choices, "auto"), "auto")
        return None if value == "auto" else value

    def name(self, key: str) -> str | None:
        value = self._params.get(key)
        if isinstance(value, list | tuple | Mapping):
            raise self.wrong(key, "one name")
        return None if value is None or value == "" else str(value)

    def names(self, key: str) -> tuple[str, ...]:
        value = self._params.get(key)
        if value is None or value == "":
            return ()
        if isinstance(value, Mapping):
            raise self.wrong(key, 'one name, or a list such as ["a","b"]')
        return tuple(map(str, value if isinstance(value, list | tuple) else [value]))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and -math.inf < float(value) < math.inf
