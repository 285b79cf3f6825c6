"""Writes a DataFrame or an array that was given as `data` to a file, in the form that its worker reads."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from isorun.core import data_file
from isorun.core.text import one_line
from isorun.core.worker_ref import WorkerRef
from isorun.errors import StoreError, UsageError, WorkerError


def is_in_memory(data: object) -> bool:
    return not isinstance(data, str | bytes | os.PathLike) and hasattr(data, "shape")


def for_training(data: Any, scratch: Path, worker: str | None) -> str:
    reference = WorkerRef.parse(worker)
    if (name := reference.target.removeprefix("isorun_workers.")) == "image":
        raise UsageError(
            "The image worker trains on a folder with a subfolder for each class. "
            "To train on an array, pass a function of your own as the worker."
        )
    return write(data, scratch, {"worker": {"built_in": name == "tabular" and name}}, reference.is_pickle)


def write(data: Any, scratch: Path, about: Mapping[str, Any], exact: bool = False) -> str:
    """Return the file's path. `about` is a manifest. With `exact`, a function gets the object back."""
    import pandas as pd

    from isorun.loader.memory import write_input

    data = data.to_pandas() if hasattr(data, "to_pandas") else data
    data = data.to_frame() if isinstance(data, pd.Series) else data
    try:
        if exact and isinstance(data, pd.DataFrame):
            return _write_exactly(data, scratch / data_file.TABLE)
        return str(write_input(data, scratch, {} if exact else about, ".parquet"))
    except WorkerError as error:
        raise UsageError(str(error)) from None
    except OSError as error:
        raise StoreError(
            f"Cannot write the data to {scratch}: {error.strerror or error}. Point TMPDIR at a larger disk."
        ) from None


def _write_exactly(table: Any, path: Path) -> str:
    import pyarrow

    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise UsageError(f"data has two columns named {one_line(str(twice), 60)}. Rename one.")
    for name in table.columns[table.dtypes == object]:  # noqa: E721
        try:
            pyarrow.array(table[name], from_pandas=True)
        except (pyarrow.ArrowException, OverflowError):
            raise UsageError(
                f"The column {one_line(str(name), 60)} of data mixes kinds of values, and cannot be "
                "stored as it is. Convert it, as with .astype(str)."
            ) from None
    try:
        table.to_parquet(path)
    except (pyarrow.ArrowException, ValueError, TypeError) as error:
        raise UsageError(f"data cannot be stored as a table: {one_line(str(error)).rstrip('.')}.") from None
    return str(path)
