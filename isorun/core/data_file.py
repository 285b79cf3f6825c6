"""The files in which a DataFrame or an array from the caller's memory reaches the jobs."""

from __future__ import annotations

import os
from typing import Any

TABLE = "data-from-memory.parquet"
ARRAY = "data-from-memory.npy"


def is_from_memory(path: str | None) -> bool:
    return os.path.basename(path or "") in (TABLE, ARRAY)


def read(path: str) -> Any:
    """The DataFrame or the array again."""
    if path.endswith(TABLE):
        import pandas

        return pandas.read_parquet(path)
    import numpy

    return numpy.load(path)
