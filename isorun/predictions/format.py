"""The one format of predictions, for `predict` and for out-of-fold rows: plain arrays in an .npz file.

The file holds `names` and an array `column_0`, `column_1`, ... for each name. Text with a long cell is
`text_0`, ... instead, as JSON. `id_columns` names the ids. It is never a pickle.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from isorun.loader.predictions import Predictions

FORMAT = 1
FILE = "predictions.npz"


def load(path: str | Path) -> Predictions:
    with np.load(path) as stored:
        return from_npz(stored)


def from_npz(stored: Any) -> Predictions:
    """A file without `layout` holds a table."""
    names = stored["names"].tolist()
    kind, keys = json.loads(str(stored["layout"])) if "layout" in stored.files else ("frame", names)
    arrays = [
        np.array(json.loads(stored[f"text_{n}"].tobytes()), dtype=object)
        if f"text_{n}" in stored.files
        else stored[f"column_{n}"]
        for n in range(len(names))
    ]
    return Predictions(
        kind, keys, arrays, stored["id_columns"].tolist() if "id_columns" in stored.files else None
    )


def save(made: Predictions, path: Path, **extra: Any) -> None:
    """`extra` are further arrays for the same file."""
    for index, array in enumerate(made.arrays):
        if array.dtype.hasobject:
            extra[f"text_{index}"] = np.frombuffer(json.dumps(array.tolist()).encode(), dtype="uint8")
        else:
            extra[f"column_{index}"] = array
    if made.ids is not None:
        extra["id_columns"] = np.array(made.ids, dtype=str)
    names, layout = np.array(list(map(str, made.names))), json.dumps([made.kind, made.names])
    np.savez(path, format=FORMAT, names=names, layout=layout, **extra)
