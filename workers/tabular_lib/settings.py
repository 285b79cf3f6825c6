"""The worker's parameters, checked before any data is read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .columns.dates import ORDERS
from .columns.numbers import DECIMALS
from .columns.values import Conventions
from .files.table import TableError
from .shared import Parameters

TASKS = ("classification", "regression")


@dataclass(frozen=True)
class Settings:
    """What to read, and the part that each column plays."""

    target: str | None = None
    id: str | None = None
    group: str | None = None
    time: str | None = None
    drop: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    datetime: tuple[str, ...] = ()
    task: str | None = None
    log_target: bool = False
    keep_case: bool = False
    header: bool = True
    encoding: str | None = None
    sheet: str | None = None
    conventions: Conventions = Conventions()  # noqa: RUF009 (frozen)

    @classmethod
    def read(cls, params: Mapping[str, Any]) -> Settings:
        given = Parameters(params, TableError)
        return cls(
            target=given.name("target"),
            id=given.name("id"),
            group=given.name("group"),
            time=given.name("time"),
            drop=given.names("drop"),
            numeric=given.names("numeric"),
            categorical=given.names("categorical"),
            datetime=given.names("datetime"),
            task=_unless_auto(given, "task", TASKS),
            log_target=given.flag("log_target", False),
            keep_case=given.flag("keep_case", False),
            header=given.flag("header", True),
            encoding=_encoding(given),
            sheet=given.name("sheet"),
            conventions=Conventions(
                _unless_auto(given, "decimal", DECIMALS),
                _unless_auto(given, "dates", ORDERS),
                given.names("missing"),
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
        given = Parameters(params, TableError)
        given.whole("batch_size", 32, 1, 10**9)  # Only checked: the job applies it, less any back-off.
        return cls(
            width=given.whole(given.spelling("width", "units"), 64, 1, 65_536),
            depth=given.whole("depth", 2, 0, 100),
            dropout=given.fraction("dropout", 0.1),
            lr=given.positive(given.spelling("lr", "learning_rate"), 0.003),
            epochs=given.whole("epochs", 20, 1, 1_000_000),
        )


def _unless_auto(given: Parameters, key: str, choices: Sequence[str]) -> str | None:
    value = given.choice(key, (*choices, "auto"), "auto")
    return None if value == "auto" else value


def _encoding(given: Parameters) -> str | None:
    value = given.name("encoding")
    try:
        "a".encode(value or "utf-8")
    except (LookupError, ValueError):
        raise given.wrong("encoding", "an encoding that Python knows, such as cp1251 or shift_jis") from None
    return value
