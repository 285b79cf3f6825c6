"""Which files are named as tables, and how isorun opens one with the table reader."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from isorun_workers.table_reader import Values

TABLE, RECORDS, MAYBE = "table", "records", "maybe"

_SUFFIXES = {
    TABLE: (".csv", ".tsv", ".tab", ".parquet", ".pq", ".xlsx", ".xls"),
    RECORDS: (".jsonl", ".ndjson", ".npy"),
    MAYBE: (".txt", ".dat", ".data", ""),
}


def named_as(path: str) -> str | None:
    """What a file's suffix promises, compressed or not. This does not import the reader, which is slow."""
    stem, suffix = os.path.splitext(path.lower())
    if suffix in (".gz", ".bz2", ".xz", ".zip"):
        suffix = os.path.splitext(stem)[1]
    return next((kind for kind, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def read(data: Any, wanted: Sequence[str], params: Mapping[str, Any], **options: Any) -> Values:
    """A file, DataFrame or array, as `tabular` would read it with `params`. Raises TableError.

    `wanted` holds names that the header should have. `options` are more of the reader's.
    """
    from isorun_workers.table_reader import ReadOptions, read_values

    named = [str(params[key]) for key in ("target", "id", "group", "time") if params.get(key)]
    return read_values(data, [*wanted, *named], replace(ReadOptions.of(params), **options))
