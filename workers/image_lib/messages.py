"""What the worker tells its user: errors, notes and progress."""

from __future__ import annotations

import os
import time

from .shared import StrPath, counted, say

_PROGRESS_SECONDS = 10


class ImageError(ValueError):
    """The data or a parameter is wrong. isorun shows the message alone and stops the run."""

    isorun_fatal = True


class Progress:
    """A line now and then, so that a long pass over a folder is not taken for a stall."""

    def __init__(self, verb: str, total: int) -> None:
        self._verb, self._total, self._last = verb, total, time.monotonic()

    def reached(self, count: int) -> None:
        if time.monotonic() - self._last >= _PROGRESS_SECONDS:
            say(f"{self._verb} {count:,} of {counted(self._total, 'image')}")
            self._last = time.monotonic()


def as_text(name: StrPath) -> str:
    """A name that can be written anywhere: bytes that are not UTF-8 are spelt out, as in \\xe9."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def quote(name: StrPath) -> str:
    return repr(as_text(name))
