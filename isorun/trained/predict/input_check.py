"""Compares a table to predict with the profile of the training data that a retrained model's manifest holds.

`tabular` checks its own input. This is for other workers, of which isorun knows only that profile.
"""

from __future__ import annotations

import csv
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isorun.core import spelling
from isorun.errors import UsageError
from isorun.inputs import tables

if TYPE_CHECKING:
    from isorun_workers.table_reader import Table

    from isorun.loader.predictions import Columns

_FEWEST_ROWS = 20


def check(data: str, about: Mapping[str, Any], scratch: Path) -> Path | None:
    """Refuse numbers that are plainly of another kind.

    If the columns are in another order than training's, return a copy that has them in that order.
    """
    profile = about.get("profile") or {}
    is_table = os.path.isfile(data) and tables.named_as(data) == tables.TABLE
    if not is_table or profile.get("unit") != "rows" or (about.get("worker") or {}).get("built_in"):
        return None
    from isorun_workers.table_reader import Range, TableError, check_ranges

    try:
        values = tables.read(data, list(profile["columns"]), {})
    except TableError:
        return None  # The worker may read it in a way of its own.
    found = {name: column for key, column in profile["columns"].items() if (name := values.table.find(key))}
    amounts = {}
    for name, column in found.items():
        bounds = column.get("bounds") or column.get("range")  # The latter, in manifests of 0.1.0.
        if bounds and not column.get("counts_up") and profile["rows"] >= _FEWEST_ROWS:
            with suppress(TableError):
                usual = Range(bounds[0], bounds[-1], max(bounds[0], 0))
                amounts[name] = (values.numbers(name, ""), usual)
    try:
        check_ranges(values.table, amounts, _remedy("Correct the file"))
    except TableError as error:
        raise UsageError(str(error)) from None
    usual_order = iter(found)
    order = [next(usual_order) if name in found else name for name in values.table.columns]
    return None if order == list(values.table.columns) else _copy(values.table, order, Path(data), scratch)


def require_same(given: Columns, reordered: Columns, data: str) -> None:
    """The predictions for a file and for its copy differ only if the worker takes columns by position."""
    import numpy as np

    others = dict(reordered)
    for name, values in given:
        if (other := others.get(name)) is None or other.shape != values.shape:
            continue
        are_floats = values.dtype.kind == other.dtype.kind == "f"
        if not (
            np.allclose(values, other, 1e-4, 1e-6, True) if are_floats else np.array_equal(values, other)
        ):
            raise UsageError(
                f"{data} has its columns in another order than the training data, and that changes this "
                f"model's predictions. {_remedy('Put them in the order of the training data')}"
            )


def _remedy(correction: str) -> str:
    return f"{correction} or, if it is right as it is, give {spelling.option('--unchecked')}."


def _copy(table: Table, order: list[str], data: Path, scratch: Path) -> Path | None:
    found, copy = table.format, scratch / data.name
    if found.compression:
        return None
    if found.kind == "Parquet":
        from pyarrow import parquet

        whole, places = parquet.read_table(data), list(map(list(table.columns).index, order))
        parquet.write_table(whole.select(places), copy)
    elif found.delimiter:
        with copy.open("w", encoding=found.encoding, errors="replace", newline="") as file:
            writer = csv.writer(file, delimiter=found.delimiter, lineterminator="\n")
            writer.writerow(order)
            writer.writerows(zip(*(table.columns[name].to_pylist() for name in order), strict=True))
    return copy if copy.exists() else None
