"""Recognises the predictions of a broken model, which a metric alone can miss."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

# Batched float32 arithmetic makes equal rows differ in their last digits.
_ROUNDING = 1e-6
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|row|index))$|[a-z]I[dD]$")


def flaw(columns: list[tuple[str, Any]]) -> str | None:
    """Say if the predictions are constant or not finite, in words that follow "Its predictions"."""
    rows = len(columns[0][1]) if columns else 0
    if rows < 2:
        return "cover fewer than 2 rows"
    outputs = [column for name, column in columns if not _identifies_rows(name, column)]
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


def is_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def _identifies_rows(name: str, column: Any) -> bool:
    """Whether the column identifies rows. It varies even if the model is broken, so it proves nothing."""
    if is_id(name):
        return True
    if column.dtype.kind == "f" or name.startswith("predict"):
        return False
    return len(np.unique(column)) > max(1, len(column) / 2)


def _is_constant(column: Any) -> bool:
    if column.dtype.kind == "f":
        low, high = float(column.min()), float(column.max())
        return high - low <= _ROUNDING * max(abs(low), abs(high))
    return bool((column == column[0]).all())
