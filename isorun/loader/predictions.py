"""What a worker predicted, as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from isorun.loader.error import PredictionError as PredictionError

PROBABILITY = "prob_"
_WANTED = "Give an array or a DataFrame, with one row for each input row."

# Each column's name and its one-dimensional array.
Columns = list[tuple[str, Any]]


class Predictions(NamedTuple):
    """Named arrays that all have one entry for each row."""

    # The type that the worker used: "array", "frame" or, for several outputs, "dict", "list" or "tuple".
    # A "series" has a named index, which is kept as a first column until the rows are in order.
    kind: str
    names: list[Any]
    arrays: list[Any]
    # The columns that come from the input. None if the input was no table.
    ids: list[str] | None = None

    @classmethod
    def of(cls, value: Any, function: str, rows: int | None = None) -> Predictions:
        """Convert what `function` returned, or what it was given if `rows`, the expected count, is known."""
        source = f"{function} {'returned' if rows is None else 'got'}"
        if hasattr(value, "columns"):
            if hasattr(value, "iloc"):
                value = value.reset_index() if value.index.name not in (None, *value.columns) else value
            kind, names = "frame", list(value.columns)
            outputs = [value.iloc[:, n] if hasattr(value, "iloc") else value[k] for n, k in enumerate(names)]
        elif hasattr(value, "iloc") and value.index.name is not None and rows is None:
            kind, names, outputs = "series", [value.index.name, "prediction"], [value.index, value]
        elif isinstance(value, dict):
            kind, names, outputs = "dict", list(value), list(value.values())
        elif _is_several_outputs(value, rows):
            kind, outputs = "list" if isinstance(value, list) else "tuple", value
            names = [f"output_{index}" for index in range(len(value))]
        else:
            kind, names, outputs = "array", ["prediction"], [value]
        arrays = [plain_array(output, source) for output in outputs]
        if not arrays:
            raise PredictionError(f"{source} a table with no columns. {_WANTED}")
        if len(lengths := {len(array) for array in arrays}) > 1:
            raise PredictionError(
                f"{source} a {kind} of arrays with {min(lengths):,} to {max(lengths):,} rows. Each output "
                "of a model needs one row for each input row. If these are batches, concatenate them."
            )
        return cls(kind, [name if type(name) is int else str(name) for name in names], arrays)

    @property
    def rows(self) -> int:
        return len(self.arrays[0])

    @property
    def form(self) -> str:
        """The names, types and shapes in words. Predictions of equal form can be combined."""
        types = ["text" if is_text(array) else "numbers" for array in self.arrays]
        if self.kind == "array":
            return f"an array of {types[0]} with the shape {self.arrays[0].shape}"
        listed = ", ".join(
            f"{name} ({type_}{f' with the shape {array.shape}' if array.ndim > 1 else ''})"
            for name, type_, array in zip(self.names, types, self.arrays, strict=True)
        )
        return f"{self.rows} rows of {listed}"

    def value(self) -> Any:
        """The predictions in the type that the worker used."""
        if self.kind == "frame":
            return to_frame(list(zip(self.names, self.arrays, strict=True)))
        if self.kind == "dict":
            return dict(zip(self.names, self.arrays, strict=True))
        return {"list": list(self.arrays), "tuple": tuple(self.arrays)}.get(self.kind, self.arrays[-1])

    def columns(self) -> Columns:
        """A flat table. An array with several values in each row becomes `NAME_0`, `NAME_1`, ..."""
        table: Columns = []
        for name, array in zip(self.names, self.arrays, strict=True):
            if array.size == len(array):
                table.append((str(name), array.reshape(-1)))
            else:
                table += [(f"{name}_{n}", part) for n, part in enumerate(array.reshape(len(array), -1).T)]
        return table

    def replaced(self, changes: Mapping[int, Any]) -> Predictions:
        """With other values at some positions of `columns`."""
        flat = (changes.get(position, values) for position, (_, values) in enumerate(self.columns()))
        shapes = [array.shape for array in self.arrays]
        stacks = [np.column_stack([next(flat) for _ in range(int(np.prod(s[1:])))]) for s in shapes]
        return self._replace(arrays=[each.reshape(shape) for each, shape in zip(stacks, shapes, strict=True)])

    def take(self, rows: Any) -> Predictions:
        return self._replace(arrays=[array[rows] for array in self.arrays])


def to_frame(columns: Columns) -> Any:
    import pandas as pd

    frame = pd.DataFrame({index: values for index, (_, values) in enumerate(columns)})
    return frame.set_axis([name for name, _ in columns], axis=1)


def _is_several_outputs(value: Any, rows: int | None) -> bool:
    """Whether `value` has an array for each output of a model, as opposed to one for each row."""
    shape: Any = getattr(value[0], "shape", ()) if isinstance(value, list | tuple) and value else ()
    if not len(shape):
        return False
    if rows is not None and len(value) != rows:
        return bool(shape[0] == rows)
    # Outputs for a single row look like rows that were predicted one at a time, unless their shapes differ.
    return len(shape) > 1 and bool(shape[0] > 1 or any(getattr(v, "shape", shape) != shape for v in value))


def plain_array(values: Any, source: str) -> Any:
    """An array of numbers, booleans or text. `source` starts the error message: "predict returned"."""
    first_shape: Any = getattr(values[0], "shape", ()) if isinstance(values, tuple) and values else ()
    if len(first_shape) and first_shape[0] > 1:
        raise PredictionError(
            f"{source} a tuple of arrays. Name them in a dict or a DataFrame, with a row for each input row."
        )
    if isinstance(values, list) and values and all(isinstance(each, str) for each in values):
        return text_array(values)
    try:
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except ValueError:
        raise PredictionError(f"{source} rows of unequal lengths. {_WANTED}") from None
    if array.ndim == 0:
        raise PredictionError(f"{source} a {type(values).__name__}. {_WANTED}")
    if 0 in array.shape[1:]:
        raise PredictionError(f"{source} rows with no values. {_WANTED}")
    if array.dtype.kind == "V":  # bfloat16
        return array.astype("float32")
    if array.dtype.kind != "O":
        return array if array.dtype.kind in "biuf" else array.astype(str)
    import pandas as pd

    # Numbers stay numbers, with NaN where one is missing. Anything else becomes text, with "" there.
    missing = pd.isna(array)
    types = {type(value) for value in array[~missing]}
    if any(issubclass(type_, list | tuple | dict | np.ndarray) for type_ in types):
        raise PredictionError(f"{source} several values in one cell. Give each value its own column.")
    if types and all(issubclass(type_, int | float | np.number | np.bool_) for type_ in types):
        numbers = np.array(np.where(missing, np.nan, array).tolist())
        if numbers.dtype.kind != "O":
            return numbers
    return text_array(list(map(str, np.where(missing, "", array).flat))).reshape(array.shape)


def text_array(texts: Sequence[str]) -> Any:
    """NumPy pads all text to the longest, so an array with a long cell holds Python strings."""
    return np.array(texts, dtype=object if max(map(len, texts), default=0) > 100 else str)


def is_text(array: Any) -> bool:
    return array.dtype.kind in "UO"


def is_whole(array: Any) -> bool:
    return array.dtype.kind in "iu" or (array.dtype.kind == "f" and not (np.abs(np.modf(array)[0]) > 0).any())


def are_probabilities(matrix: Any) -> bool:
    """Whether the last axis holds a probability for each class."""
    if matrix.dtype.kind != "f" or matrix.ndim < 2:
        return False
    return not ((matrix < -1e-6).any() or (abs(matrix.sum(axis=-1) - 1) > 0.02).any())
