"""The files in a job's folder that may hold its model."""

from __future__ import annotations

import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from isorun.core.protocol import OOF_FILE

_RECORDS = (OOF_FILE, "metrics.json", ".log", ".csv", ".tsv", ".jsonl", ".yaml", ".yml", ".md", ".html")
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".pdf")
_BARE_NUMBERS = re.compile(rb"[-+]?\d[-+\d.eE,;\s]*")
_MAX_FILES = 500
_PIECE = 1 << 14


def may_hold_model(path: str) -> bool:
    if path.endswith((".csv", ".tsv")):
        # Logs and submissions have a header. Bare numbers may be weights.
        with suppress(OSError), open(path, "rb") if os.path.isfile(path) else io.BytesIO() as file:
            return bool(_BARE_NUMBERS.fullmatch(file.readline(_PIECE)))
    return not (path.endswith(_RECORDS + _PICTURES) or "tfevents" in os.path.basename(path))


def model_files(folder: str) -> list[str]:
    """Links are left out: they lead to a job's inputs, or to another of its files."""

    def walk() -> Iterator[str]:
        for parent, _, names in os.walk(folder):
            yield from (os.path.join(parent, name) for name in sorted(names))

    found = filter(may_hold_model, islice(walk(), _MAX_FILES))
    return [path for path in found if os.path.isfile(path) and not os.path.islink(path)]


def stamp(path: str) -> str:
    """Changes with the file's size, start, middle or end. A time of change is too coarse for a quick loop."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        places = {0, max(0, size - _PIECE) // 2, max(0, size - _PIECE)}
        return (
            f"{size}:{zlib.crc32(b''.join(os.pread(file.fileno(), _PIECE, at) for at in sorted(places))):x}"
        )
    return ""
