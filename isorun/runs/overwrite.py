"""`overwrite=True`: the new run trains beside the old one as NAME~new, and takes its place if it succeeds."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from isorun.config.request import RunRequest
from isorun.core.observer import Observer
from isorun.core.records import Status
from isorun.errors import BusyError, IsorunError, UsageError
from isorun.results.result import read
from isorun.store import users_files
from isorun.store.folders import MANIFEST_FILE, WORKER_FOLDER, RunFolder, Store
from isorun.store.ledger import Header, Ledger
from isorun.system import atomic, copies, drafts, lock
from isorun.system.search_files import mentioned

# How long the jobs of a run that was just killed may need to end.
_ORPHAN_WAIT = 10.0
# In the new run's folder: the name of the run that it is to replace, and when that was created.
_MARKER = ".replaces"


def check_request(request: RunRequest) -> None:
    if request.name is None:
        raise UsageError("overwrite=True replaces the run of a given name, so give a name too.")
    if request.given.get("from_run") == request.name:
        raise UsageError(f"The run {request.name} cannot start from itself and be overwritten.")


def successor(old: RunFolder, new: Header) -> RunFolder:
    """An empty folder for the run `new`, which has been checked. It is `old` if that has no finished job."""
    store = Store(old.path.parent)
    with lock.Lock(old.lock, f"The run {old.name}"):
        _check(old, new)
        for folder in (store.folder(f"{old.name}~new{number if number > 1 else ''}") for number in count(1)):
            if not folder.path.is_symlink() and _target(folder)[0] == old.name:
                # An earlier attempt at this, which failed or was killed.
                with lock.Lock(folder.lock, f"The run {folder.name}"):
                    _check(folder, new)
                    _empty(folder)
                break
            if not os.path.lexists(folder.path):
                break
        if not _has_work(old):
            _empty(old)
            return old
        with drafts.beside(folder.path) as draft:
            if os.path.lexists(folder.path):
                users_files.carry(users_files.in_run(folder), folder.path, draft)
            (draft / _MARKER).write_text(json.dumps([old.name, _created(old)]))
            RunFolder(draft).lock.touch()
            with drafts.turn(store.path):
                drafts.install(draft, folder.path)
    return folder


@contextmanager
def replacing(new: RunFolder, observer: Observer) -> Iterator[None]:
    """Around any open run whose lock is held. If it is a successor and succeeds, `new` moves to its place."""
    name, created = _target(new)
    old = RunFolder(new.path.with_name(name or new.name))
    with ExitStack() as stack:
        if name and old.ledger.exists():
            stack.enter_context(lock.Lock(old.lock, f"The run {old.name}"))
        is_successor = name and old.ledger.exists() and _created(old) == created
        yield
        if not is_successor:
            return
        if read(new).ok:
            _take_place(new, old)
        else:
            observer.warn(f"{old.name} stays as it was, since its replacement {new.name} has not succeeded.")


def _take_place(new: RunFolder, old: RunFolder) -> None:
    trained_at = new.path
    # A model that holds the path of its own folder must still find that.
    job_files = (
        path
        for trial in read(new).ranked()[:1] or read(new).trials[:1]
        for path in Path(new.trial(trial.number)).rglob("*")
    )
    needs_link = mentioned([f"{os.sep}{new.name}{os.sep}"], job_files)
    users_files.carry(users_files.in_run(old), old.path, new.path)
    # If this is killed after the exchange, the marker shows that the old run may go.
    atomic.write_text(old.path / _MARKER, json.dumps([old.name, 0]))
    with drafts.turn(old.path.parent):
        drafts.install(trained_at, old.path)
    new.move_to(old.path)
    (new.path / _MARKER).unlink()
    drafts.discard(trained_at)
    for link in old.path.parent.glob("*~new*"):
        if link.is_symlink() and os.readlink(link) == old.name:
            link.unlink()
    if needs_link:
        trained_at.symlink_to(old.name)


def _target(folder: RunFolder) -> tuple[str | None, float | None]:
    with suppress(OSError, ValueError, TypeError):
        name, created = json.loads((folder.path / _MARKER).read_bytes())
        if folder.name.startswith(f"{name}~new"):
            return name, created
    return None, None


def _created(folder: RunFolder) -> float | None:
    with suppress(IsorunError), Ledger(folder.ledger) as ledger:
        return header.created if (header := ledger.header()) else None
    return None


def _has_work(folder: RunFolder) -> bool:
    try:
        return any(job.status is Status.SUCCEEDED for trial in read(folder).trials for job in trial.jobs)
    except IsorunError:
        return any(folder.path.glob("trial-*/*/*"))


def _empty(folder: RunFolder) -> None:
    """Leave only the user's own files, and a lock that is free."""
    with drafts.beside(folder.path) as draft:
        users_files.carry(users_files.in_run(folder), folder.path, draft)
        RunFolder(draft).lock.touch()
        copies.take_mode(folder.path, draft)
        with drafts.turn(folder.path.parent):
            drafts.install(draft, folder.path)


def _check(folder: RunFolder, new: Header) -> None:
    if folder.path.is_symlink():
        raise UsageError(f"{folder.path} is a link to a run elsewhere. Choose another name.")
    inside = folder.path.resolve()
    for known in new.fingerprints.values():
        if known.stamp and Path(known.path).resolve().is_relative_to(inside):
            raise UsageError(f"Overwriting {folder.name} would delete {known.path}, which the new run needs.")
    for parent, folders, names in os.walk(folder.path):
        if MANIFEST_FILE in names and WORKER_FOLDER in folders:
            raise UsageError(
                f"{parent} is a published model or an ensemble, which overwriting never deletes. "
                "Choose another name."
            )
    for log in folder.path.glob("attempts/*/*/*.log"):
        if lock.is_held(log, wait=_ORPHAN_WAIT):
            raise BusyError(f"A job of the run {folder.name} is still running. Wait for it to end.")
