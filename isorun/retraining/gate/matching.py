"""Find the rows that two tables share, whatever form each was saved in."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from isorun_workers.table_reader import UNNAMED, TableError, Values, fold
from numpy.typing import NDArray

from isorun.retraining.table import pieces

Hashes = NDArray[np.uint64]

_READING = ("target", "header", "encoding", "sheet", "decimal", "dates", "missing", "not_missing")


def shared_rows(holdout: str, data: str, params: Mapping[str, Any]) -> NDArray[np.bool_] | None:
    """Mark the holdout's rows that `data` has too, in the columns of both. None for other folders."""
    params = {name: params[name] for name in _READING if name in params}
    if any(os.path.isdir(path) and not pieces.is_table(path, params) for path in (holdout, data)):
        return None
    ours = _read_holdout(holdout, params)
    names = [name for name in ours.table.columns if not name.startswith(UNNAMED)] if ours else []
    if ours and not all(name.isdecimal() for name in names):
        parts = pieces.each(data, names, params)
        first = next(parts)
        if 2 * sum(bool(first.table.find(name)) for name in names) > len(names):
            shared = np.zeros(len(ours.table), bool)
            for theirs in chain([first], parts):
                pairs = {name: other for name in names if (other := theirs.table.find(name))}
                shared |= 2 * len(pairs) > len(names) and _among(ours, theirs, pairs)
            return shared
    # What stands in the first row is data.
    params["header"] = False
    bare = _read_holdout(holdout, params) or pieces.sample(holdout, (), params, thin=False).values
    shared = np.zeros(len(bare.table), bool)
    for theirs in pieces.each(data, (), params):
        if len(bare.table.columns) != len(theirs.table.columns):
            raise TableError(f"{bare.table.source} and {theirs.table.source} have different columns.")
        shared |= _among(bare, theirs, dict(zip(bare.table.columns, theirs.table.columns, strict=True)))
    return shared[-len(ours.table) :] if ours else shared


def _among(ours: Values, theirs: Values, pairs: Mapping[str, str]) -> NDArray[np.bool_]:
    """Equal values hash alike, however they are written."""
    hashes = (np.zeros(len(ours.table), np.uint64), np.zeros(len(theirs.table), np.uint64))
    for name, other in pairs.items():
        for total, cells in zip(hashes, _comparable((ours, name), (theirs, other)), strict=True):
            total[:] = pd.util.hash_array(total) ^ cells
    return np.isin(*hashes)


def _read_holdout(path: str, params: Mapping[str, Any]) -> Values | None:
    """`sheet` names a sheet of the training file, which the holdout need not have."""
    for sheet in dict.fromkeys([None, params.get("sheet")]):
        with suppress(TableError):
            return pieces.sample(path, (), {**params, "sheet": sheet}, thin=False).values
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
