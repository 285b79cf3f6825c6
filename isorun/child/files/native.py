"""Tells the audit hooks of the files that libraries open in native code, which Python does not see."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import islice
from typing import Any

from isorun.child.files import duckdb, sqlite, telling
from isorun.child.files.telling import MAX_PATH, tell
from isorun.system.import_hooks import when_imported
from isorun.system.stored_code import hide_frame

# By module, the functions that take a path. They read it, unless a mode follows the path or the name.
_TAKE_PATHS = {
    "pyarrow": "memory_map input_stream output_stream:w lib.encode_file_path:a?",
    "pyarrow.csv": "read_csv open_csv write_csv:w",
    "pyarrow.dataset": "dataset",
    "pyarrow.feather": "read_table read_feather write_feather:w",
    "pyarrow.ipc": "RecordBatchFileReader.__init__ RecordBatchStreamReader.__init__ "
    "RecordBatchFileWriter.__init__:w RecordBatchStreamWriter.__init__:w",
    "pyarrow.json": "read_json open_json",
    "pyarrow.orc": "read_table ORCFile.__init__ ORCWriter.__init__:w",
    "pyarrow.parquet": "ParquetDataset.__init__ ParquetFile.__init__ ParquetWriter.__init__:w",
    "h5py": "File.__init__",
    "tables": "File.__init__",
    "tensorflow": "io.read_file io.write_file:w io.gfile.GFile.__init__ io.TFRecordWriter.__init__:w "
    "data.Dataset.from_tensor_slices data.Dataset.list_files data.Dataset.load data.TFRecordDataset.__init__ "
    "data.TextLineDataset.__init__ data.FixedLengthRecordDataset.__init__ "
    "data.experimental.CsvDataset.__init__ lookup.TextFileInitializer.__init__ saved_model.load",
    "lightgbm": "Dataset.__init__ Dataset.save_binary:w Booster.__init__ Booster.predict "
    "Booster.save_model:w",
    "xgboost": "DMatrix.__init__ DMatrix.save_binary:w Booster.load_model Booster.save_model:w",
    "polars": "read_csv read_parquet read_ipc read_json read_ndjson scan_csv scan_parquet scan_ipc "
    "scan_ndjson DataFrame.write_csv:w DataFrame.write_parquet:w DataFrame.write_ipc:w "
    "DataFrame.write_json:w DataFrame.write_ndjson:w "
    "LazyFrame.sink_csv:w LazyFrame.sink_parquet:w LazyFrame.sink_ipc:w",
    "duckdb": "read_csv read_parquet read_json from_csv_auto from_parquet DuckDBPyConnection.read_csv "
    "DuckDBPyConnection.read_parquet DuckDBPyConnection.read_json DuckDBPyConnection.from_csv_auto "
    "DuckDBPyConnection.from_parquet DuckDBPyRelation.to_csv:w DuckDBPyRelation.write_csv:w "
    "DuckDBPyRelation.to_parquet:w DuckDBPyRelation.write_parquet:w",
    "cv2": "imread imwrite:w",
    "safetensors.numpy": "load_file save_file:w",
    "safetensors.torch": "load_file save_file:w",
    "soundfile": "SoundFile.__init__",
    "torch": "save:w",
    "torchvision.io.image": "read_file write_file:w",
}
_KEYWORDS = {
    *("source", "path", "name", "data", "file", "fname", "filename", "filenames", "file_pattern", "tensors"),
    *("input_file", "model_file", "export_dir", "database", "where", "dest", "sink", "output_file"),
}
_MODE = re.compile(r"[rwax][bt+-]{0,2}")

_is_installed = False


def install() -> None:
    """A template does this before its imports, so that its children need not."""
    global _is_installed
    if not _is_installed:
        _is_installed = True
        when_imported({module: partial(_wrap_all, names) for module, names in _TAKE_PATHS.items()})
        when_imported({"sqlite3": sqlite.watch, "duckdb": duckdb.watch})


def _wrap_all(names: str, module: Any) -> None:
    for entry in names.split():
        path, _, mode = entry.partition(":")
        *parents, name = path.split(".")
        with suppress(AttributeError, TypeError):  # Another version of the library lacks it.
            _wrap(reduce(getattr, parents, module), name, mode or "r")


def _wrap(owner: Any, name: str, mode: str) -> None:
    original = getattr(owner, name)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if telling.is_heard:
            try:  # noqa: SIM105, as `suppress` is slow for a call that may come with each image.
                _tell(arguments, keywords, mode)
            except Exception:
                pass  # The library has its own words for a bad argument.
        try:
            return original(*arguments, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise

    telling.replace(owner, name, wrapper)


def _tell(arguments: tuple[Any, ...], keywords: dict[str, Any], mode: str) -> None:
    """The path comes first, or after `self` or what is written."""
    for place, value in enumerate(arguments[:2]):
        if isinstance(value, str | bytes | os.PathLike):
            given = keywords.get("mode", arguments[place + 1] if len(arguments) > place + 1 else None)
            tell(value, str(given) if _is_mode(given) else mode)
            return
    named = [value for name, value in keywords.items() if name in _KEYWORDS]
    mode = keywords["mode"] if _is_mode(keywords.get("mode")) else mode
    for value in (*named, *arguments[:2]):
        if isinstance(value, str | bytes | os.PathLike):
            tell(value, mode)
            return
        for path in _paths_in(value) if mode == "r" else ():
            tell(path, mode)


def _is_mode(value: Any) -> bool:
    return isinstance(value, str) and bool(_MODE.fullmatch(value))


def _paths_in(value: Any) -> Iterator[str]:
    """The files in a list, an array or a tensor, or in the columns of a table. Other text is left out."""
    if isinstance(value, dict) or (type(value) is tuple and not isinstance(value[0], str)):
        for column in islice(value.values() if isinstance(value, dict) else value, 100):
            yield from _paths_in(column)
        return
    if type(value).__name__ == "SymbolicTensor":
        yield from _put_together(value)
        return
    if not isinstance(value, list | tuple):
        if not re.search(r"str|object|^[<|][US]", str(getattr(value, "dtype", ""))):
            return
        value = value if len(value.shape) else [value.numpy() if hasattr(value, "numpy") else value.item()]
    if len(value) and isinstance(first := _items(value[:1])[0], str | bytes | os.PathLike):
        first = os.fsdecode(first)[:MAX_PATH]
        if os.path.isfile(first) or ("*" in first and any(glob.iglob(first))):
            yield from map(os.fsdecode, _items(value))


def _put_together(tensor: Any) -> Iterator[str]:
    """The files that a TensorFlow graph can mean by `folder + name + ".jpg"`, whatever the name."""
    if tensor.dtype.name == "string":
        pattern = re.sub(r"\*+", "*", _pattern(tensor))
        if os.path.isdir(folder := pattern.partition("*")[0].rpartition("/")[0]) or "*" not in pattern:
            # A name may well be cats/1.jpg.
            yield pattern if folder == "." else pattern.replace(f"{folder}/*", f"{folder}/**/*", 1)


def _pattern(tensor: Any) -> str:
    if (step := tensor.op).type == "Const" and len(texts := step.get_attr("value").string_val) == 1:
        return os.fsdecode(texts[0])
    if step.type == "StringJoin":
        return os.fsdecode(step.get_attr("separator")).join(map(_pattern, step.inputs))
    return "".join(map(_pattern, step.inputs)) if step.type in ("Add", "AddV2") else "*"


def _items(value: Any) -> list[Any]:
    return list(value.numpy() if hasattr(value, "numpy") else value)
