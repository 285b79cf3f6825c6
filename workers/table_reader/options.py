"""What a user may say about how a table is written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .error import TableError
from .shared import Parameters

DECIMALS = ("point", "comma")
ORDERS = ("dmy", "mdy")


@dataclass(frozen=True)
class Conventions:
    """How values are written."""

    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()

    @classmethod
    def load(cls, saved: Mapping[str, Any]) -> Conventions:
        """From JSON, which has lists for tuples."""
        return cls(
            saved["decimal"], saved["dates"], tuple(saved["missing"]), tuple(saved.get("not_missing", ()))
        )


@dataclass(frozen=True)
class ReadOptions:
    header: bool = True
    encoding: str | None = None
    """Of a text file that is not Unicode."""
    sheet: str | None = None
    conventions: Conventions = Conventions()
    every_row: bool = False
    """Whether a row of empty cells is a row, as in a file to predict."""
    known: frozenset[str] = frozenset()
    """Values of the data, in lower case. A row that begins with one is never a total, a note or units."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> ReadOptions:
        """From the values that a user wrote under these names, which it checks. It looks at no others."""
        given = Parameters(options, TableError)
        try:
            "a".encode(given.name("encoding") or "utf-8")
        except (LookupError, ValueError):
            raise given.wrong(
                "encoding", "an encoding that Python knows, such as cp1251 or shift_jis"
            ) from None
        conventions = Conventions(
            given.unless_auto("decimal", DECIMALS),
            given.unless_auto("dates", ORDERS),
            given.names("missing"),
            given.names("not_missing"),
        )
        return cls(given.flag("header", True), given.name("encoding"), given.name("sheet"), conventions)


USUAL = ReadOptions()
