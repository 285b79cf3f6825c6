"""One fold's out-of-fold file: its predictions, with the rows, ids and targets that they belong to."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from isorun.core import spelling
from isorun.errors import StoreError, WorkerError
from isorun.loader.predictions import Columns, Predictions, plain_array
from isorun.predictions import format as file_format
from isorun.system import atomic


class OutOfFold(NamedTuple):
    # The validated rows' positions in the data.
    rows: Any
    predictions: Predictions
    ids: Any
    # The true labels or amounts, if the worker gave them.
    y: Any
    # The data's length, or -1 if the worker did not say.
    total: int
    # A hash of all folds' rows, which is equal in folds that come from one split.
    signature: str
    # The fold's number in its trial. It is not stored in the file.
    number: int = 0

    @property
    def columns(self) -> Columns:
        return self.predictions.columns()

    def save(self, path: Path) -> None:
        optional = {name: values for name, values in (("ids", self.ids), ("y", self.y)) if values is not None}
        with atomic.replacing(path) as draft:
            file_format.save(
                self.predictions,
                draft,
                rows=self.rows,
                total=self.total,
                signature=self.signature,
                **optional,
            )

    @classmethod
    def load(cls, path: Path) -> OutOfFold:
        try:
            with np.load(path) as stored:
                if stored["format"] > file_format.FORMAT:
                    raise StoreError(f"{path} was written by a newer isorun. Upgrade isorun to read it.")
                ids, y = (stored[name] if name in stored.files else None for name in ("ids", "y"))
                total, signature = int(stored["total"]), str(stored["signature"])
                return cls(stored["rows"], file_format.from_npz(stored), ids, y, total, signature)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise StoreError(
                f"{path} is damaged. Train again under another {spelling.option('--name')}."
            ) from None


def save(path: Path, value: Any, ids: Any, rows: Any, total: int | None, split: Any, y: Any = None) -> None:
    """Check and store the arguments of `job.save_oof`. `split` is the job's last split, if it made one."""
    if rows is None and split is None:
        raise WorkerError("job.save_oof needs to know the rows. Call job.split first, or pass rows=.")
    if split:
        rows, total = split.validation if rows is None else rows, split.total if total is None else total
    rows = np.asarray(rows, dtype="int64")
    predictions = Predictions.of(value, "job.save_oof", len(rows))
    if predictions.rows != len(rows):
        raise WorkerError(
            f"job.save_oof got {predictions.rows} predictions for {len(rows)} validation rows. "
            "Predict the second array that job.split returns, in its order."
        )
    if isinstance(y, dict) and set(y) == set(predictions.names):
        y = {name: y[name] for name in predictions.names}
    if isinstance(y, dict | list | tuple):
        targets = Predictions.of(y, "job.save_oof", len(rows))
        y = y if targets.kind == "array" else np.column_stack([values for _, values in targets.columns()])
    ids, y = _for_rows(ids, "ids", rows, total), _for_rows(y, "values of y", rows, total)
    named = getattr(getattr(value, "index", None), "name", None)
    copied = [
        n for n, v in predictions.columns() if n == named or any(np.array_equal(v, e) for e in (ids, rows))
    ]
    predictions = predictions._replace(ids=copied)
    OutOfFold(rows, predictions, ids, y, total or -1, split.signature if split else "").save(path)


def _for_rows(values: Any, what: str, rows: Any, total: int | None) -> Any:
    """`values` may cover the validated rows or all of the data."""
    if values is None:
        return None
    values = plain_array(values, f"job.save_oof got as {what}")
    values = values.astype(str) if values.dtype.hasobject else values
    if len(values) not in (len(rows), total):
        raise WorkerError(f"job.save_oof got {len(values)} {what} for {len(rows)} rows. Give one a row.")
    return values if len(values) == len(rows) else values[rows]
