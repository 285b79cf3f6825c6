"""The data of a page's main table, which table.js sorts, filters and draws."""

from __future__ import annotations

from typing import Any, NamedTuple

# (text, style, value, link), of which all but the first may be left out. A list as the text is drawn as
# labels. `value` is what sorts and filters, where the text does not serve.
Cell = tuple[Any, ...]
EMPTY: Cell = ("",)


class Column(NamedTuple):
    # Names the column in the page's address.
    key: str
    name: str
    style: str = ""
    # A hidden column can still be filtered by.
    hidden: bool = False


def table_data(
    noun: str,
    columns: list[Column],
    rows: list[list[Cell]],
    id_column: int = 0,
    first_rows: int = 100,
    shared: dict[str, str] | None = None,
) -> dict[str, Any]:
    """`noun` says what a row is. `shared` has values that hold for every row, which a filter may name."""
    return {
        "noun": noun,
        "columns": [column._asdict() for column in columns],
        "rows": rows,
        "total": len(rows),
        "id_column": id_column,
        "first_rows": first_rows,
        "shared": shared or {},
    }
