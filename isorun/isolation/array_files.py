"""Writes each large array to a file once, however many calls use it. The children map the files."""

from __future__ import annotations

import itertools
import weakref
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIN_BYTES = 1 << 20
# A file that no call needs stays while its array does, for at most this many more calls.
_KEPT_FOR = 8
_CHUNK = 1 << 20
_SAMPLES = 64


@dataclass(eq=False)
class ArrayFile:
    path: Path
    # The size and a checksum of some of its bytes, which rule out most other arrays quickly.
    key: tuple[int, int]
    users: int = 0
    last_used: int = 0
    # The array that it was last written from or compared with.
    source: weakref.ref[Any] | None = None


class ArrayFiles:
    """Arrays are recognised by their content, so one that was changed in place gets a new file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[tuple[int, int], list[ArrayFile]] = {}
        self._unused: set[ArrayFile] = set()
        self._names = itertools.count()
        self._calls = 0

    def acquire(self, data: memoryview, source: object) -> ArrayFile:
        """Return a file that holds `data`, which is the memory of `source`."""
        starts = range(0, data.nbytes, data.nbytes // _SAMPLES)
        key = (data.nbytes, zlib.crc32(b"".join(data[start : start + 256] for start in starts)))
        alike = self._files.get(key, [])
        found = next((file for file in reversed(alike) if _holds(file.path, data)), None)
        if found is None:
            found = ArrayFile(self._folder / f"array-{next(self._names)}", key)
            try:
                found.path.write_bytes(data)
            except OSError:
                found.path.unlink(missing_ok=True)
                raise
            self._files.setdefault(key, []).append(found)
        for stale in (file for file in self._unused if file.source and file.source() is source):
            stale.source = None
        with suppress(TypeError):
            found.source = weakref.ref(source)
        found.users += 1
        found.last_used = self._calls
        self._unused.discard(found)
        return found

    def release(self, files: list[ArrayFile]) -> None:
        for file in files:
            file.users -= 1
            if not file.users:
                self._unused.add(file)

    def next_call(self) -> None:
        """Call this once a call has all its files. Those of arrays that are gone or changed are removed."""
        self._calls += 1
        for file in list(self._unused):
            if file.source and file.source() is not None and file.last_used >= self._calls - _KEPT_FOR:
                continue
            self._unused.remove(file)
            self._files[file.key].remove(file)
            if not self._files[file.key]:
                del self._files[file.key]
            file.path.unlink(missing_ok=True)


def _holds(path: Path, data: memoryview) -> bool:
    """Read in pieces, so that the caller's memory does not grow."""
    piece = bytearray(_CHUNK)
    with open(path, "rb") as file:
        for start in range(0, data.nbytes, _CHUNK):
            del piece[file.readinto(piece) :]
            if piece != data[start : start + _CHUNK]:
                return False
    return True
