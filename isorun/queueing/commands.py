"""`--queue`, and the verbs queue, stop and wait."""

from __future__ import annotations

import time
from typing import Any

from isorun.config.request import RunRequest
from isorun.core import spelling
from isorun.core.observer import Observer
from isorun.core.records import FINAL, RunStatus, Status
from isorun.errors import BusyError, IsorunError, UsageError
from isorun.queueing import entries, waiter
from isorun.results.result import RunResult, read
from isorun.results.trial_refs import resolve
from isorun.runs.open import open_run
from isorun.store.folders import RunFolder, Store
from isorun.supervisor import stop_requests
from isorun.system import lock

_POLL = 0.1
# How long a run may take to end its jobs.
_PATIENCE = 120


def enqueue(request: RunRequest) -> RunResult:
    """Check and store the run now, with its code, and leave a process behind that trains it in its turn."""
    store = Store(request.store)
    if request.name and (old := entries.find(store, request.name)):
        if old.is_alive:
            raise BusyError(f"{old.name} is in the queue already. Take it out with `isorun stop {old.name}`.")
        old.remove()
    with open_run(request, Observer()) as run:
        run.set_status(RunStatus.QUEUED)
        run.commit()
    waiter.start(store, entries.add(store, run.folder.name, request.only_folds, request.on_finish))
    return read(run.folder)


def listed(store: Store, start: bool = False) -> list[dict[str, Any]]:
    """The queue, in order. With `start`, an entry that lost its process, as in a reboot, gets another."""
    found = []
    for entry in entries.read_all(store):
        folder = store.folder(entry.name)
        if not entry.is_alive:
            if not folder.ledger.exists() or read(folder).status is RunStatus.COMPLETE:
                entry.remove()
                continue
            if start:
                waiter.start(store, entry)
        state = "running" if lock.is_held(folder.lock) else "waiting" if entry.is_alive else "stalled"
        found.append({"name": entry.name, "state": state})
    return found


def stop(reference: str, store: Store) -> RunResult:
    """`reference` is RUN or RUN:N. Return once that has ended."""
    [(result, number)] = resolve([reference], store)
    folder = result.folder
    if number is not None:
        if (status := result.trial(number).status) in FINAL:
            raise UsageError(f"{reference} has ended already: it is {status}.")
        if result.status is not RunStatus.RUNNING:
            raise UsageError(
                f"{result.name} is {result.status}, and only a running run's trials can be stopped."
            )
    elif entry := entries.find(store, result.name):
        entry.path.unlink(missing_ok=True)
    elif result.status not in (RunStatus.RUNNING, RunStatus.QUEUED):
        raise UsageError(f"{result.name} is not running: it is {result.status}.")
    request, deadline = stop_requests.path_of(folder, number), time.monotonic() + _PATIENCE
    request.parent.mkdir(exist_ok=True)
    # The process of an entry may be just about to open the run.
    while (lock.is_held(folder.lock) or (number is None and entry and entry.is_alive)) and not _has_ended(
        folder, number
    ):
        request.touch()
        if time.monotonic() > deadline:
            raise IsorunError(f"{reference} has not stopped in {_PATIENCE} s. It will as soon as it can.")
        time.sleep(_POLL)
    request.unlink(missing_ok=True)
    if read(folder).status is RunStatus.QUEUED:
        waiter.set_status(folder, RunStatus.STOPPED, "it was taken out of the queue")
    if number is None and entry:
        entry.remove()
    return read(folder)


def _has_ended(folder: RunFolder, number: int | None) -> bool:
    if number is None:
        return not lock.is_held(folder.lock) and read(folder).status not in (
            RunStatus.QUEUED,
            RunStatus.RUNNING,
        )
    trial = read(folder).trial(number)
    return trial.status in FINAL and all(job.status is not Status.RUNNING for job in trial.jobs)


def wait(name: str, store: Store) -> RunResult:
    folder = store.existing(name)
    while ((entry := entries.find(store, name)) and entry.is_alive) or lock.is_held(folder.lock):
        time.sleep(2 * _POLL)
    if "~new" in name and not folder.ledger.exists():
        folder = store.existing(name.rpartition("~new")[0])  # It has taken the place of that run.
    if (result := read(folder)).status is RunStatus.QUEUED:
        again = spelling.either("`isorun queue --start`", "isorun.queue(start=True)")
        raise IsorunError(f"{name} has lost its process, as after a reboot. Carry on with {again}.")
    return result
