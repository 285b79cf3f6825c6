"""Writes a DataFrame or an array that was given as `data` to a file, in the form that its worker reads."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from isorun.core import data_file
from isorun.core.text import one_line
from isorun.core.worker_ref import WorkerRef
from isorun.errors import StoreError, UsageError

_IMAGES = "images-from-memory"


def is_in_memory(data: object) -> bool:
    return not isinstance(data, str | bytes | os.PathLike) and hasattr(data, "shape")


def write(data: Any, scratch: Path, worker: str | None, training: bool) -> str:
    """Return the file's path. A pickled function gets the object back; any other worker gets this path."""
    import numpy as np
    import pandas as pd

    reference = WorkerRef.parse(worker)
    built_in = reference.target.removeprefix("isorun_workers.")
    if reference.is_file and not training:
        # A published built-in worker is a file of the same name.
        built_in = Path(reference.target).stem
    data = data.to_pandas() if hasattr(data, "to_pandas") else data
    data = data.to_frame() if isinstance(data, pd.Series) else data
    try:
        if isinstance(data, pd.DataFrame):
            if built_in == "image":
                raise UsageError("The image worker takes a folder of images, and not a DataFrame.")
            return _write_table(data, scratch / data_file.TABLE, exact=reference.is_pickle)
        array = np.asarray(data)
        if not array.ndim:
            raise UsageError(
                f"data cannot be a {type(data).__name__}. Give a DataFrame, a dense array or a path."
            )
        if built_in == "image":
            return _write_images(array, scratch / _IMAGES, training)
        if built_in == "tabular" and array.ndim == 2:
            table = pd.DataFrame(array, columns=range(1, array.shape[1] + 1))
            return _write_table(table, scratch / data_file.TABLE, exact=False)
        if array.dtype.hasobject:
            raise UsageError(
                "data is an array of Python objects. Give one of numbers or text, or a DataFrame."
            )
        np.save(scratch / data_file.ARRAY, np.ascontiguousarray(array))
        return str(scratch / data_file.ARRAY)
    except OSError as error:
        raise StoreError(
            f"Cannot write the data to {scratch}: {error.strerror or error}. Point TMPDIR at a larger disk."
        ) from None


def _write_table(table: Any, path: Path, exact: bool) -> str:
    """Unless `exact`, it is written as for a CSV file: with no index, and mixed columns as text."""
    import pyarrow

    table = table.copy(deep=False) if exact else table.set_axis(list(map(str, table.columns)), axis=1)
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise UsageError(f"data has two columns named {one_line(str(twice), 60)}. Rename one.")
    for name in table.columns[table.dtypes == object]:  # noqa: E721
        try:
            pyarrow.array(table[name], from_pandas=True)
        except (pyarrow.ArrowException, OverflowError):
            if exact:
                raise UsageError(
                    f"The column {one_line(str(name), 60)} of data mixes kinds of values, and cannot be "
                    "stored as it is. Convert it, as with .astype(str)."
                ) from None
            table[name] = table[name].map(str, na_action="ignore")
    try:
        table.to_parquet(path, index=None if exact else False)
    except (pyarrow.ArrowException, ValueError, TypeError) as error:
        raise UsageError(f"data cannot be stored as a table: {one_line(str(error)).rstrip('.')}.") from None
    return str(path)


def _write_images(array: Any, folder: Path, training: bool) -> str:
    import numpy as np
    from PIL import Image

    if training:
        raise UsageError(
            "The image worker trains on a folder with a subfolder for each class. "
            "To train on an array, pass a function of your own as the worker."
        )
    array = array[..., 0] if array.ndim == 4 and array.shape[-1] == 1 else array
    if (
        array.dtype.kind not in "iuf"
        or not array.size
        or array.ndim < 3
        or array.shape[3:] not in ((), (3,), (4,))
    ):
        raise UsageError(
            f"An array of images has the shape (count, height, width) or (count, height, width, 3), "
            f"and this one has {array.shape}."
        )
    if not 0 <= array.min() <= array.max() <= 255:
        raise UsageError("The pixels of an array of images must run from 0 to 255, or as floats from 0 to 1.")
    scale = 255 if array.dtype.kind == "f" and array.max() <= 1 else 1
    folder.mkdir()
    for row, pixels in enumerate(array):
        Image.fromarray(np.rint(pixels * float(scale)).astype(np.uint8)).save(folder / f"{row:09}.png")
    return str(folder)


def aligned(predictions: Any, data: Any, path: str) -> Any:
    """Give predictions the index of the DataFrame that they are for, and drop the names of scratch files."""
    if os.path.basename(path) == _IMAGES:
        return predictions.drop(columns="file", errors="ignore")
    if hasattr(data, "iloc") and len(predictions) == len(data):
        return _in_order_of_ids(predictions, data).set_axis(data.index)
    return predictions


def _in_order_of_ids(predictions: Any, data: Any) -> Any:
    """Undo a worker's sorting, where an id column that it returned shows it."""
    from isorun.predictions.checks import is_id

    for name in getattr(data, "columns", ()):
        if name in predictions.columns and is_id(str(name)):
            positions = {str(key): position for position, key in enumerate(predictions[name])}
            wanted = list(map(str, data[name]))
            if len(positions) == len(wanted) and positions.keys() == set(wanted):
                return predictions.iloc[[positions[key] for key in wanted]]
    return predictions
