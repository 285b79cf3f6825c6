"""Reads what the child of a function call left behind: its value, its exception, or neither."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from isorun.api.keywords import as_keywords
from isorun.core.function_file import ERROR_FILE, TRACEBACK_FILE
from isorun.core.records import Attempt, Outcome
from isorun.core.text import plain
from isorun.errors import CallError
from isorun.isolation import effects
from isorun.isolation.payloads import Payload
from isorun.pickling.live import references, streams


class ChildTraceback(Exception):
    """Shows where in the child an exception was raised, as that exception's cause."""


def read(attempt: Attempt, folder: Path, name: str, payload: Payload) -> Any:
    """Make the changes of the function `name`. Return its value, or raise its exception or `CallError`."""
    raised = (folder / TRACEBACK_FILE).exists()
    if not raised and attempt.outcome is not Outcome.SUCCEEDED:
        if payload.shares_streams:
            streams.advance()
        cause = ChildTraceback(f"\n{plain(attempt.stack)}") if attempt.stack and not attempt.fatal else None
        raise CallError(describe_failure(attempt, name), attempt.outcome or Outcome.LOST) from cause
    if not raised:
        payload.on_reply(folder)
    try:
        answer = effects.load(folder, payload)
    except (Exception, SystemExit) as error:
        raise CallError(
            f"{name} gave back a value that this process cannot load. Give back plain data instead.",
            Outcome.NO_RESULT,
        ) from error
    effects.apply(answer, payload, name)
    if raised:
        _raise_again(folder, name, payload)
    return answer.value


def _raise_again(folder: Path, name: str, payload: Payload) -> NoReturn:
    text = plain((folder / TRACEBACK_FILE).read_text(encoding="utf-8")).rstrip()
    last_line = text.rpartition("\n")[2]
    raised: BaseException = CallError(
        f"{name} raised an exception that cannot be sent back: {last_line}", Outcome.EXCEPTION
    )
    with suppress(Exception), open(folder / ERROR_FILE, "rb") as file:
        raised = references.Unpickler(file, payload.written.shared).load()
    raise raised from ChildTraceback(f"\n{text}")


def describe_failure(attempt: Attempt, name: str) -> str:
    # Only the messages about a limit name an option. The others may quote the user's own output.
    hit_limit = attempt.outcome is Outcome.TIMEOUT or attempt.over_cap
    cause = f": {as_keywords(attempt.message) if hit_limit else attempt.message}" if attempt.message else ""
    return f"The child process for {name} failed ({attempt.outcome}){cause}."
