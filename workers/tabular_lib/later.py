"""Read a later file's column as the training file's was read, or refuse it where that is ambiguous."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from .features import Column, read_column
from .reader import (
    COUNT,
    DATE,
    DAY,
    MEASURE,
    NUMBER,
    TIME,
    Floats,
    TableError,
    Values,
    has_short_years,
    measure,
    zones,
)
from .spellings import TRUTH
from .written import Written

_REMEDY = "The model was trained with that type in this column. Correct the cell, or leave it empty."


def read(values: Values, name: str, kind: str, written: Written | None) -> Column:
    if written is None:
        return read_column(values, name, kind, _REMEDY)
    if kind == TIME:
        return values.times(name, _REMEDY, digits=bool(written.units))
    reader = {NUMBER: numbers, MEASURE: _measures, DATE: _dates}.get(kind)
    return reader(values, name, written) if reader else values.labels(name)


def numbers(values: Values, name: str, written: Written) -> Floats:
    if written.binary and not values.plain(name):
        labels = values.labels(name)
        truths = [TRUTH.get(label.lower()) if label else "nan" for label in labels.names.to_pylist()]
        if None not in truths:
            return np.array(truths, float)[labels.codes]
    column, now, before = values.numbers(name, _REMEDY), values.sign(name), "".join(written.units)
    if (
        now == before
        or not np.nan_to_num(column).any()
        or ("%" not in (now, before) and not (now and before))
    ):
        return column
    # 6.5% is read as 0.065. Without its sign, it is written as 6.5 or as 0.065.
    readings = [] if now and before else [column, column / 100 if before else column * 100]
    fitting = [reading for reading in readings if _fits(reading, written)]
    if len(fitting) != 1:
        raise _ambiguous(values, name, column, f"numbers with {before}" if before else "numbers with no sign")
    return fitting[0]


def _measures(values: Values, name: str, written: Written) -> Floats:
    column, now = values.measures(name, _REMEDY), values.units(name)
    what, size = measure(written.units[0]) or (COUNT, 1)
    if now == [""] and "" not in written.units:  # The units were taken off, and perhaps converted.
        if len(written.units) == 1 and _fits(column * size, written):
            return column * size
        if what == COUNT and _fits(column, written):
            return column
    elif all((measure(unit) or [None])[0] == what for unit in now):
        return column
    raise _ambiguous(
        values, name, column, f"amounts in {', '.join(filter(None, written.units)) or 'no unit'}"
    )


def _dates(values: Values, name: str, written: Written) -> Floats:
    if values.plain(name):  # 20240131 is far beyond a spreadsheet's count of days.
        iso = pc.replace_substring_regex(
            values.table.columns[name], r"^([12]\d{3})(\d\d)(\d\d)$", r"\1-\2-\3"
        )
        table = replace(values.table, columns={**values.table.columns, name: iso})
        values = Values(table, values.conventions, inherited=True)
    column, cells = values.dates(name, _REMEDY), values.distinct(name).names
    now, known = zones(cells), column[~np.isnan(column)]
    # A time without a zone is read as UTC. Beside another zone, it could as well be local.
    days = written.whole_days and not (known % DAY).any()
    if len(known) and bool(now) != bool(written.zones) and any([*now, *written.zones]) and not days:
        minutes = next(filter(None, written.zones), 0)
        zone = f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
        before = f"times with a zone, such as {zone}" if minutes else "times with no zone"
        raise _ambiguous(values, name, column, before)
    if written.short_years or has_short_years(cells):  # 31/01/50 is in the century that training had.
        for years in (-100, 100):
            moved = _years_later(column, years)
            column = np.where(10 * _outside(moved, written) < _outside(column, written), moved, column)
    return column


def _years_later(seconds: Floats, years: int) -> Floats:
    times = np.nan_to_num(seconds).astype("datetime64[s]")
    months = times.astype("datetime64[M]")
    return np.asarray(seconds + ((months + 12 * years).astype(times.dtype) - months).astype(float))


def _outside(column: Floats, written: Written) -> Floats:
    return np.asarray(np.abs(column - column.clip(written.low, written.high)))


def _fits(column: Floats, written: Written) -> bool:
    """Whether these have the sizes of the training values. Many rows also show it by their largest."""
    sizes, largest = np.abs(column[np.nan_to_num(column) != 0]), max(written.high, -written.low)
    if len(sizes) >= 20 and sizes.max() < largest / 30:
        return False
    return not len(sizes) or bool(np.mean((sizes >= written.smallest / 3) & (sizes <= 3 * largest)) >= 0.9)


def _ambiguous(values: Values, name: str, column: Floats, before: str) -> TableError:
    cell = values.table.cell(name, int((np.nan_to_num(column) != 0).argmax()))
    return TableError(
        f"{cell}, but the model was trained on {before}, and nothing shows how to convert one to the other. "
        "Write the column as the training file did, or train on a file that is written this way."
    )
