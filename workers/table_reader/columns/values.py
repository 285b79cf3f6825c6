"""Read a table's text as numbers, dates or labels. What could be read in two ways is refused."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..files.table import Table, TableError, quote
from ..options import ORDERS, Conventions
from ..shared import listed
from . import units
from .dates import from_serial, parse_dates
from .labels import Labels
from .numbers import UNIT, Floats, Mask, matching, parse_numbers, parse_plain
from .times import parse_times

_MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "?")
_REGIONS = {"EMEA", "APAC", "LATAM", "EU"}
_CURRENCIES = {"USD": "$", "EUR": "€", "GBP": "£"}
# These can be the name of a category, but among numbers or dates they mean that there is none.
_NO_QUANTITY = (
    *("none", "nil", "missing", "nat", "-", "--", "–", "—", ".", "inf", "+inf", "-inf", "infinity"),
    *("-infinity", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
)


class Values:
    """Typed views of a table's columns. A missing number or date is NaN, and a missing label is ""."""

    def __init__(self, table: Table, conventions: Conventions, *, inherited: bool = False) -> None:
        """Conventions `inherited` from the training file give way to what this file shows."""
        self.table = table
        self.inherited = inherited
        self.conventions = conventions
        self.used: dict[str, str] = {}
        """For each column that could be read in only one convention, which."""
        self.kept: dict[str, Collection[str]] = {}
        """For each column, the cells that are labels, although they look like a mark for "missing"."""
        given = [mark.lower() for mark in conventions.missing]
        usual = set(_MISSING) - {mark.lower() for mark in conventions.not_missing if mark}
        whole = [mark for mark in given if mark.lstrip("-").isdecimal()]
        marks = [*usual, *given, *(mark + end for mark in whole for end in (".0", ",0", ".00", ",00"))]
        self._marks = {False: pa.array(marks), True: pa.array([*marks, *_MISSING, *_NO_QUANTITY])}
        self._plain: dict[str, dict[str, Floats] | None] = {}
        self._distinct: dict[str, Labels] = {}
        self._missing: dict[tuple[str, bool], Mask] = {}
        self._numbers: dict[str, dict[str, Floats]] = {}
        self._dates: dict[str, dict[str, Floats]] = {}

    def plain(self, name: str) -> dict[str, Floats] | None:
        """The readings of a column that holds only bare numbers and gaps."""
        if name not in self._plain:
            numeric_gaps = any(re.search(r"\d", mark) for mark in self.conventions.missing)
            self._plain[name] = parse_plain(self.table.columns[name], self._marks[True], numeric_gaps)
        return self._plain[name]

    def distinct(self, name: str) -> Labels:
        """The cells as they stand. Working on distinct cells saves most of the time."""
        if name not in self._distinct:
            self._distinct[name] = Labels.of(self.table.columns[name])
        return self._distinct[name]

    def missing(self, name: str, *, quantity: bool = False) -> Mask:
        if (name, quantity) not in self._missing:
            if plain := self.plain(name):
                mask = np.isnan(next(iter(plain.values())))
                if mask.any() and not quantity:
                    mask[mask.copy()] = self._are_marks(
                        pc.filter(self.table.columns[name], mask), quantity, self.kept.get(name, ())
                    )
            else:
                mask = self._are_gaps(name, quantity)[self.distinct(name).codes]
            self._missing[name, quantity] = mask
        return self._missing[name, quantity]

    def labels(self, name: str) -> Labels:
        """Text as it stands, but with one spelling for a number: 1, 1.0 and 1,00 are the same label."""
        names = self._known(name, quantity=False)
        if matching(names, r"^-?\d+[.,]\d\d?$").any():
            for ending, replacement in ((r"[.,]00?", r"\1"), (r",(\d\d?)", r"\1.\2")):
                names = pc.replace_substring_regex(names, rf"^(-?(?:0|[1-9]\d*)){ending}$", replacement)
        return self.distinct(name).renamed(names)

    def categories(self, name: str, keep_case: bool) -> Labels:
        """Labels, with the commonest spelling for those that differ only in letter case or width."""
        labels = self.labels(name)
        if spellings := labels.spellings():
            alike = listed((" and ".join(map(quote, names[:4])) for names in spellings), 4, "; ")
            effect = "stay apart" if keep_case else "count as one (-p keep_case=true keeps them apart)"
            self.table.notes.append(
                f"In {quote(name)}, these differ only in letter case or width, and {effect}: {alike}."
            )
        return labels if keep_case else labels.merged(spellings)

    def are_numbers(self, name: str) -> Mask:
        return (
            ~self.missing(name, quantity=True) if self.plain(name) else _readable(self._number_readings(name))
        )

    def any_reading(self, name: str) -> Floats:
        """The numbers, for a test of their range: 1.234 and 1,234 both count as near one."""
        readings = list(self._number_readings(name).values())
        return readings[0] if readings[0] is readings[-1] else np.fmin(*readings)

    def are_dates(self, name: str) -> Mask:
        return _readable(self._date_readings(name))

    def numbers(self, name: str, remedy: str) -> Floats:
        readings = self._complete(name, self._number_readings(name), "a number", remedy)
        self.sign(name)
        if len(readings) == 1:
            self.used[name] = next(iter(readings))
        elif (row := _first_difference(readings)) is not None:
            self.used[name] = self._settle_decimal(name, row)
        return readings[self.used.get(name, "point")]

    def sign(self, name: str) -> str:
        """The currency or per cent sign of a column of numbers, or ""."""
        if self.plain(name):
            return ""
        cells = self._known(name, True)
        marked = matching(cells, UNIT)
        found = pc.unique(pc.extract_regex(pc.filter(cells, marked), f"(?P<unit>{UNIT})").field("unit"))
        signs = sorted({_CURRENCIES.get(sign, sign) for sign in found.to_pylist()})
        if "%" in signs and (matching(cells, "[1-9]") & ~marked).any():
            signs.append("bare numbers")
        if len(signs) > 1:
            raise TableError(
                f"{self.table.source}: column {quote(name)} mixes {' and '.join(signs)}. "
                "Convert its values to one unit."
            )
        return signs[0] if signs else ""

    def times(self, name: str, remedy: str, digits: bool = False) -> Floats:
        """Seconds. With `digits`, 2107 is a time."""
        seconds = parse_times(self._known(name, True), digits)[self.distinct(name).codes]
        return self._complete(name, {"": seconds}, "a time such as 21:07 or 2h 50m", remedy)[""]

    def units(self, name: str) -> list[str]:
        """The distinct units of a column of amounts, the commonest first. A bare number has ""."""
        endings = self.distinct(name).renamed(units.split(self._known(name, True))[1])
        counts = endings.counts(np.flatnonzero(~self.missing(name, quantity=True)))
        return sorted(counts, key=lambda unit: (-counts[unit], unit))

    def measures(self, name: str, remedy: str) -> Floats:
        """Amounts, each converted from its own unit to the one whose size is 1."""
        codes = self.distinct(name).codes
        amounts, endings = units.split(self._known(name, True))
        sizes = np.array([(units.measure(unit) or (0, np.nan))[1] for unit in endings.to_pylist()])[codes]
        if np.isnan(sizes).any():
            cell = self.table.cell(name, int(np.isnan(sizes).argmax()))
            raise TableError(f"{cell}, whose unit is not known. {remedy}")
        bare = replace(
            self.table, columns={**self.table.columns, name: pa.chunked_array([amounts.take(codes)])}
        )
        return np.asarray(
            Values(bare, self.conventions, inherited=self.inherited).numbers(name, remedy) * sizes
        )

    def dates(self, name: str, remedy: str) -> Floats:
        """A number among dates is a spreadsheet's count of days."""
        readings = self._date_readings(name)
        if not self._fitting(name, readings) and self.are_numbers(name).any():
            serial = from_serial(self.any_reading(name))
            readings = {order: np.where(np.isnan(v), serial, v) for order, v in readings.items()}
            if len(rows := np.flatnonzero(~np.isnan(serial))):
                day = np.datetime64(int(serial[rows[0]]), "s").astype("datetime64[D]")
                self.table.notes.append(
                    f"In {quote(name)}, numbers are read as a spreadsheet's dates: "
                    f"{self.table.columns[name][int(rows[0])]} on {self.table.where(rows[:1])} is {day}."
                )
        readings = self._complete(name, readings, "a date", remedy)
        if len(readings) == 1:
            self.used[name] = next(iter(readings))
        elif (row := _first_difference(readings)) is not None:
            self.used[name] = self._settle_order(name, row)
        return readings[self.used.get(name, "dmy")]

    def _are_marks(self, cells: pa.Array, quantity: bool, kept: Collection[str] = ()) -> Mask:
        marks = np.asarray(pc.is_in(pc.utf8_lower(cells), self._marks[quantity]), bool)
        return marks & ~np.asarray(pc.is_in(cells, pa.array(kept)), bool) if kept else marks

    def _are_gaps(self, name: str, quantity: bool) -> Mask:
        """For each distinct cell, whether it means "missing"."""
        names = self.distinct(name).names
        if not (quantity or self.inherited or name in self.kept):
            self.kept[name] = self._codes_like_na(name)
        return self._are_marks(names, quantity, () if quantity else self.kept.get(name, ()))

    def _codes_like_na(self, name: str) -> list[str]:
        """NA is North America among other such codes, and in a format that has nulls of its own."""
        names = self.distinct(name).names
        found = pc.filter(names, pc.is_in(names, pa.array(["NA", "Na"]))).to_pylist()
        if not found or self.plain(name) or "na" in map(str.lower, self.conventions.missing):
            return []
        others = pc.filter(names, ~self._are_marks(names, False))
        regions = bool(_REGIONS.intersection(others[:1000].to_pylist()))
        alike = {"NA": matching(others, "^[A-Z]{2}$").sum(), "Na": matching(others, "^[A-Z][a-z]$").sum()}
        typed = name in self.table.dtypes and not self.are_numbers(name).any()
        return [code for code in found if typed or regions or alike[code] >= max(2, len(others) / 2)]

    def _known(self, name: str, quantity: bool) -> pa.Array:
        """The distinct cells, with "" for those that mean "missing"."""
        return pc.if_else(self._are_gaps(name, quantity), "", self.distinct(name).names)

    def _by_row(self, name: str, readings: dict[str, Floats]) -> dict[str, Floats]:
        codes, (one, other) = self.distinct(name).codes, readings.values()
        if np.isnan(one).all() and np.isnan(other).all():
            return dict.fromkeys(readings, np.broadcast_to(np.nan, len(codes)))
        if np.array_equal(one, other, equal_nan=True):
            return dict.fromkeys(readings, one[codes])
        return {way: values[codes] for way, values in readings.items()}

    def _number_readings(self, name: str) -> dict[str, Floats]:
        if name not in self._numbers:
            self._numbers[name] = self.plain(name) or self._by_row(
                name, parse_numbers(self._known(name, True))
            )
        return self._numbers[name]

    def _date_readings(self, name: str) -> dict[str, Floats]:
        if self.plain(name):
            return dict.fromkeys(ORDERS, np.broadcast_to(np.nan, len(self.table)))
        if name not in self._dates:
            self._dates[name] = self._by_row(name, parse_dates(self._known(name, True)))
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

    @cached_property
    def _evident_decimals(self) -> set[str]:
        fits = (self._fitting(name, self._number_readings(name)) for name in self.table.columns)
        return {next(iter(fitting)) for fitting in fits if len(fitting) == 1}

    def _settle_decimal(self, name: str, row: int) -> str:
        """Whether 1.234 or 1,234 is near one or over a thousand."""
        has_point = "." in self.table.columns[name][row].as_py()
        if has_point and self.table.format.delimiter is None:
            return "point"
        if len(self._evident_decimals) == 1 and (self.inherited or not self.conventions.decimal):
            return next(iter(self._evident_decimals))
        if self.conventions.decimal:
            return self.conventions.decimal
        if has_point and self.table.format.delimiter != ";" and not self._evident_decimals:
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


def _readable(readings: dict[str, Floats]) -> Mask:
    return np.asarray(~np.logical_and.reduce([np.isnan(values) for values in readings.values()]))


def _first_difference(readings: dict[str, Floats]) -> int | None:
    one, other = readings.values()
    if one is other:
        return None
    rows = np.flatnonzero((one != other) & ~np.isnan(one))
    return int(rows[0]) if len(rows) else None
