"""Makes the rows that the gate scores on: a rolling holdout, or the user's without what was trained on."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from isorun_workers.table_reader import TableError, Values

from isorun.errors import UsageError
from isorun.retraining.checks import reading
from isorun.retraining.checks.reading import Floats
from isorun.retraining.checks.settings import Checks
from isorun.retraining.gate.rules import Labels
from isorun.retraining.gate.settings import Gate, amount
from isorun.retraining.table import pieces
from isorun.retraining.table.divide import divide

_BLOCKS = 7


class Cut(NamedTuple):
    train: str
    holdout: str
    # Both together, which a refit trains on.
    whole: str
    train_rows: int
    holdout_rows: int
    # The holdout is the rows after this time.
    after: float
    # The rows that are newer than all that the served model has seen, if there are any.
    unseen: str | None
    unseen_rows: int


def _times(values: Values, gate: Gate) -> Floats:
    assert gate.time
    column = reading.times(values, name := values.table.require(gate.time, "gate.time"))
    for key, given in (("last", gate.last), ("gap", gate.gap)):
        if (
            given
            and (column.kind == reading.DATE) != isinstance(given, str)
            and not np.isnan(column.values).all()
        ):
            wanted = f'dates, so give a duration, as in {key} = "14d"'
            wanted = (
                wanted if column.kind == reading.DATE else f"numbers, so give an amount, as in {key} = 14"
            )
            raise UsageError(f"gate.{key} cannot be {given!r}: the column {name!r} holds {wanted}.")
    return column.values


def cut(data: str, gate: Gate, params: Mapping[str, Any], folder: Path, seen: float | None = None) -> Cut:
    """Write the parts into `folder`. The served model has `seen` the rows up to that time.

    A row without a time is trained on.
    """
    assert gate.time and gate.last
    train, holdout, whole, unseen = (
        folder / part / os.path.basename(data) for part in ("train", "holdout", "labelled", "unseen")
    )

    def newest(values: Values) -> float:
        return float(np.nanmax(np.r_[-math.inf, _times(values, gate)]))

    def choose(values: Values, _: int) -> dict[Path, Any]:
        times = _times(values, gate)
        labelled = ~(times > until)
        chosen = {
            train: ~(times > after),
            holdout: (times > after) & labelled,
            whole: labelled & bool(gate.gap),
        }
        chosen[unseen] = labelled & (times > (math.inf if seen is None else seen))
        return {path: np.flatnonzero(rows) for path, rows in chosen.items()}

    try:
        until = max(map(newest, pieces.each(data, [gate.time], params))) - amount(gate.gap or 0)
        if until == -math.inf:
            raise UsageError(
                f"gate.time: the column {gate.time!r} is empty. Correct the export, or name another."
            )
        after = until - amount(gate.last)
        rows = divide(data, [gate.time], params, choose)
    except TableError as error:
        raise UsageError(f"The holdout cannot be cut from the data: {error}") from None
    return Cut(
        *(str(train), str(holdout), str(whole) if gate.gap else data),
        *(rows[train], rows[holdout], after),
        str(unseen) if rows[unseen] else None,
        rows[unseen],
    )


def select(
    table: str, params: Mapping[str, Any], folder: Path, wanted: Callable[[Values, int], Any]
) -> tuple[str | None, int]:
    """Copy the rows of each partition that `wanted` marks, if any, and count them. Raises TableError."""
    target = folder / os.path.basename(table)
    rows = divide(table, [], params, lambda values, start: {target: np.flatnonzero(wanted(values, start))})
    return str(target) if rows[target] else None, rows[target]


def blocks(holdout: str, params: Mapping[str, Any], folder: Path) -> list[str]:
    """The holdout as a few tables of adjacent rows, or nothing if it is not a table."""

    def choose(values: Values, start: int) -> dict[Path, Any]:
        numbers = (start + np.arange(len(values.table))) * len(paths) // total
        return {path: np.flatnonzero(numbers == number) for number, path in enumerate(paths)}

    try:
        total = sum(len(values.table) for values in pieces.each(holdout, [], params))
        paths = [folder / f"block-{n}" / os.path.basename(holdout) for n in range(min(_BLOCKS, total))]
        divide(holdout, [], params, choose)
    except TableError:
        return []
    return list(map(str, paths))


def labels(holdout: str, profile: Mapping[str, Any], params: Mapping[str, Any]) -> Labels | None:
    """Count the holdout's labels, if the training data's `profile` knows its target."""
    if not (target := profile.get("target")) or profile["unit"] != "rows":
        return None
    known = profile["columns"][target]
    try:
        data = reading.read_table(holdout, Checks(target=target), params, {target: known["kind"]})
    except TableError:
        return None
    if data.target is None:
        return None
    values = data.columns[data.target].values
    values = values[~np.isnan(values)]
    if len(known.get("categories", ())) < 2:
        return Labels(len(values) * data.step)
    rare = len(values) - int(np.unique(values, return_counts=True)[1].max(initial=0))
    return Labels(len(values) * data.step, rare * data.step, 1 - max(known["categories"].values()))
