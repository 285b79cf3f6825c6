"""A checkpoint's file: a zip archive of NumPy arrays and a JSON document, which `numpy.load` can open.

Arrays are written and read one at a time, so that neither doubles a model's memory. The archive's
comment is a CRC-32 of all that precedes it, so that damage is found before any weight is changed.
"""

from __future__ import annotations

import json
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from isorun.system import atomic

_INDEX = "index.json"
_COMMENT_SIZE = 8
_CHUNK = 1 << 20
# isorun 0.1.0 wrote raw arrays, a JSON index, and this: the index's length, a CRC-32, and a signature.
_OLD_TRAILER = struct.Struct("<QI8s")
_OLD_SIGNATURE = b"isorun\x00\x01"


def write(path: Path, document: Any, arrays: Iterable[tuple[str, Any]], sync: bool) -> None:
    """Replace the file atomically. A kill leaves the old or the new one; with `sync`, so does a power cut."""
    draft = path.with_suffix(".new")
    index = {}
    try:
        with zipfile.ZipFile(draft, "w") as archive:
            for name, array in arrays:
                # NumPy's format cannot name bfloat16 and its kin. They are stored as bytes, and named here.
                native = array.dtype.isbuiltin == 1
                index[name] = (array.dtype.str if native else array.dtype.name, array.shape)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array if native else array.view(f"V{array.itemsize}"), allow_pickle=False)
            archive.writestr(_INDEX, json.dumps({"document": document, "arrays": index}))
            archive.comment = bytes(_COMMENT_SIZE)
        with open(draft, "r+b") as file:
            file.seek(-_COMMENT_SIZE, os.SEEK_END)
            file.write(b"%08x" % _checksum(draft, _COMMENT_SIZE))
        if sync:
            atomic.sync(draft)
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


class ArrayFile:
    """Reads a file that `write` made. Raises ValueError if it is damaged."""

    def __init__(self, path: Path) -> None:
        if _tail(path, len(_OLD_SIGNATURE)) == _OLD_SIGNATURE:
            _upgrade(path)
        if _tail(path, _COMMENT_SIZE) != b"%08x" % _checksum(path, _COMMENT_SIZE):
            raise ValueError("the file is damaged")
        self._archive = np.load(path)
        index = json.loads(self._archive[_INDEX])
        self.document: Any = index["document"]
        self._arrays: dict[str, Any] = index["arrays"]

    def shape(self, name: str) -> tuple[int, ...] | None:
        return tuple(self._arrays[name][1]) if name in self._arrays else None

    def __getitem__(self, name: str) -> Any:
        return self._archive[name].view(self._arrays[name][0])


def _upgrade(path: Path) -> None:
    """Rewrite a checkpoint of isorun 0.1.0 in today's format."""
    length, expected, _ = _OLD_TRAILER.unpack(_tail(path, _OLD_TRAILER.size).rjust(_OLD_TRAILER.size))
    if expected != _checksum(path, _OLD_TRAILER.size):
        raise ValueError("the file is damaged")
    index = json.loads(_tail(path, length + _OLD_TRAILER.size)[:length])
    data = np.memmap(path, mode="r")
    arrays = (
        (name, np.ndarray(shape, dtype, data, offset))
        for name, (offset, dtype, shape) in index["arrays"].items()
    )
    write(path, index["document"], arrays, sync=True)


def _tail(path: Path, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read()


def _checksum(path: Path, trailer: int) -> int:
    """Return the CRC-32 of the file without its last `trailer` bytes."""
    checksum, end = 0, max(0, path.stat().st_size - trailer)
    with open(path, "rb") as file:
        while data := file.read(min(_CHUNK, end - file.tell())):
            checksum = zlib.crc32(data, checksum)
    return checksum
