"""Named arrays and a JSON document in one file, which is replaced atomically and checked when read.

The file holds the arrays' bytes, the JSON index, and a trailer. Arrays pass through one at a time,
so that neither writing nor reading doubles a model's memory.
"""

from __future__ import annotations

import json
import os
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from isorun.system import atomic

# The length of the index, the CRC-32 of all that precedes the trailer, and the format's name and version.
_TRAILER = struct.Struct("<QI8s")
_MAGIC = b"isorun\x00\x01"
_CHUNK = 1 << 20


def write(path: Path, document: Any, arrays: Iterable[tuple[str, Any]], sync: bool) -> None:
    """A kill leaves the old file or the new one. With `sync`, so does a power cut."""
    draft = path.with_suffix(".new")
    places, checksum = {}, 0
    try:
        with open(draft, "wb") as file:
            for name, array in arrays:
                places[name] = (file.tell(), _dtype_name(array.dtype), array.shape)
                data = array.reshape(-1).view(np.uint8)
                checksum = zlib.crc32(data, checksum)
                file.write(data)
            index = json.dumps({"document": document, "arrays": places}).encode()
            file.write(index + _TRAILER.pack(len(index), zlib.crc32(index, checksum), _MAGIC))
        if sync:
            atomic.sync(draft)
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def _dtype_name(dtype: np.dtype[Any]) -> str:
    """bfloat16 and its kin have a name, but no code of their own."""
    return dtype.str if dtype.isbuiltin == 1 else dtype.name


class ArrayFile:
    """Raises ValueError unless the file is whole."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with open(path, "rb") as file:
            end = file.seek(0, os.SEEK_END) - _TRAILER.size
            file.seek(max(0, end))
            length, expected, magic = _TRAILER.unpack(file.read().ljust(_TRAILER.size))
            file.seek(0)
            checksum = 0
            while magic == _MAGIC and (data := file.read(min(_CHUNK, end - file.tell()))):
                checksum = zlib.crc32(data, checksum)
            if magic != _MAGIC or checksum != expected or length > end:
                raise ValueError("the file is damaged")
            file.seek(end - length)
            index = json.loads(file.read(length))
        self.document: Any = index["document"]
        self._places: dict[str, Any] = index["arrays"]

    def shape(self, name: str) -> tuple[int, ...] | None:
        return tuple(self._places[name][2]) if name in self._places else None

    def __getitem__(self, name: str) -> Any:
        offset, dtype, shape = self._places[name]
        array = np.empty(shape, dtype)
        with open(self._path, "rb") as file:
            file.seek(offset)
            file.readinto(array.reshape(-1).view(np.uint8).data)
        return array
