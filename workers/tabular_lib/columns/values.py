"""Read a table's text as numbers, dates or labels. What could be read in two ways is refused."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tabular_dates import ORDERS, parse_date
from tabular_table import Table, TableError, quote

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

DECIMALS = ("point", "comma")

_MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "?")
# These can be the name of a category, but among numbers or dates they mean that there is none.
_NO_QUANTITY = (
    *("none", "nil", "missing", "nat", "-", "--", "–", "—", ".", "inf", "+inf", "-inf", "infinity"),
    *("-infinity", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
)
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_UNIT = r"[$€£¥₹%]|USD|EUR|GBP|CHF"
_GAP = " '’\xa0\u2009\u202f"


@dataclass(frozen=True)
class Conventions:
    """What the user has said about how values are written."""

    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()


class Values:
    """Typed views of a table's columns. A missing number or date is NaN, and a missing label is ""."""

    def __init__(self, table: Table, conventions: Conventions, *, inherited: bool = False) -> None:
        """Conventions `inherited` from the training file give way to what this file shows."""
        self.table = table
        self.inherited = inherited
        self.conventions = conventions
        self.used: dict[str, str] = {}
        """For each column that could be read in only one convention, which."""
        self._missing: dict[tuple[str, bool], Mask] = {}
        self._numbers: dict[str, dict[str, Floats]] = {}
        self._dates: dict[str, dict[str, Floats]] = {}

    def missing(self, name: str, *, quantity: bool = False) -> Mask:
        if (name, quantity) not in self._missing:
            self._missing[name, quantity] = self._find_missing(name, quantity)
        return self._missing[name, quantity]

    def _find_missing(self, name: str, quantity: bool) -> Mask:
        given = [mark.lower() for mark in self.conventions.missing]
        whole = [mark for mark in given if mark.lstrip("-").isdecimal()]
        marks = [*_MISSING, *given, *(mark + end for mark in whole for end in (".0", ",0", ".00", ",00"))]
        marks += _NO_QUANTITY if quantity else ()
        return _mask(pc.is_in(pc.utf8_lower(self.table.columns[name]), pa.array(marks, pa.large_string())))

    def labels(self, name: str) -> list[str]:
        """Text as it stands, but with one spelling for a number: 1, 1.0 and 1,00 are the same label."""
        cells = pc.if_else(self.missing(name), "", self.table.columns[name]).dictionary_encode()
        spellings = [_label(cell) for cell in cells.dictionary.to_pylist()]
        return [spellings[code] for code in cells.indices.to_numpy().tolist()]

    def are_numbers(self, name: str) -> Mask:
        return _readable(self._number_readings(name))

    def are_dates(self, name: str) -> Mask:
        return _readable(self._date_readings(name))

    def numbers(self, name: str, remedy: str) -> Floats:
        readings = self._complete(name, self._number_readings(name), "a number", remedy)
        self._check_units(name)
        if len(readings) == 1:
            self.used[name] = next(iter(readings))
        elif (row := _first_difference(readings)) is not None:
            self.used[name] = self._settle_decimal(name, row)
        return readings[self.used.get(name, "point")]

    def dates(self, name: str, remedy: str) -> Floats:
        readings = self._complete(name, self._date_readings(name), "a date", remedy)
        if len(readings) == 1:
            self.used[name] = next(iter(readings))
        elif (row := _first_difference(readings)) is not None:
            self.used[name] = self._settle_order(name, row)
        return readings[self.used.get(name, "dmy")]

    def _number_readings(self, name: str) -> dict[str, Floats]:
        if name not in self._numbers:
            cells = pc.if_else(self.missing(name, quantity=True), "", self.table.columns[name])
            self._numbers[name] = _parse_numbers(cells)
        return self._numbers[name]

    def _date_readings(self, name: str) -> dict[str, Floats]:
        if name not in self._dates:
            cells = pc.if_else(self.missing(name, quantity=True), "", self.table.columns[name])
            cells = pc.if_else(
                pc.match_substring_regex(cells, r"\d.*[-/. ]\d"), cells, ""
            ).dictionary_encode()
            texts, codes = cells.dictionary.to_pylist(), cells.indices.to_numpy()
            self._dates[name] = {
                order: np.array([parse_date(text, order) for text in texts])[codes] for order in ORDERS
            }
        return self._dates[name]

    def _fitting(self, name: str, readings: dict[str, Floats]) -> dict[str, Floats]:
        missing = self.missing(name, quantity=True)
        return {way: values for way, values in readings.items() if (np.isnan(values) == missing).all()}

    def _complete(self, name: str, readings: dict[str, Floats], what: str, remedy: str) -> dict[str, Floats]:
        """The conventions in which every cell can be read; there must be one."""
        if fitting := self._fitting(name, readings):
            return fitting
        failures = [np.isnan(values) & ~self.missing(name, quantity=True) for values in readings.values()]
        row = int(min(failures, key=np.count_nonzero).argmax())
        if _readable(readings)[row]:
            raise TableError(
                f"{self.table.cell(name, row)}, which is {what} written differently from the rest of the "
                "column. Write them all in one way."
            )
        raise TableError(f"{self.table.cell(name, row)}, which is not {what}. {remedy}")

    def _check_units(self, name: str) -> None:
        cells = self.table.columns[name]
        marked = cells.filter(pc.match_substring_regex(cells, _UNIT))
        found = pc.extract_regex(marked, f"(?P<unit>{_UNIT})")
        units = sorted(pc.unique(found.field("unit")).to_pylist())
        if len(units) > 1:
            raise TableError(
                f"{self.table.source}: column {quote(name)} mixes {' and '.join(units)}. "
                "Convert its values to one unit."
            )

    @cached_property
    def _evident_decimals(self) -> set[str]:
        fits = (self._fitting(name, self._number_readings(name)) for name in self.table.columns)
        return {next(iter(fitting)) for fitting in fits if len(fitting) == 1}

    def _settle_decimal(self, name: str, row: int) -> str:
        """Whether 1.234 or 1,234 is near one or over a thousand."""
        has_point = "." in self.table.columns[name][row].as_py()
        if has_point and self.table.delimiter is None:
            return "point"
        if len(self._evident_decimals) == 1 and (self.inherited or not self.conventions.decimal):
            return next(iter(self._evident_decimals))
        if self.conventions.decimal:
            return self.conventions.decimal
        if has_point and self.table.delimiter != ";" and not self._evident_decimals:
            return "point"
        raise TableError(
            f"{self.table.cell(name, row)}, and nothing in the file shows whether that mark separates "
            "decimals or thousands. Train with -p decimal=point or -p decimal=comma to name the decimal "
            "mark, or save the file with decimal points, commas between columns and no thousands separators."
        )

    def _settle_order(self, name: str, row: int) -> str:
        if self.conventions.dates:
            return self.conventions.dates
        fits = (self._fitting(other, self._date_readings(other)) for other in self.table.columns)
        evident = {next(iter(fitting)) for fitting in fits if len(fitting) == 1}
        if len(evident) == 1:
            return evident.pop()
        if re.match(r"\d+\.", self.table.columns[name][row].as_py()):
            return "dmy"
        raise TableError(
            f"{self.table.cell(name, row)}, and nothing in the file shows whether the day or the month comes "
            "first. Train with -p dates=dmy or -p dates=mdy, or write dates as 2024-01-31."
        )


