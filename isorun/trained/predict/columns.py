"""`predict --columns`: picks and renames the predictions' columns, and adds columns of the input."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from isorun.config.options import suggestion
from isorun.core import spelling
from isorun.errors import IsorunError, UsageError
from isorun.inputs import tables

if TYPE_CHECKING:
    from isorun.loader.predictions import Columns

# For each column to write, its name and the name of the column that it is taken from.
Wanted = list[tuple[str, str]]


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


def select(
    predicted: Columns, wanted: Wanted, data: str, params: Mapping[str, Any], rows: Any = None
) -> Columns:
    """A name is looked for among the predictions first. `params` say how the table `data` is read.

    `rows` are the predictions' rows in it, if ids show them.
    """
    found = dict(predicted)
    if absent := [source for _, source in wanted if source not in found]:
        found |= _from_input(predicted, absent, data, params, rows)
    return [(name, found[source]) for name, source in wanted]


def _from_input(
    predicted: Columns, names: list[str], data: str, params: Mapping[str, Any], rows: Any
) -> dict[str, Any]:
    from isorun_workers.table_reader import TOTALS, TableError

    from isorun.loader.predictions import text_array

    own = [name for name, _ in predicted]
    unknown = f"{spelling.option('--columns')}: the predictions have no column {names[0][:60]!r}"
    try:
        if os.path.isdir(data):
            raise UsageError(f"{unknown}. {suggestion(names[0], own)}")
        cells = tables.read(data, names, params).table
        # `tabular` also predicts an empty row, and a last one of a category that is named like a total.
        for known in (frozenset[str](), TOTALS):
            if len(cells) < len(predicted[0][1]):
                cells = tables.read(data, names, params, every_row=True, known=known).table
    except TableError as error:
        raise UsageError(f"{unknown}, and the input is no table to take it from: {error}") from None
    spellings = {name: cells.find(name) for name in names}
    for name in (name for name in names if spellings[name] is None):
        raise UsageError(
            f"{spelling.option('--columns')}: neither the predictions nor {data} have a column "
            f"{name[:60]!r}. The predictions have: {', '.join(own)[:300]}. "
            f"{suggestion(name, [*own, *list(cells.columns)[:50]])}"
        )
    rows = range(len(cells)) if rows is None or len(rows) >= len(cells) else rows
    if len(rows) != len(predicted[0][1]):
        raise IsorunError(
            f"{data} has {len(cells):,} rows, and there are {len(predicted[0][1]):,} predictions, so "
            f"its column {names[0]} cannot be set beside them. Make predict return one row for each, "
            "or its own id column."
        )
    texts = {name: cells.columns[spelling or ""].to_pylist() for name, spelling in spellings.items()}
    return {name: text_array([each[row] or "" for row in rows]) for name, each in texts.items()}
