"""Reads a CSV, Parquet or xlsx file as people save it. This imports no ML framework."""

from .columns.dates import DAY, ORDERS
from .columns.kinds import (
    CATEGORY,
    CONSTANT,
    DATE,
    ID_LIKE,
    NUMBER,
    ROW_COUNT,
    TEXT,
    UNUSED,
    Verdict,
    has_leading_zeros,
    is_id_name,
    is_mostly,
    judge,
)
from .columns.labels import Labels, fold
from .columns.numbers import DECIMALS, Floats, matching
from .columns.values import Conventions, Values
from .files.reader import from_arrow, read_table
from .files.table import UNNAMED, Table, TableError, find_name, name_key, quote

__all__ = [
    "CATEGORY",
    "CONSTANT",
    "DATE",
    "DAY",
    "DECIMALS",
    "ID_LIKE",
    "NUMBER",
    "ORDERS",
    "ROW_COUNT",
    "TEXT",
    "UNNAMED",
    "UNUSED",
    "Conventions",
    "Floats",
    "Labels",
    "Table",
    "TableError",
    "Values",
    "Verdict",
    "find_name",
    "fold",
    "from_arrow",
    "has_leading_zeros",
    "is_id_name",
    "is_mostly",
    "judge",
    "matching",
    "name_key",
    "quote",
    "read_table",
]
