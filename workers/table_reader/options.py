"""What a user may say about how a table is written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .columns.dates import ORDERS
from .columns.numbers import DECIMALS
from .columns.values import Conventions
from .files.table import TableError
from .shared import Parameters


@dataclass(frozen=True)
class ReadOptions:
    header: bool = True
    encoding: str | None = None
    """Of a text file that is not Unicode."""
    sheet: str | None = None
    conventions: Conventions = Conventions()  # noqa: RUF009 (frozen)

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
            given.unless_auto("decimal", DECIMALS), given.unless_auto("dates", ORDERS), given.names("missing")
        )
        return cls(given.flag("header", True), given.name("encoding"), given.name("sheet"), conventions)
