"""A table as the worker reads it, for code that is not the worker. This imports no ML framework.

`wanted` holds names that the header should have, which tell it from a title and choose a sheet.
`params` are the worker's parameters; those that do not concern reading are ignored.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .dataset import REMEDY
from .reader import (
    CATEGORY,
    CONSTANT,
    DATE,
    NUMBER,
    ROW_COUNT,
    TableError,
    Values,
    find_name,
    judge,
    read_table,
)
from .settings import Settings
from .shared import StrPath

__all__ = ["TableError", "find_column", "read_cells", "read_frame", "read_values"]

Params = Mapping[str, Any] | None


def read_values(path: StrPath, wanted: Sequence[str] = (), params: Params = None) -> Values:
    """The table, whose columns can be read one at a time as numbers, dates or labels."""
    settings = Settings.read(params or {})
    wanted = [name for name in (*wanted, settings.target, settings.id, settings.group, settings.time) if name]
    table = read_table(path, wanted, encoding=settings.encoding, sheet=settings.sheet, header=settings.header)
    return Values(table, settings.conventions)


def read_cells(path: StrPath, wanted: Sequence[str] = (), params: Params = None) -> pd.DataFrame:
    """Each cell's trimmed text, and "" for an empty one."""
    return pa.table(read_values(path, wanted, params).table.columns).to_pandas()


def read_frame(path: StrPath, wanted: Sequence[str] = (), params: Params = None) -> pd.DataFrame:
    """Numbers as floats, dates as datetime64 in UTC, categories as such, and the rest as text."""
    values, settings = read_values(path, wanted, params), Settings.read(params or {})
    given = {NUMBER: settings.numeric, CATEGORY: settings.categorical, DATE: settings.datetime}
    kinds = {values.table.find(name): kind for kind, names in given.items() for name in names}
    as_text = {values.table.find(name) for name in (*settings.drop, settings.id) if name}
    columns = {}
    for name in values.table.columns:
        try:
            columns[name] = _typed(values, name, kinds.get(name), settings.keep_case)
        except TableError:
            if name not in as_text:  # The worker does not read those, and so does not refuse them.
                raise
            columns[name] = _text(values, name)
    return pd.DataFrame(columns)


def find_column(frame: pd.DataFrame, name: str) -> str | None:
    """The frame's spelling of a name: letter case, and a space, `_` or `-`, do not matter."""
    return find_name(name, list(frame.columns))


def _typed(values: Values, name: str, kind: str | None, keep_case: bool) -> Any:
    if kind is None:
        kind = (verdict := judge(values, name)).kind
        if verdict in (ROW_COUNT, CONSTANT):
            readable = {NUMBER: values.are_numbers(name).all(), DATE: values.are_dates(name).all()}
            kind = next((kind for kind, whole in readable.items() if whole), CATEGORY)
    if kind == NUMBER:
        return values.numbers(name, REMEDY)
    if kind == DATE:
        return values.dates(name, REMEDY).astype("datetime64[s]")
    if kind != CATEGORY:
        return _text(values, name)
    labels = values.categories(name, keep_case)
    column = pd.Categorical.from_codes(labels.codes, labels.names.to_pylist())
    return column.set_categories(sorted(set(column.categories) - {""}))


def _text(values: Values, name: str) -> pd.Series:
    return values.table.columns[name].to_pandas().mask(values.missing(name), np.nan)
