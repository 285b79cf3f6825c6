"""Lays rows out as aligned plain text. No cell is ever cut or wrapped, so numbers survive a pipe."""

from __future__ import annotations

from collections.abc import Sequence

from isorun.core.text import one_line


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def filled_columns(rows: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    """The first row is the header. A column that is empty below it is left out."""
    cells = [[one_line(cell, 400) for cell in row] for row in rows]
    return [column for column in zip(*cells, strict=True) if any(column[1:])]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    columns = filled_columns(rows)
    widths = [max(map(_width, column)) for column in columns]
    return [
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in zip(*columns, strict=True)
    ]
