"""Writes a fold's validation predictions: plain arrays in one .npz, never a pickle."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from isorun.errors import WorkerError
from isorun.system import atomic

if TYPE_CHECKING:
    from isorun.job.splits import Split

FORMAT = 1


def _plain(values: Any) -> Any:
    import numpy as np

    array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    if array.dtype.kind == "V":  # bfloat16
        return array.astype("float32")
    return array if array.dtype.kind in "biuf" else array.astype(str)


def columns(predictions: Any) -> dict[str, Any]:
    """A DataFrame keeps its names. An array gives `prediction`, or `prediction_0`, `prediction_1`, ..."""
    if hasattr(predictions, "columns"):
        return {str(name): _plain(predictions[name]) for name in predictions.columns}
    array = _plain(predictions)
    if array.ndim == 0:
        raise WorkerError("Predictions must be an array or a DataFrame, with one row for each input row.")
    if array.size == len(array):
        return {"prediction": array.reshape(-1)}
    return {f"prediction_{index}": column for index, column in enumerate(array.reshape(len(array), -1).T)}


def save(path: Path, predictions: Any, ids: Any, rows: Any, total: int | None, split: Split | None) -> None:
    import numpy as np

    if rows is None and split is None:
        raise WorkerError("job.save_oof needs to know the rows. Call job.split first, or pass rows=.")
    if split:
        rows, total = split.validation if rows is None else rows, split.total if total is None else total
    rows = np.asarray(rows, dtype="int64")
    table = columns(predictions)
    length = len(next(iter(table.values()), ()))
    if length != len(rows):
        raise WorkerError(
            f"job.save_oof got {length} predictions for {len(rows)} validation rows. "
            "Predict the second array that job.split returns, in its order."
        )
    arrays = {f"column_{index}": column for index, column in enumerate(table.values())}
    if ids is not None:
        ids = _plain(ids)
        if len(ids) not in (len(rows), total):
            raise WorkerError(f"job.save_oof got {len(ids)} ids for {len(rows)} rows. Give one a row.")
        arrays["ids"] = ids if len(ids) == len(rows) else ids[rows]
    facts = {"format": FORMAT, "total": total or -1, "signature": split.signature if split else ""}
    with atomic.replacing(path) as draft:
        np.savez(draft, rows=rows, names=np.array(list(table)), **{**facts, **arrays})