def _label(cell: str) -> str:
    number = re.fullmatch(r"(-?(?:0|[1-9]\d*))(?:[.,]0{1,2}|,(\d\d?))", cell)
    if number is None:
        return cell
    return f"{number[1]}.{number[2]}" if number[2] else number[1]


def _mask(flags: pa.Array) -> Mask:
    return np.asarray(flags.to_numpy(zero_copy_only=False), dtype=bool)


def _readable(readings: dict[str, Floats]) -> Mask:
    return np.asarray(~np.isnan(list(readings.values())).all(axis=0))


def _first_difference(readings: dict[str, Floats]) -> int | None:
    one, other = readings.values()
    rows = np.flatnonzero((one != other) & ~np.isnan(one))
    return int(rows[0]) if len(rows) else None


def _parse_numbers(cells: pa.Array) -> dict[str, Floats]:
    """Each cell's value with a decimal point and with a decimal comma; NaN where it has none."""
    percent = _mask(pc.ends_with(cells, "%"))
    if pc.any(pc.match_substring_regex(cells, r"[^-+.,\deE]|-$")).as_py():
        cells = _undecorate(cells)
    readings = {}
    for way, decimal, thousands in (("point", ".", ","), ("comma", ",", ".")):
        values = _parse_with(cells, decimal, thousands)
        values[percent] /= 100
        readings[way] = values
    return readings


def _undecorate(cells: pa.Array) -> pa.Array:
    """Remove currency and per cent signs, and write (5), 5- and a typeset minus as -5."""
    for pattern, replacement in (
        ("[−–]", "-"),
        (r"^\((.*)\)$", r"-\1"),
        (f"^([-+]?)(?:{_UNIT})[{_GAP}]?|[{_GAP}]?(?:{_UNIT})$", r"\1"),
        (r"^(.*\d)-$", r"-\1"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _parse_with(cells: pa.Array, decimal: str, thousands: str) -> Floats:
    mark = f"[{thousands}{_GAP}]"
    lakhs = r"|\d?(,\d\d)+,\d{3}" if thousands == "," else ""
    grouped = pc.match_substring_regex(
        cells, rf"^[-+]?[1-9](\d?\d?({mark}\d{{3}})+{lakhs})([{decimal}]\d*)?$"
    )
    if pc.any(grouped).as_py():
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    if decimal == ",":
        cells = pc.replace_substring(pc.if_else(pc.match_substring(cells, "."), "", cells), ",", ".")
    plain = pc.if_else(pc.match_substring_regex(cells, _PLAIN), cells, "nan")
    values: Floats = np.array(plain.cast(pa.float64()).to_numpy())
    values[np.abs(values) > 1e150] = np.nan  # Its square, and so any variance, would overflow.
    return values
