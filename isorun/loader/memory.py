"""Writes a DataFrame or an array to a file that a worker can read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from isorun.loader.predictions import (
    PredictionError,
)
from isorun.loader.table import id_keys

IMAGES_FOLDER = "images-from-memory"


def write_input(data: Any, folder: Path, about: Mapping[str, Any], usual: str = ".csv") -> Path:
    """Write a DataFrame or an array for a worker: a table in the format that it trained on, else `usual`."""
    import pandas as pd

    built_in = (about.get("worker") or {}).get("built_in")
    data = data.to_pandas() if hasattr(data, "to_pandas") else data
    data = data.to_frame() if isinstance(data, pd.Series) else data
    if not isinstance(data, pd.DataFrame):
        if not (array := np.asarray(data)).ndim:
            raise PredictionError(
                f"data cannot be a {type(data).__name__}. Give a DataFrame, a dense array or a path."
            )
        if built_in == "image":
            return _write_images(array, folder / IMAGES_FOLDER)
        if built_in != "tabular" or array.ndim != 2:
            if array.dtype.hasobject:
                raise PredictionError(
                    "data is an array of Python objects. Give one of numbers or text, or a DataFrame."
                )
            np.save(folder / "data-from-memory.npy", np.ascontiguousarray(array))
            return folder / "data-from-memory.npy"
        data = pd.DataFrame(array, columns=range(1, array.shape[1] + 1))
    if built_in == "image":
        raise PredictionError("The image worker takes a folder of images, and not a DataFrame.")
    names = list(map(str, data.columns))
    headless = built_in and str((about.get("params") or {}).get("header")).lower() in ("false", "no", "0")
    if headless and ("0" in names or not all(map(str.isdecimal, names))):
        names = [str(number) for number in range(1, len(names) + 1)]
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise PredictionError(f"data has two columns named {name[:60]!r}. Rename one.")
    suffix = ".parquet" if built_in else about.get("table_format") or usual
    table, path = data.set_axis(names, axis=1), folder / f"data-from-memory{suffix}"
    if suffix != ".parquet":
        table.to_csv(
            path, index=False, header=not about.get("headless"), sep="\t" if suffix == ".tsv" else ","
        )
        return path
    import pyarrow

    for name in table.columns[table.dtypes == object]:  # noqa: E721
        try:
            pyarrow.array(table[name], from_pandas=True)
        except (pyarrow.ArrowException, OverflowError):
            table[name] = table[name].map(str, na_action="ignore")
    try:
        table.to_parquet(path, index=False)
    except (pyarrow.ArrowException, ValueError, TypeError) as error:
        raise PredictionError(f"data cannot be stored as a table: {str(error)[:300]}") from None
    return path


def _write_images(array: Any, folder: Path) -> Path:
    from PIL import Image

    array = array[..., 0] if array.ndim == 4 and array.shape[-1] == 1 else array
    is_pictures = array.size and array.ndim >= 3 and array.shape[3:] in ((), (3,), (4,))
    if array.dtype.kind not in "iuf" or not is_pictures:
        raise PredictionError(
            f"An array of images has the shape (count, height, width) or (count, height, width, 3), "
            f"and this one has {array.shape}."
        )
    if not 0 <= array.min() <= array.max() <= 255:
        raise PredictionError(
            "The pixels of an array of images must run from 0 to 255, or as floats from 0 to 1."
        )
    scale = 255 if array.dtype.kind == "f" and array.max() <= 1 else 1
    folder.mkdir()
    for row, pixels in enumerate(array):
        Image.fromarray(np.rint(pixels * float(scale)).astype(np.uint8)).save(folder / f"{row:09}.png")
    return folder


def _is_copy(column: Any, given: Any) -> bool:
    """An id keeps the type that it had in the DataFrame, whatever the worker read it as."""
    return bool(given.is_unique) and id_keys(column.tolist()) in (
        id_keys(given.tolist()),
        id_keys(given.astype(str).tolist()),
    )


def labelled(frame: Any, rows: Any, data: Any, path: str | Path) -> Any:
    """Give predictions the index of the DataFrame that they are for, and drop the names of scratch files."""
    if Path(path).name == IMAGES_FOLDER:
        return frame.drop(columns="file", errors="ignore")
    if hasattr(data, "iloc") and (rows is not None or len(frame) == len(data)):
        frame = frame.set_axis(data.index if rows is None else data.index[rows])
        for name in getattr(data, "columns", ()) if rows is not None else ():
            given = data[name].iloc[rows]
            if list(frame.columns).count(name) == 1 and _is_copy(frame[name], given):
                frame[name] = given.array
    return frame
