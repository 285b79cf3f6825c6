"""A table's cells, for `predict --columns`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from .reader import ReadOptions, TableError, find_name, read_table
from .shared import StrPath

__all__ = ["TableError", "find_column", "read_cells"]


def read_cells(path: StrPath, wanted: Sequence[str], params: Mapping[str, Any]) -> pd.DataFrame:
    """Each cell's trimmed text, and "" for an empty one."""
    named = [str(params[key]) for key in ("target", "id", "group", "time") if params.get(key)]
    return pa.table(read_table(path, [*wanted, *named], ReadOptions.of(params)).columns).to_pandas()


def find_column(frame: pd.DataFrame, name: str) -> str | None:
    """The frame's spelling of a name: letter case, and a space, `_` or `-`, do not matter."""
    return find_name(name, list(frame.columns))
