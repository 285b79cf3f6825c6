"""Predictions between processes: plain arrays in one .npz, never a pickle."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from isorun.errors import WorkerError
from isorun.predictions.checks import is_id

FILE = "predictions.npz"
_WANTED = "Return an array or a DataFrame, with one row for each input row."


class Predictions(NamedTuple):
    """A DataFrame's named columns or, where `names` is None, one array of any shape."""

    names: list[str | int] | None
    arrays: list[Any]

    @classmethod
    def of(cls, value: Any, function: str) -> Predictions:
        """From what the worker's `function` returned."""
        if not hasattr(value, "columns"):
            return cls(None, [_plain(value, function)])
        if hasattr(value, "iloc"):
            value = value.reset_index() if value.index.name not in (None, *value.columns) else value
            columns = [value.iloc[:, index] for index in range(value.shape[1])]
        else:
            columns = [value[name] for name in value.columns]
        if not columns:
            raise WorkerError(f"{function} returned a table with no columns. {_WANTED}")
        names = [name if type(name) is int else str(name) for name in value.columns]
        return cls(names, [_plain(column, function) for column in columns])

    @classmethod
    def load(cls, path: str | Path) -> Predictions:
        with np.load(path) as stored:
            arrays = [stored[f"arr_{index}"] for index in range(len(stored.files) - 1)]
            return cls(json.loads(str(stored["names"])), arrays)

    def save(self, path: Path) -> None:
        np.savez(path, *self.arrays, names=json.dumps(self.names))

    @property
    def rows(self) -> int:
        return len(self.arrays[0])

    @property
    def form(self) -> str:
        """Equal for two sets of predictions that one `evaluate` can read alike."""
        kinds = ["text" if array.dtype.kind == "U" else "numbers" for array in self.arrays]
        if self.names is None:
            return f"an array of {kinds[0]} with the shape {self.arrays[0].shape}"
        listed = ", ".join(f"{name} ({kind})" for name, kind in zip(self.names, kinds, strict=True))
        return f"{self.rows} rows of {listed}"

    def value(self) -> Any:
        """The kind of object that the worker returned."""
        if self.names is None:
            return self.arrays[0]
        import pandas as pd

        return pd.DataFrame(dict(enumerate(self.arrays))).set_axis(self.names, axis=1)

    def columns(self) -> list[tuple[str, Any]]:
        """An array gives `prediction`, or `prediction_0`, `prediction_1`, ..."""
        if self.names is not None:
            return list(zip(map(str, self.names), self.arrays, strict=True))
        array = self.arrays[0]
        if array.size == len(array):
            return [("prediction", array.reshape(-1))]
        return [(f"prediction_{index}", part) for index, part in enumerate(array.reshape(len(array), -1).T)]


def _is_several_outputs(values: Any) -> bool:
    """Such as (ids, scores), or the heads or batches of a Keras model, which NumPy would read as rows."""
    if not isinstance(values, list | tuple) or not values:
        return False
    shape: Any = getattr(values[0], "shape", ())
    # A list may hold each row as an array of its own.
    return bool(len(shape) >= (2 if isinstance(values, list) else 1) and shape[0] > 1)


def _plain(values: Any, function: str) -> Any:
    if _is_several_outputs(values):
        raise WorkerError(
            f"{function} returned a {type(values).__name__} of arrays. Join them into one array or "
            "DataFrame, with one row for each input row."
        )
    try:
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except ValueError:
        raise WorkerError(f"{function} returned rows of unequal lengths. {_WANTED}") from None
    if array.ndim == 0:
        raise WorkerError(f"{function} returned a {type(values).__name__}. {_WANTED}")
    if 0 in array.shape[1:]:
        raise WorkerError(f"{function} returned rows with no values. {_WANTED}")
    if array.dtype.kind == "V":  # bfloat16
        return array.astype("float32")
    if array.dtype.kind == "O":
        return _from_objects(array, function)
    return array if array.dtype.kind in "biuf" else array.astype(str)


def _from_objects(array: Any, function: str) -> Any:
    """Numbers stay numbers, with NaN for a gap. Anything else is text, and a gap is empty."""
    import pandas as pd

    gaps = pd.isna(array)
    kinds = {type(value) for value in array[~gaps]}
    if any(issubclass(kind, list | tuple | dict | np.ndarray) for kind in kinds):
        raise WorkerError(f"{function} returned several values in one cell. Give each value its own column.")
    if kinds and all(issubclass(kind, int | float | np.number) for kind in kinds):
        numbers = np.array(np.where(gaps, np.nan, array).tolist())
        if numbers.dtype.kind != "O":
            return numbers
    return np.where(gaps, "", array).astype(str)


def mean(parts: list[Predictions]) -> Predictions:
    """Numbers are averaged, labels take the majority, and what all folds agree on stays as it is."""
    for fold, part in enumerate(parts):
        if part.form != parts[0].form:
            raise WorkerError(
                f"The folds' predictions cannot be averaged: fold 0 gave {parts[0].form}, and fold {fold} "
                f"gave {part.form}. Make predict return the same rows and columns for every fold."
            )
    for name, arrays in _by_column(parts):
        if is_id(name) and not _agree(arrays) and _are_reordered(arrays):
            raise WorkerError(
                f"The folds' predictions cannot be averaged: their column {name} shows the rows in "
                "different orders. Make predict keep the input's order, without shuffling."
            )
    return Predictions(parts[0].names, [_combined(arrays) for _, arrays in _by_column(parts)])


def doubt(parts: list[Predictions]) -> tuple[str, str] | None:
    """A warning's kind and text, if `mean` averages what may be class numbers: 0 and 2 would give 1."""
    for name, arrays in _by_column(parts):
        if not _agree(arrays) and all(map(_is_whole_column, arrays)):
            kind = "averaged_floats" if arrays[0].dtype.kind == "f" else "averaged_integers"
            return kind, (
                f"the folds disagree on whole numbers in {name}, which were averaged; if these are classes, "
                "return probabilities, or labels as text for a vote"
            )
    return None


def _is_whole_column(array: Any) -> bool:
    return array.dtype.kind in "iuf" and array.size == len(array) and bool((array == np.round(array)).all())


def _by_column(parts: list[Predictions]) -> list[tuple[str, list[Any]]]:
    names = parts[0].names or ["prediction"]
    return [(str(name), [part.arrays[index] for part in parts]) for index, name in enumerate(names)]


def _agree(arrays: list[Any]) -> bool:
    return all(np.array_equal(arrays[0], other) for other in arrays[1:])


def _are_reordered(arrays: list[Any]) -> bool:
    distinct = [np.unique(array) for array in arrays]
    return len(distinct[0]) == len(arrays[0]) and _agree(distinct)


def _combined(arrays: list[Any]) -> Any:
    if _agree(arrays):
        return arrays[0]
    if any(array.dtype.kind in "iuf" for array in arrays):
        total = np.zeros(arrays[0].shape)
        with np.errstate(invalid="ignore", over="ignore"):
            for array in arrays:
                total += array
        return total / len(arrays)
    votes = np.stack([array.reshape(-1) for array in arrays], axis=1)
    winners = votes[:, 0].copy()
    for row in np.flatnonzero((votes != votes[:, :1]).any(axis=1)):
        # The earliest fold breaks a tie.
        winners[row] = Counter(votes[row].tolist()).most_common(1)[0][0]
    return winners.reshape(arrays[0].shape)
