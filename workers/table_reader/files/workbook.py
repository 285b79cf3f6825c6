"""Read one sheet of an xlsx workbook."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from ..options import ReadOptions
from ..shared import listed
from .format import Format
from .header import HEAD_ROWS, Row, find_header
from .rows import TableBuilder
from .table import Table, TableError, name_key, quote


def read_workbook(content: bytes, source: str, wanted: Sequence[str], options: ReadOptions) -> Table:
    import openpyxl

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # About styles and extensions, which are not read.
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        page = _choose_sheet(book.worksheets, source, wanted if options.header else (), options.sheet)
        builder = TableBuilder(_sheet_rows(page), wanted, source, "row", options)
        return builder.table(Format("xlsx", sheet=page.title))


def _choose_sheet(pages: list[Any], source: str, wanted: Sequence[str], sheet: str | None) -> Any:
    if sheet is not None:
        for page in pages:
            if name_key(page.title) == name_key(sheet):
                return page
        titles = listed(quote(page.title) for page in pages)
        raise TableError(f"{source} has no sheet {quote(sheet)}. Set -p sheet to one of {titles}.")
    pages = [page for page in pages if page.sheet_state == "visible"] or pages
    headers = [find_header(list(islice(_sheet_rows(page), HEAD_ROWS)), wanted) for page in pages]
    most = max(header.matches for header in headers)
    best = [page for page, found in zip(pages, headers, strict=True) if found.width and found.matches == most]
    if most and len(best) > 1:
        raise TableError(
            f"{source} has the table's columns on several sheets: {listed(quote(p.title) for p in best)}. "
            "Choose one with -p sheet=NAME when you train, or save the sheet as a file of its own."
        )
    return (best or pages)[0]


def _sheet_rows(page: Any) -> Iterator[Row]:
    page.reset_dimensions()  # Some programs record a wrong size, which would cut the table short.
    for number, cells in enumerate(page.iter_rows(), start=1):
        yield number, [_cell_text(cell) for cell in cells]


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value) is int and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))  # Excel keeps leading zeros in the format.
    return "" if value is None else str(value)
