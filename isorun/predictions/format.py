"""The one format of predictions, for `predict` and for out-of-fold rows: plain arrays in an .npz file.

The file holds `names` and an array `column_0`, `column_1`, ... for each name. It is never a pickle.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from isorun.errors import WorkerError

FORMAT = 1
FILE = "predictions.npz"
_WANTED = "Give an array or a DataFrame, with one row for each input row."

# Each column's name and its one-dimensional array.
Columns = list[tuple[str, Any]]


class Predictions(NamedTuple):
    """What a worker predicted, as named arrays that all have one entry for each row.

    `kind` is the type that the worker used: "array", "frame", or, for a model with several outputs,
    "dict", "list" or "tuple".
    """

    kind: str
    names: list[str | int]
    arrays: list[Any]

    @classmethod
    def of(cls, value: Any, function: str, rows: int | None = None) -> Predictions:
        """Convert what `function` returned, or what it was given if `rows`, the expected count, is known."""
        source = f"{function} {'returned' if rows is None else 'got'}"
        if hasattr(value, "columns"):
            return _from_frame(value, source)
        if not _is_several_outputs(value, rows):
            return cls("array", ["prediction"], [plain_array(value, source)])
        if isinstance(value, dict):
            kind, names, outputs = "dict", list(map(_name, value)), list(value.values())
        else:
            kind, outputs = "list" if isinstance(value, list) else "tuple", value
            names = [f"output_{index}" for index in range(len(value))]
        arrays = [plain_array(output, source) for output in outputs]
        if len(lengths := {len(array) for array in arrays}) > 1:
            raise WorkerError(
                f"{source} a {kind} of arrays with {min(lengths):,} to {max(lengths):,} rows. Each output "
                "of a model needs one row for each input row. If these are batches, concatenate them."
            )
        return cls(kind, names, arrays)

    @classmethod
    def load(cls, path: str | Path) -> Predictions:
        with np.load(path) as stored:
            return cls.from_npz(stored)

    @classmethod
    def from_npz(cls, stored: Any) -> Predictions:
        """A file without `layout` holds a table."""
        names = stored["names"].tolist()
        kind, keys = json.loads(str(stored["layout"])) if "layout" in stored.files else ("frame", names)
        return cls(kind, keys, [stored[f"column_{index}"] for index in range(len(names))])

    def save(self, path: Path, **extra: Any) -> None:
        """`extra` are further arrays for the same file."""
        arrays = {f"column_{index}": array for index, array in enumerate(self.arrays)}
        names, layout = np.array(list(map(str, self.names))), json.dumps([self.kind, self.names])
        np.savez(path, format=FORMAT, names=names, layout=layout, **arrays, **extra)

    @property
    def rows(self) -> int:
        return len(self.arrays[0])

    @property
    def form(self) -> str:
        """The names, types and shapes in words. Predictions of equal form can be averaged."""
        types = ["text" if array.dtype.kind == "U" else "numbers" for array in self.arrays]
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
            import pandas as pd

            return pd.DataFrame(dict(enumerate(self.arrays))).set_axis(self.names, axis=1)
        if self.kind == "dict":
            return dict(zip(self.names, self.arrays, strict=True))
        return {"array": self.arrays[0], "list": list(self.arrays), "tuple": tuple(self.arrays)}[self.kind]

    def columns(self) -> Columns:
        """A flat table. An array with several values in each row becomes `NAME_0`, `NAME_1`, ..."""
        table: Columns = []
        for name, array in zip(self.names, self.arrays, strict=True):
            if array.size == len(array):
                table.append((str(name), array.reshape(-1)))
            else:
                table += [(f"{name}_{n}", part) for n, part in enumerate(array.reshape(len(array), -1).T)]
        return table


def _name(name: Any) -> str | int:
    return name if type(name) is int else str(name)


def _from_frame(frame: Any, source: str) -> Predictions:
    if hasattr(frame, "iloc"):
        frame = frame.reset_index() if frame.index.name not in (None, *frame.columns) else frame
        columns = [frame.iloc[:, index] for index in range(frame.shape[1])]
    else:
        columns = [frame[name] for name in frame.columns]
    if not columns:
        raise WorkerError(f"{source} a table with no columns. {_WANTED}")
    return Predictions("frame", list(map(_name, frame.columns)), [plain_array(c, source) for c in columns])


def _is_several_outputs(value: Any, rows: int | None) -> bool:
    """Whether `value` has an array for each output of a model, as opposed to one for each row."""
    if not isinstance(value, dict | list | tuple) or not value:
        return False
    if isinstance(value, dict):
        return rows is not None or all(len(getattr(item, "shape", ())) for item in value.values())
    shape: Any = getattr(value[0], "shape", ())
    if not len(shape):
        return False
    if rows is not None and len(value) != rows:
        return bool(shape[0] == rows)
    if len(shape) == 1:
        return False
    # Outputs for a single row look like rows that were predicted one at a time, unless their shapes differ.
    return bool(shape[0] > 1 or any(getattr(item, "shape", shape) != shape for item in value))


def plain_array(values: Any, source: str) -> Any:
    """A NumPy array of numbers, booleans or text. `source` starts the error message: "predict returned"."""
    first_shape: Any = getattr(values[0], "shape", ()) if isinstance(values, tuple) and values else ()
    if len(first_shape) and first_shape[0] > 1:
        raise WorkerError(
            f"{source} a tuple of arrays. Name them in a dict or a DataFrame, with a row for each input row."
        )
    try:
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except ValueError:
        raise WorkerError(f"{source} rows of unequal lengths. {_WANTED}") from None
    if array.ndim == 0:
        raise WorkerError(f"{source} a {type(values).__name__}. {_WANTED}")
    if 0 in array.shape[1:]:
        raise WorkerError(f"{source} rows with no values. {_WANTED}")
    if array.dtype.kind == "V":  # bfloat16
        return array.astype("float32")
    if array.dtype.kind == "O":
        return _from_objects(array, source)
    return array if array.dtype.kind in "biuf" else array.astype(str)


def _from_objects(array: Any, source: str) -> Any:
    """Numbers stay numbers, with NaN where one is missing. Anything else becomes text, with "" there."""
    import pandas as pd

    missing = pd.isna(array)
    types = {type(value) for value in array[~missing]}
    if any(issubclass(type_, list | tuple | dict | np.ndarray) for type_ in types):
        raise WorkerError(f"{source} several values in one cell. Give each value its own column.")
    if types and all(issubclass(type_, int | float | np.number) for type_ in types):
        numbers = np.array(np.where(missing, np.nan, array).tolist())
        if numbers.dtype.kind != "O":
            return numbers
    return np.where(missing, "", array).astype(str)
