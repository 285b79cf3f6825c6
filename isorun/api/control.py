"""`isorun.stop`, `isorun.wait`, `isorun.queue` and `isorun.tag`."""

from __future__ import annotations

from typing import Any

from isorun.api.arguments import as_text
from isorun.api.keywords import PathLike
from isorun.api.result import Result
from isorun.core.spelling import in_python_terms
from isorun.queueing import commands
from isorun.results.result import read
from isorun.store import labels
from isorun.store.folders import Store


def stop(run: Result | str, *, store: PathLike | None = None) -> Result:
    """Stop a run, which can be resumed, or take it out of the queue. "NAME:N" ends trial N as pruned."""
    with in_python_terms():
        return Result._of(commands.stop(*_located(run, store)))


def wait(run: Result | str, *, store: PathLike | None = None) -> Result:
    """Wait until a queued or running run has ended, and return its result."""
    with in_python_terms():
        return Result._of(commands.wait(*_located(run, store)))


def queue(*, start: bool = False, store: PathLike | None = None) -> list[dict[str, Any]]:
    """Each queued run's `name` and `state`, in order. `start` carries on with the queue after a reboot."""
    with in_python_terms():
        return commands.listed(Store(store), start)


def tag(
    run: Result | str,
    *tags: str,
    remove: bool = False,
    note: str | None = None,
    store: PathLike | None = None,
) -> Result:
    """Give a run tags or a note. With `remove`, take these tags off."""
    with in_python_terms():
        name, place = _located(run, store)
        labels.change(folder := place.existing(name), () if remove else tags, tags if remove else (), note)
        return Result._of(read(folder))


def _located(run: Result | str, store: PathLike | None) -> tuple[str, Store]:
    return (
        (run.name, Store(run.dir.parent)) if isinstance(run, Result) else (as_text(run, "run"), Store(store))
    )
