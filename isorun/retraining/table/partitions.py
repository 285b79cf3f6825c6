"""Finds the files that make up one table. This module imports nothing heavy."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from isorun.inputs import tables, walk

# What lies beside partitions without being one.
_NOTES = (".md", ".txt", ".json", ".yaml", ".yml", ".log", ".crc", ".md5", ".sha256", "")
IMAGES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def files(path: str) -> list[str]:
    """A file itself, or a folder's tables in the order of their paths. Empty if it holds other data."""
    if not os.path.isdir(path):
        return [path]
    found, others = list[str](), 0
    for file in _visible(path):
        if tables.named_as(file) == tables.TABLE:
            found.append(file)
        elif os.path.splitext(file)[1].lower() not in _NOTES:
            return []
        else:
            others += 1
    # Many texts beside one table are documents, with a list of their labels.
    return found if others <= len(found) + 2 else []


def notes(path: str) -> list[str]:
    """The other files in a folder of partitions, which a worker may read too."""
    return [file for file in _visible(path) if tables.named_as(file) != tables.TABLE]


def _visible(folder: str) -> Iterator[str]:
    """Spark and Delta Lake keep their own records under names that begin with an underscore."""
    for file, _ in walk.files(folder):
        if not any(part[0] == "_" and "=" not in part for part in Path(file).relative_to(folder).parts):
            yield file


def keys(file: str, path: str) -> dict[str, str]:
    """The columns that a partition has in its path, as in day=2024-03-01/part-0.parquet."""
    pairs = (part.partition("=") for part in Path(file).relative_to(path).parts[:-1])
    return {
        name: "" if value == _NO_VALUE else unquote(value) for name, mark, value in pairs if name and mark
    }
