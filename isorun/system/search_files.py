"""Looks for text in files of any size and kind."""

from __future__ import annotations

import mmap
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path


def mentioned(words: Collection[str], paths: Iterable[Path]) -> set[str]:
    """Those of `words` that any of the files holds."""
    found: set[str] = set()
    for path in filter(os.path.isfile, paths) if words else ():
        with (
            suppress(OSError, ValueError),  # An empty file cannot be mapped.
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            found |= {word for word in words if word not in found and content.find(os.fsencode(word)) >= 0}
    return found
