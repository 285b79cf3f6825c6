"""`isorun.call`: one function call in a fresh process, as a run of one job in a temporary store."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from isorun.api import session
from isorun.config.request import RunRequest
from isorun.core import function_file
from isorun.core.records import Outcome
from isorun.core.text import plain
from isorun.display.embedded import Echo
from isorun.errors import CallError
from isorun.pickling import inspect, send
from isorun.pickling.load import ReplyUnpickler
from isorun.results.result import RunResult
from isorun.runs import open as runs

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")
_NO_RETRIES = {"mode": "run", "task": "call", "retries": 0, "no_backoff": True, "no_xla_cache": True}


class ChildTraceback(Exception):
    """Shows where in the child an exception was raised, as that exception's cause."""


def call(
    function: Callable[_Arguments, _Value], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> _Value:
    """Call `function(*args, **kwargs)` in a fresh process, and return its value.

    The process then exits, which frees all the memory that the call used. If the function raises,
    the same exception is raised here, with the child's traceback as its cause. If the process crashes,
    is killed or exits, `CallError` is raised. The function is never retried.
    """
    with session.scratch() as scratch:
        sent = send.call(function, args, kwargs, scratch)
        # A new process draws new random numbers, where a job repeats those of its fold.
        given = {**_NO_RETRIES, **sent.settings, "cwd": os.getcwd(), "seed": int.from_bytes(os.urandom(4))}
        with Echo() as echo, runs.open_run(RunRequest(given, "call", str(scratch)), echo) as run:
            result = session.supervise(run, echo)
        value: _Value = _reply(result, inspect.name_of(function), sent.originals)
        return value


def _reply(result: RunResult, name: str, originals: list[Any]) -> Any:
    jobs = [job for trial in result.trials for job in trial.jobs if job.attempts]
    if not jobs:
        raise CallError(f"The child process for {name} could not be started: {result.reason}.", Outcome.LOST)
    attempt, folder = jobs[0].attempts[-1], jobs[0].log().parent
    if attempt.outcome is not Outcome.SUCCEEDED:
        cause = ChildTraceback(f"\n{plain(attempt.stack)}") if attempt.stack and not attempt.fatal else None
        message = (
            f"The child process for {name} failed ({attempt.outcome}): {attempt.message or result.reason}."
        )
        raise CallError(message, attempt.outcome or Outcome.LOST) from cause
    if not (folder / function_file.TRACEBACK_FILE).exists():
        try:
            return _load(folder / function_file.VALUE_FILE, originals)
        except Exception as error:
            raise CallError(
                f"{name} returned a value that this process cannot load. Return plain data instead.",
                Outcome.NO_RESULT,
            ) from error
    text = plain((folder / function_file.TRACEBACK_FILE).read_text(encoding="utf-8")).rstrip()
    raised: BaseException = CallError(
        f"{name} raised an exception that cannot be sent back: {text.splitlines()[-1]}", Outcome.EXCEPTION
    )
    with suppress(Exception):
        raised = _load(folder / function_file.ERROR_FILE, originals)
    raise raised from ChildTraceback(f"\n{text}")


def _load(path: Path, originals: list[Any]) -> Any:
    with open(path, "rb") as file:
        return ReplyUnpickler(file, originals).load()
