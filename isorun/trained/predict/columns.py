"""`predict --columns`: picks and renames the predictions' columns, and adds columns of the input."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from isorun.config.options import suggestion
from isorun.core import spelling
from isorun.errors import IsorunError, UsageError

if TYPE_CHECKING:
    from isorun.predictions.format import Columns

# For each column to write, its name and the name of the column that it is taken from.
Wanted = list[tuple[str, str]]

_TEXT_TABLES = (".csv", ".tsv")
# The files whose rows `dropped_rows` counts.
COUNTED = (*_TEXT_TABLES, ".parquet")


def parse(value: str | Sequence[str] | Mapping[str, str]) -> Wanted:
    """From "id,churn=prob_yes", a list of such items, or a dict of new names to old ones."""
    if isinstance(value, Mapping):
        wanted = [(str(name), str(source)) for name, source in value.items()]
    else:
        items = [str(item).partition("=") for item in (value.split(",") if isinstance(value, str) else value)]
        wanted = [(name.strip(), (source if equals else name).strip()) for name, equals, source in items]
    if not wanted or not all(name and source for name, source in wanted):
        raise UsageError(
            f"{spelling.option('--columns')} takes names, or NEW=OLD to rename one, as in "
            f"{spelling.option('--columns')} id,churn=prob_yes."
        )
    if len({name for name, _ in wanted}) < len(wanted):
        raise UsageError(f"{spelling.option('--columns')} names one column twice. Rename one, as in NEW=OLD.")
    return wanted


def select(predicted: Columns, wanted: Wanted, data: str, params: Mapping[str, Any]) -> Columns:
    """A name is looked for among the predictions first. `params` say how the table `data` is read."""
    found = dict(predicted)
    if absent := [source for _, source in wanted if source not in found]:
        found |= _from_input(predicted, absent, data, params)
    return [(name, found[source]) for name, source in wanted]


def _from_input(predicted: Columns, names: list[str], data: str, params: Mapping[str, Any]) -> dict[str, Any]:
    from isorun_workers.tabular_lib.frames import TableError, find_column, read_cells

    own = [name for name, _ in predicted]
    unknown = f"{spelling.option('--columns')}: the predictions have no column {names[0][:60]!r}"
    try:
        if os.path.isdir(data):
            raise UsageError(f"{unknown}. {suggestion(names[0], own)}")
        cells = read_cells(data, names, params)
    except TableError as error:
        raise UsageError(f"{unknown}, and the input is no table to take it from: {error}") from None
    spellings = {name: find_column(cells, name) for name in names}
    for name in (name for name in names if spellings[name] is None):
        raise UsageError(
            f"{spelling.option('--columns')}: neither the predictions nor {data} have a column "
            f"{name[:60]!r}. The predictions have: {', '.join(own)[:300]}. "
            f"{suggestion(name, [*own, *cells.columns[:50]])}"
        )
    if len(cells) != len(predicted[0][1]):
        raise IsorunError(
            f"{data} has {len(cells):,} rows, and there are {len(predicted[0][1]):,} predictions, so "
            f"its column {names[0]} cannot be set beside them. Make predict return one row for each, "
            "or its own id column."
        )
    return {name: cells[spelling].to_numpy(dtype=str) for name, spelling in spellings.items()}


def in_input_order(predicted: Columns, data: str, params: Mapping[str, Any]) -> Columns:
    """Undo a worker's sorting, where an id column of the predictions shows it."""
    import numpy as np
    from isorun_workers.tabular_lib.frames import TableError, find_column, read_cells

    from isorun.predictions.checks import is_id

    if not (ids := [(name, values) for name, values in predicted if is_id(name)]) or not os.path.isfile(data):
        return predicted
    with suppress(TableError):
        cells = read_cells(data, [ids[0][0]], params)
        for name, values in ids:
            if (spelling := find_column(cells, name)) is None:
                continue
            own, theirs = (list(map(_id_key, each.tolist())) for each in (values, cells[spelling]))
            positions = {key: position for position, key in enumerate(own)}
            if len(positions) == len(own) == len(theirs) and positions.keys() == set(theirs):
                order = np.array([positions[key] for key in theirs], dtype=int)
                # The file's own text, as a worker may have read the id 007 as the number 7.
                exact = cells[spelling].to_numpy(dtype=str)
                return [(n, exact if n == name else column[order]) for n, column in predicted]
    return predicted


def _id_key(value: Any) -> str:
    return str(value).strip().removesuffix(".0").lstrip("0")


def dropped_rows(rows: int, data: str, params: Mapping[str, Any]) -> int | None:
    """The number of rows in the table `data`, if it has more than the `rows` that were predicted."""
    if not os.path.isfile(data):
        return None
    if data.lower().endswith(_TEXT_TABLES):
        # Counting lines is far cheaper than parsing, and nearly always shows that nothing is missing.
        with open(data, "rb") as file:
            if sum(1 for line in file if line.strip()) <= rows + 1:
                return None
    elif data.lower().endswith(".parquet"):
        from pyarrow import ArrowException, parquet

        with suppress(ArrowException, OSError):
            return total if (total := int(parquet.read_metadata(data).num_rows)) > rows else None
        return None
    else:
        return None
    from isorun_workers.tabular_lib.frames import TableError, read_cells

    with suppress(TableError):
        return total if (total := len(read_cells(data, (), params))) > rows else None
    return None
