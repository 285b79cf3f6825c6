"""Open a CSV, Parquet or xlsx file, told apart by content, as a table of text cells."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..shared import StrPath, listed
from .rows import clean, name_columns
from .table import Table, TableError, check_size, quote
from .text import Opener, read_text
from .workbook import read_workbook

_ZIP = b"PK\x03\x04"
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}


def read_table(
    path: StrPath,
    wanted: Sequence[str] = (),
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    header: bool = True,
) -> Table:
    """Read a file. `wanted` holds names that the header should have, which tell it from a title."""
    path = Path(path)
    source = quote(path.name)
    try:
        check_size(path.stat().st_size, source)
        table = _read(_unpacked(path, source), source, wanted, encoding, sheet, header)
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
    cells = [[clean(chunk) for chunk in _as_text(column).chunks] for column in data.columns]
    return Table(source, form, name_columns(data.column_names, cells, source), np.arange(1, len(data) + 1))


def _read(
    opener: Opener, source: str, wanted: Sequence[str], encoding: str | None, sheet: str | None, header: bool
) -> Table:
    with opener() as stream:
        start = stream.read(1 << 16)
        if start.startswith(b"PAR1") and b"\0" in start:
            import pyarrow.parquet as pq

            file = pq.ParquetFile(pa.BufferReader(_whole(stream, source)))
            return from_arrow(file.read(use_threads=False), source, "Parquet")
        if start.startswith(_ZIP):
            return read_workbook(_whole(stream, source), source, wanted, sheet, header)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise TableError(
            f"{source} is an old .xls workbook, or has a password. Save it as plain xlsx or CSV."
        )
    return read_text(opener, source, wanted, encoding, header)


def _whole(stream: IO[bytes], source: str) -> bytes:
    stream.seek(0)
    blocks = []
    while block := stream.read(1 << 24):
        check_size(stream.tell(), source)
        blocks.append(block)
    return b"".join(blocks)


def _unpacked(path: Path, source: str) -> Opener:
    """Opens the one file inside an archive; anything else, a workbook too, as it is."""
    with path.open("rb") as file:
        if not file.seekable():  # A pipe can be read only once.
            return partial(io.BytesIO, file.read())
        start = file.read(10)
    for mark, opener in _COMPRESSED.items():
        if re.match(mark, start):
            return partial(opener, path)
    if start.startswith(_ZIP):
        with zipfile.ZipFile(path) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), source)
            names = [n for n in archive.namelist() if not n.startswith("__MACOSX") and not n.endswith("/")]
        if len(names) == 1:
            return lambda: zipfile.ZipFile(path).open(names[0])
        if "xl/workbook.xml" not in names:
            raise TableError(
                f"{source} is an archive of {listed(map(quote, names), 4)}, not one table. "
                "Give one CSV, Parquet or xlsx file."
            )
    return lambda: path.open("rb")


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_boolean(column.type):
        column = pc.if_else(column, "True", "False")
    elif pa.types.is_floating(column.type) and _are_whole(column.cast(pa.float64())):
        column = column.cast(pa.float64()).cast(pa.int64())
    try:
        text = column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        text = pa.chunked_array(
            [[cell if cell is None else str(cell) for cell in column.to_pylist()]], pa.string()
        )
    return text.fill_null("")


def _are_whole(column: pa.ChunkedArray) -> bool:
    """pandas stores integers as floats once one is missing; a long id must not turn into 1e+10."""
    whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
    return bool(pc.all(whole).as_py())
