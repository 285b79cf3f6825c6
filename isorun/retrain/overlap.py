"""Counts the holdout's rows that are also in the training data, whatever form each was saved in."""

from __future__ import annotations

import codecs
import csv
import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

Row = Sequence[Any]

# A title may stand above the header.
_HEAD = 20
_GAPS = frozenset({"", "na", "nan", "null", "none", "n/a"})


class Overlap(NamedTuple):
    shared: int
    total: int
    unit: str = "rows"


def count(holdout: str, data: str) -> Overlap:
    """Only the holdout is held in memory. What cannot be read as a table is compared file by file."""
    try:
        if os.path.isfile(holdout) and os.path.isfile(data):
            return _count_rows(_rows(holdout), _rows(data))
    except Exception:  # The worker alone knows its format, and a warning is no reason to lose a model.
        pass
    ours, theirs = list(_files(holdout)), list(_files(data))
    sizes = {os.path.getsize(path) for path in ours}
    known = {_digest(path) for path in theirs if os.path.getsize(path) in sizes}
    return Overlap(sum(_digest(path) in known for path in ours) if known else 0, len(ours), "files")


def _files(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name[0] != "."]
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in names if name[0] != "."))


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _cell(value: Any) -> str | float:
    """Equal for the spellings of one value: 1, 1.0 and 1,0, or the ways to write a gap."""
    text = str(value).strip().casefold()
    if text in _GAPS:
        return ""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return text


def _header(rows: Iterator[Row]) -> tuple[list[str | float], Iterator[Row]]:
    """The first row that is as wide as most, and the rows after it."""
    head = list(islice(rows, _HEAD))
    width = Counter(map(len, head)).most_common(1)[0][0]
    full = [i for i, row in enumerate(head) if len(row) == width and (width < 3 or _cell(row[1]) != "")]
    start = full[0] if full else 0
    return list(map(_cell, head[start])), chain(head[start + 1 :], rows)


def _count_rows(holdout: Iterator[Row], data: Iterator[Row]) -> Overlap:
    (ours, holdout), (theirs, data) = _header(holdout), _header(data)
    names = [name for name in dict.fromkeys(ours) if name != "" and name in theirs]
    if 2 * len(names) > len(ours) and any(isinstance(name, str) for name in names):
        here, there = [ours.index(name) for name in names], [theirs.index(name) for name in names]
    else:
        here = there = list(range(len(ours)))
        holdout, data = chain([ours], holdout), chain([theirs], data)
    waiting = Counter(tuple(_cell(row[i]) if i < len(row) else "" for i in here) for row in holdout)
    total = waiting.total()
    # Most training rows are dismissed by one cell, that of the most varied column.
    seen = [{row[index] for row in waiting} for index in range(len(here))]
    probe = max(range(len(here)), key=lambda index: len(seen[index]))
    values, position = seen[probe], there[probe]
    for row in data:
        if (_cell(row[position]) if position < len(row) else "") in values:
            waiting.pop(tuple(_cell(row[i]) if i < len(row) else "" for i in there), None)
    return Overlap(total - waiting.total(), total)


def _rows(path: str) -> Iterator[Row]:
    reader = {".parquet": _parquet, ".xlsx": _workbook, ".npy": _array}.get(Path(path).suffix.lower(), _text)
    return (row for row in reader(path) if any(cell not in ("", None) for cell in row))


def _text(path: str) -> Iterator[Row]:
    opener: Any = open
    if path.lower().endswith(".gz"):
        import gzip

        opener = gzip.open
    with opener(path, "rb") as file:
        start = file.read(1 << 16)
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if wide else "utf-8-sig"
    sample = start.decode(encoding, errors="replace")
    if "\0" in sample:
        raise ValueError("not text")
    with opener(path, "rt", encoding=encoding, errors="replace", newline="") as file:
        if sample.lstrip().startswith(("{", "[")):
            if not path.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson")):
                raise ValueError("not a table")
            yield from chain([["line"]], ([line.strip()] for line in file))
        else:
            lines = sample.splitlines()[:_HEAD]
            yield from csv.reader(file, delimiter=max("\t;|,", key=lambda mark: _regularity(lines, mark)))


def _regularity(lines: list[str], mark: str) -> int:
    """How many lines the delimiter splits into the same number of cells."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=mark) if len(row) > 1)
    return max(widths.values(), default=0)


def _parquet(path: str) -> Iterator[Row]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        yield file.schema_arrow.names
        for batch in file.iter_batches(10_000):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _workbook(path: str) -> Iterator[Row]:
    import openpyxl

    book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    try:
        yield from book.worksheets[0].iter_rows(values_only=True)
    finally:
        book.close()


def _array(path: str) -> Iterator[Row]:
    import numpy as np

    yield ["bytes"]
    for row in np.load(path, mmap_mode="r"):
        yield ["#" + hashlib.sha256(row.tobytes()).hexdigest()]
