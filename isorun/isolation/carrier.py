"""Keeps a call's large arrays and shared memory out of its pickle, in files that the child maps."""

from __future__ import annotations

import ctypes
import mmap
import os
import pickle
import sys
from typing import Any

from isorun.isolation.array_files import MIN_BYTES, ArrayFile, ArrayFiles
from isorun.pickling.live import arrays, mapped


class Carrier:
    def __init__(self, store: ArrayFiles) -> None:
        self._store = store
        self.files: list[ArrayFile] = []
        # Files that the child may need to open through this process, and what else keeps them open.
        self._descriptors: dict[str, int] = {}
        self._held: list[Any] = []

    def start_again(self) -> None:
        """Let go of everything that was pickled so far."""
        self._store.release(self.files)
        self.files, self._held = [], []
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def keep_inside(self, buffer: pickle.PickleBuffer) -> bool:
        if (data := buffer.raw()).nbytes >= MIN_BYTES:
            self.files.append(self._store.acquire(data, memoryview(buffer).obj))
        return data.nbytes < MIN_BYTES

    def reduce(self, thing: Any) -> tuple[Any, ...] | None:
        """NumPy hands over the buffer only of a plain, contiguous array. This sees to the others."""
        kind, numpy = type(thing), sys.modules.get("numpy")
        if kind.__module__ == "multiprocessing.sharedctypes" and hasattr(kind, "get_obj"):
            return mapped.synchronized, (thing.get_obj(), thing.get_lock())
        if issubclass(kind, ctypes.Array | ctypes._SimpleCData | ctypes.Structure) and hasattr(
            thing, "_wrapper"
        ):
            (arena, start, _), _ = thing._wrapper._state
            self._held.append(thing)
            parts = (thing._type_, len(thing)) if isinstance(thing, ctypes.Array) else (kind, None)
            return mapped.shared_value, (_through_this_process(arena.fd), start, *parts)
        if numpy is None or kind not in (numpy.ndarray, numpy.memmap) or thing.dtype.hasobject:
            return None
        if reduced := self._from_its_own_file(thing, numpy):
            return reduced
        if thing.nbytes < MIN_BYTES or (kind is numpy.ndarray and thing.flags.forc):
            return None
        array = numpy.asarray(thing)
        large: tuple[Any, ...] = (
            array if array.flags.forc else numpy.ascontiguousarray(array)
        ).__reduce_ex__(5)
        return large

    def _from_its_own_file(self, array: Any, numpy: Any) -> tuple[Any, ...] | None:
        """Map a `numpy.memmap`, or a view of one, again. As under joblib, writes reach its file."""
        whole = arrays.root_of(array)
        if not (isinstance(whole, numpy.memmap) and isinstance(whole.base, mmap.mmap) and array.size):
            return None
        if whole.mode == "c" or not whole.filename or not _is_still_at(path := str(whole.filename), whole):
            return None
        if path not in self._descriptors:
            self._descriptors[path] = os.open(path, os.O_RDONLY)
        descriptor = self._descriptors[path]
        places = (path, _through_this_process(descriptor), os.fstat(descriptor).st_ino)
        layout = (array.shape, array.dtype, array.ctypes.data - whole.ctypes.data, array.strides)
        mode = "r+" if array.flags.writeable else "r"
        return mapped.memmap, (places, mode, whole.offset, whole.nbytes, layout, type(array))


def _through_this_process(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def _is_still_at(path: str, array: Any) -> bool:
    """The kernel lists a mapped file under its present name, and says if it was deleted or replaced."""
    address = array.ctypes.data
    names = [words[-1] for span, words in mapped.mappings("maps") if span and address in span]
    return os.path.isfile(path) and names in ([], [os.path.realpath(path)])
