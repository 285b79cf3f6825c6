"""Chooses the display for the Python API, whose caller may be a notebook or may have replaced stderr."""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from isorun.core.observer import Observer
from isorun.core.records import Attempt, JobKey, JobRecord
from isorun.display import choice
from isorun.display.lines import LineDisplay


def for_host(quiet: bool) -> AbstractContextManager[Observer]:
    if quiet:
        return nullcontext(Observer())
    ipython = sys.modules.get("IPython")
    if ipython and getattr(ipython.get_ipython(), "kernel", None) is not None:
        from isorun.display.notebook import NotebookDisplay

        return NotebookDisplay()
    if sys.stderr is sys.__stderr__:
        return choice.for_terminal(quiet=False)
    return LineDisplay(_writer(sys.stderr))


def _writer(stream: Any) -> Callable[[str], None]:
    """A function that writes in the caller's context, from which Jupyter knows the cell that is printing."""
    context = contextvars.copy_context()

    def write(text: str) -> None:
        encoding = getattr(stream, "encoding", None) or "utf-8"
        stream.write(text.encode(encoding, errors="replace").decode(encoding))
        stream.flush()

    return lambda text: context.run(write, text) if stream else None


class Echo(LineDisplay):
    """Prints what a child prints, and nothing else."""

    def __init__(self) -> None:
        super().__init__(_writer(sys.stdout))

    def label(self, job: JobKey) -> str:
        return ""

    def note(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        pass

    def started(self, job: JobKey, attempt: Attempt) -> None:
        pass

    def ended(self, job: JobKey, record: JobRecord, attempt: Attempt) -> None:
        pass
