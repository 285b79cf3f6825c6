"""Reads a table as plain text cells, only to count its rows and to find its ids."""

from __future__ import annotations

import bz2
import csv
import gzip
import itertools
import json
import lzma
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

# The number of rows, and each column by its name in lower case.
Cells = tuple[int, dict[str, list[str]]]


def read_cells(path: Path, names: Collection[str] | None, limit: int | None = None) -> Cells | None:
    """The columns of these names, or all, in up to `limit` rows. None if the suffix is no table's."""
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]] or [""]
    if suffixes[-1] == ".npy":
        return len(np.atleast_1d(np.load(path, mmap_mode="r"))), {}
    if suffixes[-1] in (".parquet", ".pq"):
        from pyarrow import parquet

        file = parquet.ParquetFile(path)
        wanted = [n for n in file.schema_arrow.names if names is None or n.casefold() in names]
        table = next(file.iter_batches(limit, columns=wanted), None) if limit else None
        table = file.read(wanted) if table is None else table
        texts = {n.casefold(): list(map(str, table[n].to_pylist())) for n in wanted}
        return file.metadata.num_rows, texts
    if suffixes[-1] == ".xlsx":
        import pandas as pd

        sheet = pd.read_excel(path, header=None, dtype=str, keep_default_na=False, nrows=limit)
        return _cells_of(iter(sheet.to_numpy().tolist()), names)
    opener: Any = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}.get(suffixes[-1], open)
    if suffixes[-1 if opener is open else 0] not in (".csv", ".tsv"):
        return None
    with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as text:
        separator = max(",;\t|", key=text.read(1 << 16).count)
        text.seek(0)
        longest = csv.field_size_limit(1 << 30)
        try:
            rows = csv.reader((line.replace("\0", "").lstrip("\ufffd") for line in text), delimiter=separator)
            return _cells_of(itertools.islice(rows, limit), names)
        finally:
            csv.field_size_limit(longest)


def lengths_in(path: Path) -> set[int]:
    """The numbers of rows that an input may have which is no table: its files, arrays, items or lines."""
    with suppress(OSError, ValueError, zipfile.BadZipFile):
        if path.is_dir():
            files = Counter(file.suffix.lower() for file in path.rglob("[!.]*") if file.is_file())
            return {*files.values(), files.total()}
        if path.suffix.lower() == ".npz":
            with np.load(path) as arrays:
                return {len(np.atleast_1d(max((arrays[name] for name in arrays), key=np.size)))}
        with open(path, encoding="utf-8-sig") as text:
            if path.suffix.lower() == ".json" and isinstance(items := json.load(text), list):
                return {len(items)}
            lines = sum(not line.isspace() for line in text)
        return {lines, lines - 1}  # One may be a header.
    return set()


def _cells_of(rows: Iterator[list[str]], names: Collection[str] | None) -> Cells:
    """Titles, comments and blank lines are no rows: counting too few only leaves the check out."""
    head = list(itertools.islice(rows, 50))
    filled = [0 if row and row[0].startswith("#") and len(row) == 1 else sum(map(bool, row)) for row in head]
    start = next((n for n, count in enumerate(filled) if count > max(filled) / 2), None)
    if start is None:
        return 0, {}
    header = [name.strip().casefold() for name in head[start]]
    kept: dict[int, list[str]] = {n: [] for n, name in enumerate(header) if names is None or name in names}
    total = seen = 0
    for row in itertools.chain(head[start + 1 :], rows):
        if len(row) > 1 or (len(header) == 1 and row and row[0].strip()[:1] not in ("", "#")):
            seen += 1
            total = seen if any(row) else total
            for position, cells in kept.items():
                cells.append(row[position] if position < len(row) else "")
    return total, {header[position]: cells[:total] for position, cells in kept.items()}
