"""Refuse a table whose numbers or dates are plainly unlike those that a model was trained on."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..files.table import Table, TableError, quote
from .dates import DAY
from .numbers import Floats, Mask

_CODES = [sign * (10.0**digits - 1) for digits in range(2, 10) for sign in (1, -1)]  # -99, 999 and so on.
_FEWEST = 3


class Range(NamedTuple):
    low: float
    high: float
    smallest: float = 0.0
    """The least size of a number other than 0."""
    dates: bool = False
    percent: bool = False

    def __str__(self) -> str:
        if self.dates:
            return "from {} to {}".format(*np.array([self.low, self.high]).astype("M8[s]").astype("M8[D]"))
        if self.percent:
            return f"from about {self.low * 100 + 0:g}% to {self.high * 100:g}%"
        return f"from about {self.low + 0:g} to {self.high:g}"

    def far(self, column: Floats, times: float) -> Mask:
        """Numbers that are so many `times` too large or small. Dates get spans, or decades, of room."""
        if self.dates:
            room = min(times, 10) * max(self.high - self.low, 3650 * DAY)
            return np.asarray((column < self.low - room) | (column > self.high + room))
        sizes, largest = np.abs(column), max(self.high, -self.low)
        small = (sizes > 0) & (sizes < self.smallest / times) & (self.low > 0 or times < 100)
        return np.asarray((sizes > times * largest) | small) & (largest > 0)

    def share_of(self, column: Floats) -> float:
        """How much of the column lies within. One value shows nothing."""
        known = column[~np.isnan(column)]
        return float(np.mean((known >= self.low) & (known <= self.high))) if len(known) > 1 else 0.5


def check_ranges(table: Table, columns: Mapping[str, tuple[Floats, Range]], remedy: str) -> None:
    """A few odd values only go in the table's notes."""
    strays = [name for name, (column, usual) in columns.items() if usual.share_of(column) < 0.2]
    for one, other in combinations(strays[:100], 2):
        if all(columns[b][1].share_of(columns[a][0]) > 0.8 for a, b in ((one, other), (other, one))):
            raise swapped(table, one, other, remedy)
    for name, (column, usual) in columns.items():
        odd, absurd = usual.far(column, 5), usual.far(column, 100)
        codes = np.isin(column, _CODES) & (odd | ((column < 0) & (usual.low >= 0)))
        if not len(rows := np.flatnonzero(odd | codes)):
            continue
        known = int(np.count_nonzero(~np.isnan(column)))
        coded = np.count_nonzero(codes) >= max(_FEWEST, 0.05 * known)
        if (
            coded
            or 2 * np.count_nonzero(absurd | codes) >= known
            or len(rows) >= max(_FEWEST, known // 2 + 1)
        ):
            cell = table.cell(name, int(codes.argmax()) if coded else rows[0])
            gaps = "If that stands for a missing value, leave those cells empty. " * bool(codes.any())
            raise TableError(
                f"{cell}, but in training it ran {usual}. "
                f"Values as far off: {len(rows):,} of {known:,}. {gaps}{remedy}"
            )
        table.notes.append(f"In {quote(name)}, which in training ran {usual}, far off: {table.where(rows)}.")


def swapped(table: Table, one: str, other: str, remedy: str) -> TableError:
    return TableError(
        f"{table.source}: the columns {quote(one)} and {quote(other)} seem to be swapped, as each has the "
        f"values that the other had in training. {remedy}"
    )
