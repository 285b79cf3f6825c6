"""The data of a page's main table, which table.js sorts, filters and draws."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from isorun.core.text import one_line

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
    # How a filter's value is read: "bytes", "seconds", "version" or "date". Else as a number or as text.
    unit: str = ""


def table_data(
    noun: str,
    columns: list[Column],
    rows: list[list[Cell]],
    id_column: int = 0,
    first_rows: int = 100,
    shared: dict[str, str] | None = None,
    folded: Sequence[str] = (),
) -> dict[str, Any]:
    """`noun` says what a row is. `shared` has values that hold for every row, which a filter may name.

    The rows whose ids are in `folded` show only when the reader asks for them.
    """
    return {
        "noun": noun,
        "columns": [column._asdict() for column in columns],
        "rows": rows,
        "total": len(rows),
        "id_column": id_column,
        "first_rows": first_rows,
        "shared": shared or {},
        "folded": list(folded),
    }


def told_apart(texts: Sequence[str], limit: int) -> list[str]:
    """Cut texts to `limit`. Those that would then look alike, as long paths do, lose their shared start."""
    alike: dict[str, set[str]] = {}
    for text in set(texts):
        alike.setdefault(one_line(text, limit), set()).add(text)
    short = {}
    for cut, group in alike.items():
        if len(group) == 1:
            short[group.pop()] = cut
            continue
        shared = next(at for at, pair in enumerate(zip_longest(min(group), max(group))) if len(set(pair)) > 1)
        start = max(0, min(shared - limit // 4, max(map(len, group)) - limit + 1))
        short |= {text: one_line("…" * bool(start) + text[start:], limit) for text in group}
    return [short[text] for text in texts]
