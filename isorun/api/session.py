"""Runs the supervisor inside the user's program, without touching its signal handlers or child processes."""

from __future__ import annotations

import atexit
import contextvars
import threading
from collections.abc import Callable
from typing import TypeVar

from isorun.core.observer import Observer
from isorun.launch.templates import Templates
from isorun.results.result import RunResult
from isorun.runs import open as runs
from isorun.supervisor.interrupts import Interrupts
from isorun.supervisor.run_state import RunState
from isorun.system.scratch import scratch as scratch
from isorun.trained.after_training import keep_answers

_Value = TypeVar("_Value")
# A signal that another thread receives does not end a wait, and its handler runs only once the wait ends.
_SIGNAL_POLL = 0.1

_templates = Templates()
atexit.register(_templates.close)


def supervise(run: RunState, observer: Observer) -> RunResult:
    def train(interrupts: Interrupts) -> RunResult:
        [result] = runs.supervise([run], observer, interrupts, templates())
        keep_answers(result, interrupts, templates())
        return result

    return interruptibly(train)


def templates() -> Templates:
    """Return this process's templates. They are kept between runs, so frameworks are imported only once."""
    _templates.refresh()
    return _templates


def interruptibly(task: Callable[[Interrupts], _Value]) -> _Value:
    """Run `task` in a thread, and wait for it.

    If a signal handler raises meanwhile, as on Ctrl-C, the task is asked to stop. The exception is
    raised once the task has ended, and so once its child processes are gone.
    """
    interrupts, over = Interrupts(), threading.Event()
    results: list[_Value] = []
    errors: list[BaseException] = []

    def work() -> None:
        try:
            results.append(task(interrupts))
        except BaseException as error:
            errors.append(error)
        finally:
            over.set()

    thread = threading.Thread(
        target=contextvars.copy_context().run, args=[work], name="isorun-supervisor", daemon=True
    )
    started = False
    while not over.is_set():
        try:
            if not started:
                started = True
                thread.start()
            over.wait(_SIGNAL_POLL)
        except BaseException as error:
            errors.append(error)
            interrupts.request()
            if thread not in threading.enumerate():
                break
    if errors:
        raise errors[0]
    return results[0]


def wait_for(event: threading.Event, stop: Callable[[], object]) -> None:
    """Wait for `event`. Each Ctrl-C meanwhile calls `stop`, and the first is raised after the wait."""
    errors: list[BaseException] = []
    while not event.is_set():
        try:
            event.wait(_SIGNAL_POLL)
        except BaseException as error:
            errors.append(error)
            stop()
    if errors:
        raise errors[0]
