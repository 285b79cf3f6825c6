"""Open the one file inside an archive, and anything else, a workbook too, as it is."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..shared import listed
from .table import TableError, check_size, quote

Opener = Callable[[], IO[bytes]]
"""Opens the unpacked file at its start."""

ZIP = b"PK\x03\x04"

_COMPRESSED: dict[str, tuple[bytes, Callable[..., Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh\d1AY&SY", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
}


class Unpacked(NamedTuple):
    open: Opener
    compression: str | None = None
    member: str | None = None


def unpack(path: Path) -> Unpacked:
    source = quote(path.name)
    with path.open("rb") as file:
        if not file.seekable():  # A pipe can be read only once.
            return Unpacked(partial(io.BytesIO, file.read()))
        start = file.read(10)
    for compression, (mark, opener) in _COMPRESSED.items():
        if re.match(mark, start):
            return Unpacked(partial(opener, path), compression)
    if start.startswith(ZIP):
        with zipfile.ZipFile(path) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), source)
            names = [n for n in archive.namelist() if not n.startswith("__MACOSX") and not n.endswith("/")]
        if len(names) == 1:
            return Unpacked(lambda: zipfile.ZipFile(path).open(names[0]), "zip", names[0])
        if "xl/workbook.xml" not in names:
            raise TableError(
                f"{source} is an archive of {listed(map(quote, names), 4)}, not one table. "
                "Give one CSV, Parquet or xlsx file."
            )
    return Unpacked(lambda: path.open("rb"))
