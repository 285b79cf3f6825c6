"""Find the rows that two tables share, whatever form each was saved in."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from isorun_workers.table_reader import UNNAMED, TableError, Values, fold
from numpy.typing import NDArray

from isorun.inputs import tables

Hashes = NDArray[np.uint64]

_READING = ("target", "header", "encoding", "sheet", "decimal", "dates", "missing")


def row_hashes(holdout: str, data: str, params: Mapping[str, Any]) -> tuple[Hashes, Hashes]:
    """A hash of each row of either file, over the columns that they share. Equal values hash alike."""
    params = {name: params[name] for name in _READING if name in params}
    ours = _read_holdout(holdout, params)
    names = [name for name in ours.table.columns if not name.startswith(UNNAMED)] if ours else []
    pairs = {}
    if ours and not all(name.lstrip("-").replace(".", "").replace(",", "").isdigit() for name in names):
        theirs = tables.read(data, names, params)
        pairs = {name: other for name in names if (other := theirs.table.find(name))}
    if not ours or 2 * len(pairs) <= len(names):  # What stands in the first row is data.
        ours = _read_holdout(holdout, {**params, "header": False}) or tables.read(holdout, (), params)
        theirs = tables.read(data, (), {**params, "header": False})
        if len(ours.table.columns) != len(theirs.table.columns):
            raise TableError(f"{ours.table.source} and {theirs.table.source} have different columns.")
        pairs = dict(zip(ours.table.columns, theirs.table.columns, strict=True))
    hashes = (np.zeros(len(ours.table), np.uint64), np.zeros(len(theirs.table), np.uint64))
    for name, other in pairs.items():
        for total, cells in zip(hashes, _comparable((ours, name), (theirs, other)), strict=True):
            total[:] = pd.util.hash_array(total) ^ cells
    return hashes


def _read_holdout(path: str, params: Mapping[str, Any]) -> Values | None:
    """`sheet` names a sheet of the training file, which the holdout need not have."""
    for sheet in dict.fromkeys([None, params.get("sheet")]):
        with suppress(TableError):
            return tables.read(path, (), {**params, "sheet": sheet})
    return None


def _comparable(*columns: tuple[Values, str]) -> list[Hashes]:
    """As numbers or dates if both columns can be read so, and otherwise as labels."""
    for read in (Values.numbers, Values.dates):
        with suppress(TableError):
            amounts = [read(values, name, "") for values, name in columns]
            # Long ids that differ would be equal as floats.
            if all(np.nanmax(np.abs(column), initial=0) < 2**53 for column in amounts):
                return [pd.util.hash_array(np.nan_to_num(column + 0.0, nan=np.inf)) for column in amounts]
    labels = [values.labels(name) for values, name in columns]
    folded = [np.array([fold(name) for name in column.names.to_pylist()], object) for column in labels]
    return [pd.util.hash_array(names)[column.codes] for names, column in zip(folded, labels, strict=True)]
