"""What the worker tells its user: errors, notes and progress."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable

_PROGRESS_SECONDS = 10

StrPath = str | os.PathLike[str]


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


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def as_text(name: StrPath) -> str:
    """A name that can be written anywhere: bytes that are not UTF-8 are spelt out, as in \\xe9."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def quote(name: StrPath) -> str:
    return repr(as_text(name))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Iterable[str], limit: int = 10, separator: str = ", ") -> str:
    every = list(items)
    rest = [f"and {len(every) - limit:,} more"] if len(every) > limit else []
    return separator.join(every[:limit] + rest)
