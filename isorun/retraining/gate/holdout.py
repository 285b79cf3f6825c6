"""Cuts a rolling holdout: the newest rows are scored on, and the rest are trained on."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from isorun_workers.table_reader import TableError

from isorun.config import options
from isorun.errors import UsageError
from isorun.retraining.checks import reading
from isorun.retraining.gate.settings import Gate
from isorun.retraining.rows import Rows

_BLOCKS = 7


class Cut(NamedTuple):
    train: str
    holdout: str
    train_rows: int
    holdout_rows: int
    # The holdout is the rows after this time.
    after: float


def cut(data: str, gate: Gate, params: Mapping[str, Any], folder: Path) -> Cut:
    """Write both parts into `folder`. A row without a time is trained on."""
    assert gate.time and gate.last
    try:
        rows = Rows(data, [gate.time], params)
        name = rows.table.require(gate.time, "gate.time")
        column = reading.times(rows.values, name)
    except TableError as error:
        raise UsageError(f"The holdout cannot be cut from the data: {error}") from None
    if np.isnan(column.values).all():
        raise UsageError(f"gate.time: the column {name!r} is empty. Correct the export, or name another.")
    if (column.kind == reading.DATE) != isinstance(gate.last, str):
        wanted = 'dates, so give a duration, as in last = "14d"'
        wanted = wanted if column.kind == reading.DATE else "numbers, so give an amount, as in last = 14"
        raise UsageError(f"gate.last cannot be {gate.last!r}: the column {name!r} holds {wanted}.")
    after = np.nanmax(column.values) - (
        options.duration(gate.last) if isinstance(gate.last, str) else gate.last
    )
    newest = column.values > after
    paths = [folder / part / os.path.basename(data) for part in ("train", "holdout")]
    rows.write(np.flatnonzero(~newest), paths[0])
    rows.write(np.flatnonzero(newest), paths[1])
    return Cut(str(paths[0]), str(paths[1]), int((~newest).sum()), int(newest.sum()), float(after))


def blocks(holdout: str, params: Mapping[str, Any], folder: Path) -> list[str]:
    """The holdout as a few files of adjacent rows, or nothing if it is not a table."""
    try:
        rows = Rows(holdout, [], params)
    except TableError:
        return []
    paths = []
    for number, part in enumerate(np.array_split(np.arange(len(rows.table)), min(_BLOCKS, len(rows.table)))):
        rows.write(part, path := folder / f"block-{number}" / os.path.basename(holdout))
        paths.append(str(path))
    return paths
