"""The worker's parameters, checked before any data is read."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from tabular_dates import ORDERS
from tabular_table import TableError
from tabular_values import DECIMALS, Conventions

TASKS = ("classification", "regression")


@dataclass(frozen=True)
class Settings:
    """What to read, and the part that each column plays."""

    target: str | None = None
    id: str | None = None
    group: str | None = None
    drop: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    task: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    conventions: Conventions = Conventions()  # noqa: RUF009 (frozen)

    @classmethod
    def read(cls, params: Mapping[str, Any]) -> Settings:
        return cls(
            target=_name(params, "target"),
            id=_name(params, "id"),
            group=_name(params, "group"),
            drop=_names(params, "drop"),
            numeric=_names(params, "numeric"),
            categorical=_names(params, "categorical"),
            task=_choice(params, "task", TASKS),
            encoding=_encoding(params),
            sheet=_name(params, "sheet"),
            conventions=Conventions(
                _choice(params, "decimal", DECIMALS),
                _choice(params, "dates", ORDERS),
                _names(params, "missing"),
            ),
        )


@dataclass(frozen=True)
class Network:
    """The model's shape and how it is trained."""

    width: int
    depth: int
    dropout: float
    lr: float
    epochs: int

    @classmethod
    def read(cls, params: Mapping[str, Any]) -> Network:
        _whole(params, "batch_size", 32, 1, 10**9)  # Only checked: the job applies it, less any back-off.
        rate = _spelling(params, "lr", "learning_rate")
        dropout, lr = params.get("dropout", 0.1), params.get(rate, 0.003)
        if not (_is_number(dropout) and 0 <= dropout < 1):
            raise _wrong("dropout", dropout, "a number from 0 up to, but not including, 1")
        if not (_is_number(lr) and lr > 0):
            raise _wrong(rate, lr, "a number above 0, such as 0.003")
        return cls(
            width=_whole(params, _spelling(params, "width", "units"), 64, 1, 65_536),
            depth=_whole(params, "depth", 2, 0, 100),
            dropout=float(dropout),
            lr=float(lr),
            epochs=_whole(params, "epochs", 20, 1, 1_000_000),
        )


def _wrong(key: str, value: object, expected: str) -> TableError:
    return TableError(f"The parameter {key} is {value!r}. It must be {expected}.")


def _spelling(params: Mapping[str, Any], key: str, other: str) -> str:
    if params.get(other) is None:
        return key
    if params.get(key) is not None:
        raise TableError(f"The parameters {key} and {other} mean the same. Give only one of them.")
    return other


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and -math.inf < float(value) < math.inf


def _whole(params: Mapping[str, Any], key: str, default: int, low: int, high: int) -> int:
    value = params.get(key, default)
    if not (_is_number(value) and value == int(value) and low <= value <= high):
        example = f" (in a search, a range such as {key}=int:{low}..{default * 2})" * isinstance(value, float)
        raise _wrong(key, value, f"a whole number from {low} to {high:,}{example}")
    return int(value)


def _name(params: Mapping[str, Any], key: str) -> str | None:
    value = params.get(key)
    if isinstance(value, list | tuple | Mapping):
        raise _wrong(key, value, "one name")
    return None if value is None or value == "" else str(value)


def _names(params: Mapping[str, Any], key: str) -> tuple[str, ...]:
    value = params.get(key)
    if value is None or value == "":
        return ()
    if isinstance(value, Mapping):
        raise _wrong(key, value, 'one name, or a list such as ["a","b"]')
    return tuple(map(str, value if isinstance(value, list | tuple) else [value]))


def _choice(params: Mapping[str, Any], key: str, choices: Sequence[str]) -> str | None:
    value = (_name(params, key) or "auto").lower()
    if value != "auto" and value not in choices:
        raise _wrong(key, value, f"{', '.join(choices)} or auto")
    return None if value == "auto" else value


def _encoding(params: Mapping[str, Any]) -> str | None:
    value = _name(params, "encoding")
    try:
        "a".encode(value or "utf-8")
    except (LookupError, ValueError):
        raise _wrong(
            "encoding", value, "an encoding that Python knows, such as cp1251 or shift_jis"
        ) from None
    return value
