"""Copies a few rows of some data, in the data's own format."""

from __future__ import annotations

import os
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from isorun.core.input_roles import READ_ROLE
from isorun.core.records import Fingerprint
from isorun.inputs import walk
from isorun.system import held_files

_ROWS = 200
_FILES = 32
_SMALL = 64 << 10
# A file whose format cannot be cut is taken whole up to this size.
_MAX_WHOLE = 8 << 20
_LINES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".jsonl", ".ndjson")


def source_for(data: str | None, prints: Mapping[str, Fingerprint]) -> str | None:
    """A run's data or, if it was given none, the largest table that its jobs read."""
    read = (known.path for role, known in prints.items() if role.startswith(READ_ROLE))
    tables = (path for path in read if path.endswith((*_LINES, ".parquet", ".npy")) and os.path.isfile(path))
    return data or max(tables, key=os.path.getsize, default=None)


def copy_rows(data: str, folder: Path) -> Path | None:
    """The copy, which has the data's name. None if the data cannot be read, or cannot be cut down."""
    target = folder / os.path.basename(data)
    try:
        if not os.path.isdir(data):
            return target if _copy(data, target, _MAX_WHOLE) else None
        found = [path for path, _ in islice(walk.files(data), 20_000)]
        chosen = found[:: max(1, len(found) // _FILES)][:_FILES]
        copied = [_copy(path, target / os.path.relpath(path, data), _MAX_WHOLE // 8) for path in chosen]
        return target if any(copied) else None
    except (OSError, ValueError, IndexError, StopIteration):
        return None


def _copy(source: str, target: Path, limit: int) -> bool:
    target.parent.mkdir(parents=True, exist_ok=True)
    size, suffix = os.path.getsize(source), target.suffix.lower()
    if size > _SMALL and suffix in _LINES and (lines := _first_lines(source)):
        target.write_bytes(lines)
    elif size > _SMALL and suffix in (".parquet", ".pq"):
        import pyarrow as pa
        from pyarrow import parquet

        with parquet.ParquetFile(source) as file:
            parquet.write_table(pa.Table.from_batches([next(file.iter_batches(_ROWS))]), target)
    elif size > _SMALL and suffix == ".npy":
        import numpy as np

        rows = np.load(source, mmap_mode="r")
        np.save(target, rows[: max(2, min(_ROWS, limit * len(rows) // size))])
    elif size <= limit:
        held_files.copy(source, target)
    return target.exists()


def _first_lines(path: str) -> bytes:
    with open(path, "rb") as file:
        lines = file.read(_MAX_WHOLE // 8).splitlines(keepends=True)[:-1][:_ROWS]
    text = b"".join(lines)
    # A quoted cell may span lines.
    while text.count(b'"') % 2 and len(lines) > _ROWS // 2:
        text = text[: -len(lines.pop())]
    return b"" if b"\0" in text or len(lines) < 2 else text
