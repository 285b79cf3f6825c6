"""Runs the supervisor inside the user's program, without touching its signal handlers or child processes."""

from __future__ import annotations

import atexit
import contextvars
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from isorun.core.observer import Observer
from isorun.errors import StoreError
from isorun.launch.templates import Templates
from isorun.results.result import RunResult
from isorun.runs import open as runs
from isorun.supervisor.interrupts import Interrupts
from isorun.supervisor.run_state import RunState
from isorun.system import lock

_Value = TypeVar("_Value")
_SCRATCH = "isorun-scratch-"
_SCRATCH_LOCK = "lock"
# A signal that another thread receives does not end a wait, and its handler runs only once the wait ends.
_SIGNAL_POLL = 0.1

_templates = Templates()
atexit.register(_templates.close)
_removed_stale = False


def supervise(run: RunState, observer: Observer) -> RunResult:
    return interruptibly(lambda interrupts: runs.supervise([run], observer, interrupts, templates())[0])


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


@contextmanager
def scratch() -> Iterator[Path]:
    """A private temporary folder. If this process is killed, the next one removes it."""
    _remove_stale_folders()
    try:
        folder = Path(tempfile.mkdtemp(prefix=_SCRATCH))
    except OSError as error:
        raise StoreError(
            f"Cannot create a temporary folder: {error.strerror}. Point TMPDIR at a disk with free space."
        ) from None
    try:
        with lock.Lock(folder / _SCRATCH_LOCK, "A temporary folder"):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_stale_folders() -> None:
    """Remove the temporary folders of killed processes.

    Other machines' folders stay, because their locks may not be visible over a network.
    """
    global _removed_stale
    if _removed_stale:
        return
    _removed_stale = True
    for path in Path(tempfile.gettempdir()).glob(f"{_SCRATCH}*/{_SCRATCH_LOCK}"):
        with suppress(OSError):
            facts = path.parent.lstat()
            ours = facts.st_uid == os.getuid() and path.read_bytes().endswith(
                f" {os.uname().nodename}\n".encode()
            )
            if ours and not lock.is_held(path):
                shutil.rmtree(path.parent)
