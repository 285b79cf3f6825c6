"""Parse a training file once for a whole run: the first job stores it, and the others map it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .dataset import Dataset, read_dataset
from .reader import Conventions, Labels, Verdict
from .settings import Settings
from .target import Target
from .written import Written

_CODE = ("table_reader", "tabular_lib")
_ARRAYS = ("y", "ids", "groups", "related", "times")

Bytes = NDArray[np.uint8]


def cached_dataset(
    cache: Callable[[str, Callable[[], Any]], Any], path: Path | None, settings: Settings
) -> Dataset:
    """`cache` is `job.cache`. A change to the file, the settings or this library's code reads it anew."""
    if path is None or not path.is_file():
        return read_dataset(path, settings)
    files = [
        path,
        *sorted(file for folder in _CODE for file in Path(__file__).parents[1].glob(f"{folder}/**/*.py")),
    ]
    state = [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    key = hashlib.sha256(repr((state, settings)).encode()).hexdigest()[:16]
    return _unpack(*cache(f"table {key}", lambda: _pack(read_dataset(path, settings))))


def _pack(dataset: Dataset) -> list[Bytes]:
    """The arrays in Arrow's file format, and the rest as JSON."""
    arrays = {name: getattr(dataset, name) for name in _ARRAYS if getattr(dataset, name) is not None}
    for name, column in dataset.columns.items():
        if isinstance(column, Labels):
            column = pa.DictionaryArray.from_arrays(column.codes, column.names)
        arrays[f"column {name}"] = column
    facts = {f.name: getattr(dataset, f.name) for f in fields(dataset) if f.name not in (*_ARRAYS, "columns")}
    table, counter = pa.table(arrays).combine_chunks(), pa.MockOutputStream()
    _write(table, counter)
    packed = np.empty(counter.size(), np.uint8)
    _write(table, pa.FixedSizeBufferWriter(pa.py_buffer(packed)))
    return [packed, np.frombuffer(json.dumps(facts, default=asdict).encode(), np.uint8)]


def _write(table: pa.Table, sink: Any) -> None:
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)


def _unpack(packed: Bytes, text: Bytes) -> Dataset:
    table, facts = pa.ipc.open_file(pa.py_buffer(packed)).read_all(), json.loads(text.tobytes())
    facts |= {**dict.fromkeys(_ARRAYS), "columns": {}}
    for name, column in zip(table.column_names, table.columns, strict=True):
        array = column.chunk(0)
        if name in _ARRAYS:
            facts[name] = column if name == "ids" else array.to_numpy()
        else:
            is_text = pa.types.is_dictionary(array.type)
            value = Labels(array.indices.to_numpy(), array.dictionary) if is_text else array.to_numpy()
            facts["columns"][name.removeprefix("column ")] = value
    facts["written"] = {name: Written(**each) for name, each in facts["written"].items()}
    facts["target"], facts["conventions"] = Target(**facts["target"]), Conventions.load(facts["conventions"])
    facts["verdicts"] = {name: Verdict(*verdict) for name, verdict in facts["verdicts"].items()}
    return Dataset(**facts)
