"""Takes the contents of a job's env:NAME parameters out of what the store keeps of its output."""

from __future__ import annotations

import mmap
import os
from contextlib import suppress
from typing import Any

from isorun.core import secrets
from isorun.core.protocol import JOURNAL_FILE, Ending, Spec

_TEXTS = {"message", "errors", "traceback", "log_tail", "stack", "warnings", "failed_rank"}


def scrub(spec: Spec, ending: Ending, log: str) -> None:
    """The log keeps its length, as readers follow it by position."""
    given = [f"env:{name}" for name in secrets.references(spec.params)]
    for value in sorted(secrets.in_use(given), key=len, reverse=True) if given else ():
        for record in filter(None, (ending, ending.returned)):
            for name in vars(record).keys() & _TEXTS:
                setattr(record, name, _without(value, getattr(record, name)))
        for path in (log, os.path.join(spec.folder, JOURNAL_FILE)):
            _blank(os.fsencode(value), path)


def _blank(value: bytes, path: str) -> None:
    with suppress(OSError, ValueError), open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as text:
        at = 0
        while (at := text.find(value, at)) >= 0:
            text[at : at + len(value)] = b"*" * len(value)
            at += len(value)


def _without(value: str, said: Any) -> Any:
    if isinstance(said, dict):
        return {key: _without(value, item) for key, item in said.items()}
    if isinstance(said, list):
        return [_without(value, item) for item in said]
    return said.replace(value, secrets.MASK) if isinstance(said, str) else said
