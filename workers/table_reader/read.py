"""Open a CSV, Parquet or xlsx file, told apart by content, or data in memory, as a table of text cells."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from .columns.values import Values
from .files.archive import ZIP, Opener, unpack
from .files.format import Format
from .files.table import Table, TableError, check_size, quote
from .files.text import read_text
from .files.typed import from_arrow, from_memory
from .files.workbook import read_workbook
from .options import USUAL, ReadOptions


def read_values(data: Any, wanted: Sequence[str] = (), options: ReadOptions = USUAL) -> Values:
    """The table, whose columns can be read one at a time as numbers, dates or labels."""
    return Values(read_table(data, wanted, options), options.conventions)


def read_table(data: Any, wanted: Sequence[str] = (), options: ReadOptions = USUAL) -> Table:
    """Read a path, a DataFrame or an array.

    `wanted` holds names that the header should have, which tell it from a title and choose a sheet.
    """
    is_path = isinstance(data, str | os.PathLike)
    table = _read_file(Path(data), wanted, options) if is_path else from_memory(data, "the data")
    if not len(table):
        raise TableError(f"{table.source} has a header but no rows under it. Export the table with its data.")
    return table


def _read_file(path: Path, wanted: Sequence[str], options: ReadOptions) -> Table:
    source = quote(path.name)
    try:
        check_size(path.stat().st_size, source)
        unpacked = unpack(path)
        table = _read(unpacked.open, source, wanted, options)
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
    table.format = table.format._replace(compression=unpacked.compression, member=unpacked.member)
    return table


def _read(opener: Opener, source: str, wanted: Sequence[str], options: ReadOptions) -> Table:
    with opener() as stream:
        start = stream.read(1 << 16)
        if start.startswith(b"PAR1") and b"\0" in start:
            import pyarrow.parquet as pq

            file = pq.ParquetFile(pa.BufferReader(_whole(stream, source)))
            return from_arrow(file.read(use_threads=False), source, Format("Parquet"))
        if start.startswith(ZIP):
            return read_workbook(_whole(stream, source), source, wanted, options)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise TableError(
            f"{source} is an old .xls workbook, or has a password. Save it as plain xlsx or CSV."
        )
    return read_text(opener, source, wanted, options)


def _whole(stream: IO[bytes], source: str) -> bytes:
    stream.seek(0)
    blocks = []
    while block := stream.read(1 << 24):
        check_size(stream.tell(), source)
        blocks.append(block)
    return b"".join(blocks)
