"""`job.cache`: arrays that one child computes and every child maps from the disk."""

from __future__ import annotations

import fcntl
import filecmp
import hashlib
import json
import os
import re
import reprlib
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from isorun.errors import WorkerError
from isorun.job.cache_inputs import CacheInputs
from isorun.system import atomic

_FORMAT = 1
_INDEX = "index.json"
_MAX_DEPTH = 8
_MAX_ARRAYS = 500
_POLL = 0.05
# A value, the digests of the inputs that were read to compute it, and where that left the random streams.
_Entry = tuple[Any, dict[str, str], str]
_computing: set[tuple[int, Path]] = set()


def cached(
    folder: Path,
    name: str,
    function: Callable[[], Any],
    waiting: Callable[[], None] = lambda: None,
    inputs: CacheInputs | None = None,
) -> Any:
    """What `function` returns, from `folder`. `waiting` is called often while another job computes it.

    Jobs that differ in those of the `inputs` that the function can see get entries of their own.
    """
    if not isinstance(name, str) or not name or not callable(function):
        raise WorkerError('job.cache takes a name and a function, as in job.cache("x", lambda: load(path)).')
    key, used = name, inputs.held_by(function) if inputs else {}
    computed = []

    def compute() -> _Entry:
        computed.append(True)
        return inputs.call(function) if inputs else (function(), {}, "")

    while True:
        key += json.dumps(used, sort_keys=True) if used else ""
        digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:16]
        entry = folder / f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40]}-{digest}"
        value, theirs, left = _get(entry, name, compute, waiting)
        if computed or not inputs:
            return value
        if (used := inputs.digests(theirs)) == theirs:
            inputs.draws.go_on(left)
            return value


def _get(entry: Path, name: str, compute: Callable[[], _Entry], waiting: Callable[[], None]) -> _Entry:
    with suppress(FileNotFoundError, EOFError, ValueError):
        return _load(entry)
    entry.parent.mkdir(parents=True, exist_ok=True)
    with _sole_writer(entry, name, waiting):
        with suppress(FileNotFoundError, EOFError, ValueError):
            return _load(entry)
        _store(entry, name, *compute())
        # The job that computed it maps it too, so that every job sees the same and holds no copy.
        return _load(entry)


@contextmanager
def _sole_writer(entry: Path, name: str, waiting: Callable[[], None]) -> Iterator[None]:
    """The lock dies with its holder, so a job that waits takes over from one that is killed."""
    claim = (threading.get_ident(), entry)
    if claim in _computing:
        raise WorkerError(f"The function of job.cache({name!r}) asks for that same name. Use another.")
    with open(entry.with_suffix(".lock"), "a") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                waiting()
                time.sleep(_POLL)
        _computing.add(claim)
        try:
            yield
        finally:
            _computing.discard(claim)
            # Closing is not enough: a pool that the function forked holds the descriptor too.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _store(entry: Path, name: str, value: Any, inputs: dict[str, str], left: str) -> None:
    arrays: list[np.ndarray[Any, Any]] = []
    try:
        layout = _flatten(value, arrays, 0)
    except ValueError as error:
        raise WorkerError(
            f"job.cache({name!r}) cannot store {error}. "
            "Return an array of numbers or strings, or a tuple, list or dict of them."
        ) from None
    draft = entry.with_suffix(".new")
    for path in (draft, entry):
        shutil.rmtree(path, ignore_errors=True)
    try:
        draft.mkdir()
        for number, array in enumerate(arrays):
            _save(path := draft / f"{number}.npy", array)
            _join_twin(path, entry)
        index = {"format": _FORMAT, "layout": layout, "inputs": inputs, "left": left}
        (draft / _INDEX).write_text(json.dumps(index))
        atomic.sync_tree(draft)
        os.rename(draft, entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _join_twin(path: Path, entry: Path) -> None:
    """Jobs that differ may still compute the same array, which is then on disk and in memory once."""
    twins = entry.parent.glob(f"{entry.name.rpartition('-')[0]}-{'[0-9a-f]' * 16}/{path.name}")
    with suppress(OSError):
        for twin in {each.stat().st_ino: each for each in twins}.values():
            if filecmp.cmp(path, twin, shallow=False):
                os.link(twin, link := path.with_suffix(".link"))
                os.replace(link, path)
                return


def _save(path: Path, array: np.ndarray[Any, Any]) -> None:
    class Stream:
        """NumPy's own way of writing to a file hides that the disk is full."""

        def write(self, data: bytes) -> None:
            file.write(data)

    with open(path, "wb") as file:
        np.save(Stream(), array, allow_pickle=False)


def _flatten(value: Any, arrays: list[np.ndarray[Any, Any]], depth: int) -> Any:
    """The layout of `value` as JSON, with its arrays appended to `arrays`."""
    if depth > _MAX_DEPTH or len(arrays) >= _MAX_ARRAYS:
        raise ValueError(f"more than {_MAX_ARRAYS} arrays, or more than {_MAX_DEPTH} levels of nesting")
    if isinstance(value, dict):
        if not all(isinstance(key, str | int) for key in value):
            raise ValueError("a dict whose keys are not text or whole numbers")
        return {"dict": [[key, _flatten(item, arrays, depth + 1)] for key, item in value.items()]}
    if isinstance(value, tuple | list):
        kind = "tuple" if isinstance(value, tuple) else "list"
        return {kind: [_flatten(item, arrays, depth + 1) for item in value]}
    if isinstance(value, str | int | float) or (value is None and depth):
        return {"plain": value}
    if hasattr(value, "columns"):
        raise ValueError("a DataFrame, which would lose its column names; use its to_numpy()")
    if isinstance(value, np.ma.MaskedArray) or not hasattr(value, "__array__"):
        raise ValueError(reprlib.repr(value) if value is None else f"a {type(value).__name__}")
    array = np.asarray(value)
    if array.dtype == object and all(isinstance(item, str) for item in array.flat):
        array = array.astype(str)
    if array.dtype.hasobject or (array.dtype.kind == "V" and not array.dtype.names):
        raise ValueError(f"an array of dtype {array.dtype}")
    arrays.append(array)
    return {"array": len(arrays) - 1}


def _load(entry: Path) -> _Entry:
    index = json.loads((entry / _INDEX).read_bytes())
    if index["format"] != _FORMAT:
        raise ValueError("another format")
    return _unflatten(index["layout"], entry), index.get("inputs", {}), index.get("left", "")


def _unflatten(layout: dict[str, Any], entry: Path) -> Any:
    [(kind, content)] = layout.items()
    match kind:
        case "dict":
            return {key: _unflatten(item, entry) for key, item in content}
        case "tuple" | "list":
            items = [_unflatten(item, entry) for item in content]
            return tuple(items) if kind == "tuple" else items
        case "array":
            return _map(entry / f"{content}.npy")
    return content


def _map(path: Path) -> Any:
    """Copy-on-write: a job may change its array, and no other job sees that."""
    try:
        return np.load(path, mmap_mode="c")
    except OSError:
        # The kernel refuses a writable map that is larger than its memory.
        return np.load(path, mmap_mode="r")
