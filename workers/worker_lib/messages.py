"""Small pieces of the messages that a worker prints."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

StrPath = str | os.PathLike[str]


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], limit: int = 10, separator: str = ", ") -> str:
    every = list(items)
    rest = [f"and {len(every) - limit:,} more"] if len(every) > limit else []
    return separator.join(every[:limit] + rest)
