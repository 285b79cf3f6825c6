"""Write typed data, from a Parquet file, a DataFrame or an array, as the text that a CSV file would hold."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .format import Format
from .rows import clean, name_columns
from .table import Table, TableError, tidy


def from_arrow(data: pa.Table, source: str, format: Format) -> Table:
    cells = [[clean(chunk) for chunk in _as_text(column).chunks] for column in data.columns]
    columns = name_columns(data.column_names, cells, source)
    dtypes = {tidy(field.name): _dtype(field.type) for field in data.schema}
    return Table(source, format, columns, np.arange(1, len(data) + 1), dtypes=dtypes)


def from_memory(data: Any, source: str) -> Table:
    """A DataFrame without its index, or an array, whose columns are named 1, 2 and so on."""
    data = data.to_pandas() if hasattr(data, "to_pandas") else data
    if not isinstance(data, pd.DataFrame | pd.Series):
        if np.ndim(data) != 2:
            raise TableError(
                f"{source} is no table. Give a path, a DataFrame, or an array of rows and columns."
            )
        data = pd.DataFrame(data).rename(columns=lambda place: place + 1)
    columns = [(str(name), _as_arrow(column)) for name, column in pd.DataFrame(data).items()]
    table = pa.table([column for _, column in columns], [name for name, _ in columns])
    return from_arrow(table, source, Format("in memory"))


def _dtype(kind: pa.DataType) -> str:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_number = pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return str(np.dtype(kind.to_pandas_dtype())) if is_number else "str"


def _as_arrow(column: pd.Series) -> pa.Array:
    if not isinstance(column.dtype, pd.PeriodDtype | pd.IntervalDtype):
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            pass  # It mixes kinds of values.
    return pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_boolean(column.type):
        column = pc.if_else(column, "True", "False")
    elif pa.types.is_floating(column.type) and _are_whole(column.cast(pa.float64())):
        column = column.cast(pa.float64()).cast(pa.int64())
    try:
        text = column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        text = pa.chunked_array(
            [[cell if cell is None else str(cell) for cell in column.to_pylist()]], pa.string()
        )
    return text.fill_null("")


def _are_whole(column: pa.ChunkedArray) -> bool:
    """pandas stores integers as floats once one is missing; a long id must not turn into 1e+10."""
    whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
    return bool(pc.all(whole).as_py())
