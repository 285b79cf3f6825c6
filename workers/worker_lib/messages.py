"""Small pieces of the messages that a worker prints."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence

StrPath = str | os.PathLike[str]


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def say_read(what: str, notes: Sequence[str]) -> None:
    """Outside a job, as for each of a server's requests, an input with nothing to note is not mentioned."""
    if notes or "ISORUN_DIR" in os.environ:
        say("\n".join([f"Read {what}", *notes]).replace("\n", "\n  "))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], limit: int = 10, separator: str = ", ") -> str:
    every = list(items)
    rest = [f"and {len(every) - limit:,} more"] if len(every) > limit else []
    return separator.join(every[:limit] + rest)
