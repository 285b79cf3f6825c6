"""Memory that both processes map: a large array's file, a `numpy.memmap`, and `multiprocessing`'s values."""

from __future__ import annotations

import ctypes
import importlib
import mmap
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any


def _address(buffer: Any) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def mappings(name: str) -> Iterator[tuple[range | None, list[str]]]:
    """The lines of /proc/self/`name`, split, each with its addresses if it begins a mapping."""
    with suppress(OSError), open(f"/proc/self/{name}", errors="surrogateescape") as lines:
        for line in lines:
            words = line.rstrip("\n").split(maxsplit=5)
            start, dash, end = words[0].partition("-")
            yield range(int(start, 16), int(end, 16)) if dash else None, words


class ArrayFiles:
    """In a child: the files of the large arrays. Its writes to them are private."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.buffers = []
        for path in paths:
            with open(path, "rb") as file:
                self.buffers.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        spans = [range(start := _address(each), start + len(each)) for each in self.buffers]
        self._spans = self._pristine = spans if os.path.exists("/proc/self/smaps") else []

    def untouched_at(self, data: memoryview) -> int | None:
        """The address of `data`, if it lies in one of the files as that was written. It is not read."""
        if not (self._pristine and data.nbytes):
            return None
        address = sys.modules["numpy"].frombuffer(data, "u1").ctypes.data if data.readonly else _address(data)
        return address if any(address in span for span in self._pristine) else None

    def look_for_writes(self) -> None:
        """The kernel counts a page that was written to as anonymous."""
        self._pristine = []
        current, private = None, 0
        for addresses, words in mappings("smaps") if self._spans else ():
            if addresses:
                current, private = next((s for s in self._spans if s.start == addresses.start), None), 0
            elif current and words[0] in ("Anonymous:", "Swap:"):
                private += int(words[1])
                self._pristine += [current] if words[0] == "Swap:" and not private else []


def memmap(places: tuple[str, str, int], mode: str, offset: int, size: int, layout: Any, kind: type) -> Any:
    """A view of `size` bytes of a file. `layout` is the view's shape, dtype, offset and strides.

    `places` are its path, and the caller's descriptor and inode, in case another file now has that path.
    """
    numpy, (path, descriptor, inode) = importlib.import_module("numpy"), places
    with suppress(OSError):
        descriptor = path if os.stat(path).st_ino == inode else descriptor
    shape, dtype, start, strides = layout
    with open(descriptor, mode + "b") as file:
        whole = numpy.memmap(file, "u1", mode, offset, size)
    whole.filename = path
    view = numpy.ndarray.__new__(kind, shape, dtype, whole, start, strides)
    if kind is numpy.memmap:
        vars(view).update(vars(whole))
    return view


def shared_value(descriptor: str, start: int, kind: Any, length: int | None) -> Any:
    """The memory of a `multiprocessing.Value` or `Array`."""
    with open(descriptor, "r+b") as file:
        return (kind if length is None else kind * length).from_buffer(mmap.mmap(file.fileno(), 0), start)


def synchronized(value: Any, lock: Any) -> Any:
    return importlib.import_module("multiprocessing.sharedctypes").synchronized(value, lock)
