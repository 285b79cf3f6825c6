"""`isorun.call`: one function call in a fresh process, as a run of one job in a temporary store."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from isorun.api import session
from isorun.config.request import RunRequest
from isorun.core.records import Outcome
from isorun.display.embedded import Echo
from isorun.errors import CallError
from isorun.isolation import call_result
from isorun.pickling import inspect, send
from isorun.results.result import RunResult
from isorun.runs import open as runs

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")
_NO_RETRIES = {"mode": "run", "task": "call", "retries": 0, "no_backoff": True, "no_xla_cache": True}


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
        # Beside a framework this import is small, and would keep the call from sharing a run's template.
        given["preload"] = given["preload"] or ["isorun.child.tasks.call"]
        with Echo() as echo, runs.open_run(RunRequest(given, "call", str(scratch)), echo) as run:
            result = session.supervise(run, echo)
        value: _Value = _reply(result, inspect.name_of(function), sent.originals)
        return value


def _reply(result: RunResult, name: str, originals: list[Any]) -> Any:
    jobs = [job for trial in result.trials for job in trial.jobs if job.attempts]
    if not jobs:
        raise CallError(f"The child process for {name} could not be started: {result.reason}.", Outcome.LOST)
    return call_result.read(jobs[0].attempts[-1], jobs[0].log().parent, name, originals)
