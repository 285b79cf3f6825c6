"""Standard output and error for a process that writes, unbuffered, to its keeper's pipe."""

from __future__ import annotations

import io
import sys
from typing import Any


class _Pipe(io.FileIO):
    def seekable(self) -> bool:
        """In a template it is still a file, and a stream remembers the answer."""
        return False

    def write(self, data: Any) -> int:
        """A signal cuts a write to a full pipe short, and a text stream would drop the rest."""
        left = whole = memoryview(data).cast("B")
        while left := left[super().write(left) or 0 :]:
            pass
        return len(whole)


def install() -> None:
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        pipe = _Pipe(old.fileno(), "w", closefd=False)
        pipe.name = old.name
        new = io.TextIOWrapper(pipe, old.encoding, old.errors, write_through=True)
        vars(new)["mode"] = "w"
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
