"""Reads a CSV, Parquet or xlsx file as people save it, or a DataFrame. This imports no ML framework."""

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
from .columns.labels import Labels, fold, positive_class
from .columns.numbers import DECIMALS, Floats, matching
from .columns.values import Conventions, Values
from .files.archive import unpack
from .files.encoding import UNICODE
from .files.table import UNNAMED, Table, TableError, find_name, name_key, quote
from .options import ReadOptions
from .read import read_table, read_values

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
    "UNICODE",
    "UNNAMED",
    "UNUSED",
    "Conventions",
    "Floats",
    "Labels",
    "ReadOptions",
    "Table",
    "TableError",
    "Values",
    "Verdict",
    "find_name",
    "fold",
    "has_leading_zeros",
    "is_id_name",
    "is_mostly",
    "judge",
    "matching",
    "name_key",
    "positive_class",
    "quote",
    "read_table",
    "read_values",
    "unpack",
]
