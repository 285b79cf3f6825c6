"""Divides rows into batches, so that new rows can be compared with earlier batches of the same kind.

A batch is one day of a date column, one value of a numeric time column, or else a run of adjacent rows.
"""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isorun.retraining.checks.reading import DATE, Data, Floats

DAY = 86_400.0
# How many adjacent rows make a batch when there is no time column.
_RUN = 20
_MAX_BATCHES = 750

Positions = NDArray[np.intp]


class Batches(NamedTuple):
    """`rows` lists positions in the table, oldest batch first. `numbers` gives the batch of each."""

    rows: Positions
    numbers: Positions
    sizes: Positions

    def sums(self, mask: NDArray[np.bool_]) -> Floats:
        return np.asarray(np.bincount(self.numbers, mask[self.rows], len(self.sizes)), float)

    def medians(self, values: Floats) -> Floats:
        """Each batch's median without NaN, or NaN if it has no value."""
        own = values[self.rows]
        counts = self.sums(~np.isnan(values)).astype(int)
        middle = np.cumsum(self.sizes) - self.sizes + counts // 2
        return np.where(counts > 0, own[np.lexsort((own, self.numbers))][middle], np.nan)

    def commonest(self, values: Floats) -> Floats:
        """How many rows of each batch hold its commonest value."""
        own = values[self.rows]
        own = own[np.lexsort((own, self.numbers))]
        starts = np.flatnonzero(np.r_[True, (own[1:] != own[:-1]) | (np.diff(self.numbers) > 0)])
        longest = np.zeros(len(self.sizes))
        np.maximum.at(longest, self.numbers[starts], np.diff(np.r_[starts, len(own)]))
        return longest


def _steps(data: Data, times: Any) -> Any:
    assert data.time
    return np.floor(times / DAY) if data.columns[data.time].kind == DATE else times


def of(data: Data, rows: Positions | None = None) -> Batches:
    """The newest batches of these rows, or of all."""
    rows = np.arange(data.rows) if rows is None else rows
    if data.time:
        steps = _steps(data, data.columns[data.time].values[rows])
        order = np.argsort(steps, kind="stable")[: np.count_nonzero(~np.isnan(steps))]
        rows, numbers = rows[order], np.unique(steps[order], return_inverse=True)[1]
    else:
        numbers = np.minimum(np.arange(len(rows)) // _RUN, max(len(rows) // _RUN - 1, 0))
    first = max(0, int(numbers.max(initial=0)) + 1 - _MAX_BATCHES)
    kept = numbers >= first
    return Batches(rows[kept], numbers[kept] - first, np.bincount(numbers[kept] - first))


def new_rows(data: Data, profile: dict[str, Any]) -> Positions | None:
    """The rows that came after the profile was made, or None if they cannot be told from the others."""
    if data.time and data.time == profile["time"] and profile["newest"] is not None:
        times = data.columns[data.time].values
        last_step = _steps(data, times) == _steps(data, profile["newest"])
        # The profile's last day may have been exported before it was over.
        has_grown = np.count_nonzero(last_step) > profile["batches"]["last"]
        return np.flatnonzero((times > profile["newest"]) | (last_step & has_grown))
    first, last = (
        np.flatnonzero(data.hashes == np.uint64(int(profile[key], 16))) for key in ("first", "last")
    )
    last = last[last < profile["rows"]]
    if len(last):
        return np.arange(last[-1] + 1, data.rows)
    first = first[first >= data.rows - profile["rows"]]
    return np.arange(first[0]) if len(first) else None


def moment(data: Data, time: float) -> str:
    """A value of the time column, as text."""
    if not data.time or data.columns[data.time].kind != DATE:
        return f"{time:.15g}"
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def label(data: Data, batches: Batches, number: int) -> str:
    """Where a batch is, as in "on 2024-03-01"."""
    rows = batches.rows[batches.numbers == number]
    if not data.time:
        return f"in new {data.unit} ({rows[0] + 1:,} to {rows[-1] + 1:,})"
    time = data.columns[data.time].values[rows[0]]
    if data.columns[data.time].kind == DATE:
        return f"on {moment(data, time - time % DAY)}"
    return f"at {data.time} {moment(data, time)}"
