"""Open a CSV, Parquet or xlsx file, told apart by content, as a table of text cells."""

from __future__ import annotations

import gzip
import io
import os
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from tabular_rows import HEAD_ROWS, Row, build_table, find_header, name_columns
from tabular_table import Table, TableError, listed, name_key, quote
from tabular_text import read_text

MAX_BYTES = 2 * 1024**3


def read_table(
    path: str | os.PathLike[str],
    wanted: Sequence[str] = (),
    *,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a file. `wanted` holds names that the header should have, which tell it from a title."""
    path = Path(path)
    source = quote(path.name)
    try:
        _check_size(path.stat().st_size, source)
        table = _read(path.read_bytes(), source, wanted, encoding, sheet)
    except (TableError, MemoryError):
        raise
    except IsADirectoryError:
        raise TableError(f"{source} is a folder. Give one CSV, Parquet or xlsx file.") from None
    except (FileNotFoundError, PermissionError) as error:
        raise TableError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
    except Exception as error:  # Each library has several errors of its own for a damaged file.
        raise TableError(
            f"{source} is damaged or incomplete ({type(error).__name__}: {quote(str(error))}). "
            "Save or copy it again."
        ) from error
    if not len(table):
        raise TableError(f"{source} has a header but no rows under it. Export the table with its data.")
    return table


def from_arrow(data: pa.Table, source: str, form: str) -> Table:
    cells = [_as_text(column.combine_chunks()) for column in data.columns]
    return Table(source, form, name_columns(data.column_names, cells, source), range(1, len(data) + 1))


def _read(
    content: bytes, source: str, wanted: Sequence[str], encoding: str | None, sheet: str | None
) -> Table:
    content = _unpack(content, source)
    if content.startswith(b"PAR1") and b"\0" in content:
        import pyarrow.parquet as pq

        return from_arrow(pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False), source, "Parquet")
    if content.startswith(b"PK\x03\x04"):
        return _read_workbook(content, source, wanted, sheet)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise TableError(
            f"{source} is an old .xls workbook, or has a password. Save it as plain xlsx or CSV."
        )
    return read_text(content, source, wanted, encoding)


def _check_size(size: int, source: str) -> None:
    if size > MAX_BYTES:
        raise TableError(
            f"{source} holds more than the limit of {MAX_BYTES / 1024**3:g} GiB, as this worker keeps the "
            "table in memory. Use a sample of it, or a worker that streams its data."
        )


def _unpack(content: bytes, source: str) -> bytes:
    """The file inside a gzip or zip archive; anything else, a workbook too, as it is."""
    if content.startswith(b"\x1f\x8b"):
        unpacked = io.BytesIO()
        with gzip.open(io.BytesIO(content)) as stream:
            while block := stream.read(1 << 24):
                unpacked.write(block)
                _check_size(unpacked.tell(), source)
        return unpacked.getvalue()
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_size(sum(member.file_size for member in archive.infolist()), source)
            names = [
                name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1] != "/"
            ]
            if len(names) == 1:
                return archive.read(names[0])
            if "xl/workbook.xml" not in names:
                raise TableError(
                    f"{source} is an archive of {listed(map(quote, names), 4)}, not one table. "
                    "Give one CSV, Parquet or xlsx file."
                )
    return content


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_boolean(column.type):
        column = pc.if_else(column, "True", "False")
    elif pa.types.is_floating(column.type) and _are_whole(column.cast(pa.float64())):
        column = column.cast(pa.float64()).cast(pa.int64())
    try:
        text = column.cast(pa.large_string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        text = pa.array(
            [cell if cell is None else str(cell) for cell in column.to_pylist()], pa.large_string()
        )
    return text.fill_null("")


def _are_whole(column: pa.Array) -> bool:
    """pandas stores integers as floats once one is missing; a long id must not turn into 1e+10."""
    whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
    return bool(pc.all(whole).as_py())


def _read_workbook(content: bytes, source: str, wanted: Sequence[str], sheet: str | None) -> Table:
    import openpyxl

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # About styles and extensions, which are not read.
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        page = _choose_sheet(book.worksheets, source, wanted, sheet)
        return build_table(_sheet_rows(page), wanted, source, f"xlsx, sheet {quote(page.title)}")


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
