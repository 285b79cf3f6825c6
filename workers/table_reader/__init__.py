"""Reads a CSV, Parquet or xlsx file as people save it, or a DataFrame. This imports no ML framework."""

from .columns.dates import DAY, has_short_years, zones
from .columns.kinds import (
    CATEGORY,
    CONSTANT,
    DATE,
    ID_LIKE,
    MEASURE,
    NUMBER,
    ROW_COUNT,
    TEXT,
    TIME,
    UNUSED,
    Verdict,
    has_leading_zeros,
    is_id_name,
    is_mostly,
    judge,
)
from .columns.labels import Labels, fold, positive_class
from .columns.numbers import Floats, matching
from .columns.ranges import Range, check_ranges, swapped
from .columns.times import parse_times
from .columns.units import COUNT, measure
from .columns.values import Values
from .files.archive import unpack
from .files.encoding import UNICODE
from .files.rows import TOTALS
from .files.table import UNNAMED, Table, TableError, find_name, name_key, quote
from .options import DECIMALS, ORDERS, Conventions, ReadOptions
from .read import read_table, read_values

__all__ = [
    "CATEGORY",
    "CONSTANT",
    "COUNT",
    "DATE",
    "DAY",
    "DECIMALS",
    "ID_LIKE",
    "MEASURE",
    "NUMBER",
    "ORDERS",
    "ROW_COUNT",
    "TEXT",
    "TIME",
    "TOTALS",
    "UNICODE",
    "UNNAMED",
    "UNUSED",
    "Conventions",
    "Floats",
    "Labels",
    "Range",
    "ReadOptions",
    "Table",
    "TableError",
    "Values",
    "Verdict",
    "check_ranges",
    "find_name",
    "fold",
    "has_leading_zeros",
    "has_short_years",
    "is_id_name",
    "is_mostly",
    "judge",
    "matching",
    "measure",
    "name_key",
    "parse_times",
    "positive_class",
    "quote",
    "read_table",
    "read_values",
    "swapped",
    "unpack",
    "zones",
]
