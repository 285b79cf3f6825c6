"""Reads what the child of a function call left behind: its value, its exception, or neither."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from isorun.api.keywords import as_keywords
from isorun.core.function_file import ERROR_FILE, TRACEBACK_FILE, VALUE_FILE
from isorun.core.records import Attempt, Outcome
from isorun.core.text import plain
from isorun.errors import CallError
from isorun.pickling.load import ReplyUnpickler


class ChildTraceback(Exception):
    """Shows where in the child an exception was raised, as that exception's cause."""


def read(attempt: Attempt, folder: Path, name: str, originals: Sequence[Any]) -> Any:
    """Return the value of the function `name`, or raise its exception, or raise `CallError`."""
    if (folder / TRACEBACK_FILE).exists():
        text = plain((folder / TRACEBACK_FILE).read_text(encoding="utf-8")).rstrip()
        last_line = text.rpartition("\n")[2]
        raised: BaseException = CallError(
            f"{name} raised an exception that cannot be sent back: {last_line}", Outcome.EXCEPTION
        )
        with suppress(Exception):
            raised = _load(folder / ERROR_FILE, originals)
        raise raised from ChildTraceback(f"\n{text}")
    if attempt.outcome is not Outcome.SUCCEEDED:
        cause = ChildTraceback(f"\n{plain(attempt.stack)}") if attempt.stack and not attempt.fatal else None
        raise CallError(describe_failure(attempt, name), attempt.outcome or Outcome.LOST) from cause
    try:
        return _load(folder / VALUE_FILE, originals)
    except Exception as error:
        raise CallError(
            f"{name} returned a value that this process cannot load. Return plain data instead.",
            Outcome.NO_RESULT,
        ) from error


def describe_failure(attempt: Attempt, name: str) -> str:
    # Only the messages about a limit name an option. The others may quote the user's own output.
    hit_limit = attempt.outcome is Outcome.TIMEOUT or attempt.over_cap
    cause = f": {as_keywords(attempt.message) if hit_limit else attempt.message}" if attempt.message else ""
    return f"The child process for {name} failed ({attempt.outcome}){cause}."


def _load(path: Path, originals: Sequence[Any]) -> Any:
    with open(path, "rb") as file:
        return ReplyUnpickler(file, originals).load()
