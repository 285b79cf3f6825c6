"""Writes each call of a pool to files that its child can load."""

from __future__ import annotations

import functools
import itertools
import mmap
import os
import pickle
import shutil
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from isorun.core import function_file
from isorun.core.settings import Settings
from isorun.isolation.array_files import MIN_BYTES, ArrayFile, ArrayFiles
from isorun.isolation.preload import Preloads
from isorun.pickling import dump, load, send
from isorun.pickling.remote import AnswerPickler, CallerObjects


@dataclass(frozen=True)
class Task:
    """A call as the caller describes it."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    # Its parts under the names that the user knows, the user's function first, for error messages.
    named: list[tuple[str, Any]]
    # Whether an object stays in the caller, where the child reaches it through a proxy.
    stays: Callable[[Any], bool] = lambda thing: False
    # Whether no code of the user's has run in the caller since the last task, so arrays need no check.
    arrays_unchanged: bool = False


@dataclass(frozen=True)
class Payload:
    folder: Path
    sent: send.Sent
    preload: list[str]
    arrays: list[ArrayFile]
    objects: CallerObjects

    @property
    def path(self) -> Path:
        return self.folder / function_file.FILE


class Payloads:
    """Threads may share it."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self._folder = folder
        self._arrays, self._preloads = ArrayFiles(folder), Preloads(settings)
        self._numbers = itertools.count()
        # Searching the import path takes longer than pickling a small call, so the answers are kept.
        self._importable = functools.cache(dump.importable)
        self._lock = threading.RLock()

    def write(self, task: Task) -> Payload:
        """Raises UsageError, with the name of the value at fault, if the task cannot be pickled."""
        folder = self._folder / f"call-{next(self._numbers)}"
        objects, arrays = CallerObjects(task.stays), list[ArrayFile]()

        def keep_inside(buffer: pickle.PickleBuffer) -> bool:
            data = buffer.raw()
            if data.nbytes >= MIN_BYTES:
                arrays.append(self._arrays.acquire(data, memoryview(buffer).obj, task.arrays_unchanged))
            return data.nbytes < MIN_BYTES

        def pickler(file: BinaryIO) -> AnswerPickler:
            made = _Pickler(file, objects, buffer_callback=keep_inside)
            made._importable = self._importable
            return made

        with self._lock:
            self._arrays.next_call()
            try:
                call = (task.function, task.arguments, task.keywords)
                sent = send.write_call(call, task.named, folder, pickler)
                return Payload(folder, sent, self._preloads.for_call(sent), arrays, objects)
            except BaseException:
                self._remove(folder, arrays)
                raise

    def remove(self, payload: Payload) -> None:
        self._remove(payload.folder, payload.arrays)

    def _remove(self, folder: Path, arrays: list[ArrayFile]) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        with self._lock:
            self._arrays.release(arrays)


class _Pickler(AnswerPickler):
    """NumPy hands over the buffer only of a plain, contiguous array. This sees to the other large ones."""

    def reducer_override(self, thing: Any) -> Any:
        numpy = sys.modules.get("numpy")
        if numpy is None or type(thing) not in (numpy.ndarray, numpy.memmap) or thing.dtype.hasobject:
            return super().reducer_override(thing)
        if reduced := _from_its_own_file(thing, numpy):
            self.modules.add("numpy")
            return reduced
        if thing.nbytes < MIN_BYTES:
            return NotImplemented
        array = numpy.asarray(thing)
        return (array if array.flags.forc else numpy.ascontiguousarray(array)).__reduce_ex__(5)


def _from_its_own_file(array: Any, numpy: Any) -> tuple[Any, ...] | None:
    """Map a `numpy.memmap`, or a view of one, again. As under joblib, the child's writes reach its file."""
    whole = array
    while isinstance(whole.base, numpy.ndarray):
        whole = whole.base
    if not (isinstance(whole, numpy.memmap) and isinstance(whole.base, mmap.mmap) and array.size):
        return None
    if whole.mode == "c" or not whole.filename or not os.path.isfile(whole.filename):
        return None
    start = array.ctypes.data - whole.ctypes.data
    place = (str(whole.filename), "r+" if array.flags.writeable else "r", whole.offset, whole.nbytes)
    return load.mapped_array, (*place, (array.shape, array.dtype, start, array.strides), type(array))
