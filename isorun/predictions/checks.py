"""Recognises the predictions of a broken model, which a metric alone can miss."""

from __future__ import annotations

from typing import Any

import numpy as np

from isorun.loader.predictions import Predictions
from isorun.loader.table import can_name_rows

# Batched float32 arithmetic makes equal rows differ in their last digits.
_ROUNDING = 1e-6


def flaw(made: Predictions) -> str | None:
    """Say if the predictions are constant or not finite, in words that follow "Its predictions"."""
    columns = made.columns()
    rows = len(columns[0][1]) if columns else 0
    if rows < 2:
        return "cover fewer than 2 rows"
    outputs = [
        column for name, column in columns if name not in (made.ids or ()) and not _tells_rows_apart(column)
    ]
    outputs = outputs or [column for _, column in columns]
    broken = np.zeros(rows, dtype=bool)
    for column in outputs:
        if column.dtype.kind == "f":
            broken |= ~np.isfinite(column)
    if broken.any():
        return f"are not finite in {int(broken.sum()):,} of {rows:,} rows"
    if all(map(_is_constant, outputs)):
        return f"are constant over all {rows:,} rows"
    return None


def _tells_rows_apart(column: Any) -> bool:
    """Such a column may be an id, which varies even if the model is broken, so it proves nothing."""
    return can_name_rows(column) and len(np.unique(column)) > max(2, len(column) / 2)


def _is_constant(column: Any) -> bool:
    if column.dtype.kind == "f":
        low, high = float(column.min()), float(column.max())
        return high - low <= _ROUNDING * max(abs(low), abs(high))
    return bool((column == column[0]).all())
