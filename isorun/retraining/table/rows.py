"""Writes chosen rows of a table to a file of the same format, which the user's worker can read as it is."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from isorun_workers.table_reader import TableError, unpack

from isorun.retraining.table.pieces import open_file
from isorun.system import atomic

Positions = Sequence[int] | Any

_PACK: dict[str | None, Callable[[bytes], bytes]] = {
    "gzip": partial(gzip.compress, compresslevel=3, mtime=0),
    "bzip2": bz2.compress,
    "xz": partial(lzma.compress, preset=1),
    None: bytes,
}
_WIDE = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class Rows:
    """A table in memory. The same rows always give the same bytes, so that they count as unchanged."""

    def __init__(self, path: str, wanted: Sequence[str], params: Mapping[str, Any]) -> None:
        """Raises TableError. `wanted` names columns that the header should have."""
        self.values = open_file(path, wanted, params)
        self.table = self.values.table
        opener, compression, member = unpack(Path(path))
        with opener() as file:
            content = file.read()
        self._pack = (lambda part: _zipped({member: part})) if member else _PACK[compression]
        found = self.table.format
        self._select: Callable[[Positions], bytes]
        if found.kind == "text":
            self._select = _text(content, self.table.lines.tolist())
        elif found.kind == "Parquet":
            self._select = _parquet(content)
        elif found.kind == "xlsx":
            self._select = _workbook(content, self.table.lines.tolist(), found.sheet)
        elif content.startswith(b"\x93NUMPY"):
            self._select = _array(content)
        else:
            self._select = _text(
                content, [n for n, line in enumerate(content.splitlines(), 1) if line.strip()], False
            )

    def write(self, positions: Positions, path: Path) -> None:
        """A file that has this content already keeps its time."""
        content = self._pack(self._select(positions))
        if not (path.is_file() and path.read_bytes() == content):
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic.replacing(path) as draft:
                draft.touch(0o600)
                draft.write_bytes(content)


def _zipped(members: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _text(content: bytes, starts: list[int], quotes: bool = True) -> Callable[[Positions], bytes]:
    """`starts` has the line, counted from 1, on which each row begins. What precedes the first is kept."""
    codec = next((codec for mark, codec in _WIDE.items() if content.startswith(mark)), None)
    if not codec and b"\0" in content:
        raise TableError(
            "Rows cannot be copied from UTF-16 text without a byte order mark. Save it as UTF-8."
        )
    lines = (content.decode(codec).encode() if codec else content).splitlines(keepends=True)
    if not lines[-1].endswith((b"\n", b"\r")):
        lines[-1] += lines[0][len(lines[0].rstrip(b"\r\n")) :] or b"\n"
    header, records = b"".join(lines[: starts[0] - 1]), []
    for start, following in zip(starts, [*starts[1:], len(lines) + 1], strict=True):
        record, end = lines[start - 1], start
        # A quoted cell may go on in the next line. Other lines between two rows are blank, or totals.
        while end < following - 1 and quotes and record.count(b'"') % 2:
            record, end = record + lines[end], end + 1
        records.append(record)

    def select(positions: Positions) -> bytes:
        part = header + b"".join([records[position] for position in positions])
        return part.decode().encode(codec) if codec else part

    return select


def _parquet(content: bytes) -> Callable[[Positions], bytes]:
    import pyarrow as pa
    from pyarrow import parquet

    table = parquet.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    if metadata := (table.schema.metadata or {}).get(b"pandas"):
        # pandas records the length of the whole table there, which would change every member each night.
        metadata = re.sub(rb'\{"kind": "range"[^}]*\}', b"", metadata)
        table = table.replace_schema_metadata({b"pandas": metadata})

    def select(positions: Positions) -> bytes:
        parquet.write_table(table.take(pa.array(positions, pa.int64())), written := io.BytesIO())
        return written.getvalue()

    return select


def _array(content: bytes) -> Callable[[Positions], bytes]:
    array = np.load(io.BytesIO(content))

    def select(positions: Positions) -> bytes:
        np.save(written := io.BytesIO(), array[positions])
        return written.getvalue()

    return select


def _workbook(content: bytes, numbers: list[int], title: str) -> Callable[[Positions], bytes]:
    """`numbers` are the rows' numbers in the sheet."""
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    sheet = book[title]
    sheet.reset_dimensions()
    rows = [[(cell.value, cell.number_format) for cell in cells] for cells in sheet.iter_rows()]

    def select(positions: Positions) -> bytes:
        copy = openpyxl.Workbook()
        copy.active.title = sheet.title
        chosen = [*rows[: numbers[0] - 1], *(rows[numbers[position] - 1] for position in positions)]
        for row, cells in enumerate(chosen, 1):
            for column, (value, number_format) in enumerate(cells, 1):
                cell = copy.active.cell(row, column, value)
                cell.number_format = number_format or "General"
                # Text that begins with = must not become a formula.
                cell.data_type = "s" if isinstance(value, str) else cell.data_type
        copy.save(written := io.BytesIO())
        archive = zipfile.ZipFile(written)
        parts = {name: archive.read(name) for name in archive.namelist()}
        dates = rb"<dcterms:(created|modified).*?</dcterms:\1>"
        return _zipped(parts | {"docProps/core.xml": re.sub(dates, b"", parts["docProps/core.xml"])})

    return select
