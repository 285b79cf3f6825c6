"""Opens runs and carries them out."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from isorun.config import request as orders
from isorun.config import source_scan
from isorun.config.request import Order
from isorun.core import function_file
from isorun.core.observer import Observer
from isorun.core.records import RunStatus, Status
from isorun.core.settings import Settings
from isorun.core.text import plural
from isorun.errors import UsageError
from isorun.launch.templates import Templates
from isorun.plans.choice import plan_for
from isorun.results.result import RunResult
from isorun.runs import backend, resume, stored_function, warm_start
from isorun.store import files, fingerprints
from isorun.store.folders import RunFolder, Store
from isorun.store.ledger import Header, Ledger, LedgerWriter
from isorun.supervisor.interrupts import Interrupts
from isorun.supervisor.loop import Supervisor
from isorun.supervisor.run_state import Books
from isorun.system.lock import Lock


class Checked(NamedTuple):
    """An order that may go ahead."""

    header: Header
    sources: source_scan.Sources
    resumed: bool
    # What differs from the stored run, under --allow-changes.
    changes: list[str]


def stored_header(order: Order) -> Header | None:
    if order.name is None or not os.path.exists(path := Store(order.store).folder(order.name).ledger):
        return None
    with Ledger(path) as ledger:
        return ledger.header()


def check(order: Order, stored: Header | None) -> Checked:
    """All that can be refused before anything is written."""
    if stored is None and "mode" not in order.given:
        raise UsageError(f"The run {order.name} has not recorded anything yet. Repeat its command.")
    settings = resume.merged(stored.settings, order) if stored else Settings(**order.given)
    name, changes = order.name or "", []
    settings = stored_function.located(settings, order)
    orders.check(settings)
    settings = warm_start.resolve(settings, stored.settings if stored else None, Store(order.store))
    settings = backend.fit(settings)
    if stored:
        changes += resume.check_settings(name, stored.settings, settings, order.allow_changes)
    found = source_scan.inspect(settings)
    prints = fingerprints.fingerprint_all(found.inputs(settings), stored.fingerprints if stored else {})
    prints |= found.held
    if stored:
        changes += resume.check_inputs(name, stored.fingerprints, prints, order.allow_changes)
    created, notes = (stored.created, stored.notes) if stored else (time.time(), [])
    header = Header(settings, prints, RunStatus.RUNNING, None, created, notes)
    return Checked(header, found, stored is not None, changes)


def _stem(settings: Settings) -> str:
    if settings.worker and settings.worker.startswith(function_file.PREFIX):
        return function_file.read_label(settings.worker.removeprefix(function_file.PREFIX)).name
    words = settings.command or [(settings.worker or "").rpartition(":")[0] or settings.worker or ""]
    word = next((word for word in words if word.endswith(".py")), words[0])
    return os.path.basename(word).removesuffix(".py")


@contextmanager
def open_run(order: Order, observer: Observer) -> Iterator[Books]:
    """Create or resume a run, and hold it. Raises BusyError if another process does."""
    store = Store(order.store)
    with ExitStack() as stack:
        checked = None
        if order.name is None or not os.path.exists(store.folder(order.name).ledger):
            checked = check(order, None)
        if order.name is None:
            assert checked is not None
            folder = store.create_named_after(_stem(checked.header.settings))
        else:
            folder = store.create(order.name)
        stack.enter_context(Lock(folder.lock, f"The run {folder.name}"))
        ledger = stack.enter_context(closing(LedgerWriter(folder.ledger)))
        if (stored := ledger.header()) or checked is None:
            checked = check(order, stored)
        stored_function.keep(folder, checked.header, checked.sources)
        yield _open_books(folder, ledger, checked, order, observer)


def _open_books(
    folder: RunFolder, ledger: LedgerWriter, checked: Checked, order: Order, observer: Observer
) -> Books:
    if checked.header.settings.tensorboard:
        from isorun.export.tensorboard import TensorBoardWriter

        observer = TensorBoardWriter(folder.path, observer)
    books = Books(folder, ledger, checked.header, checked.sources, observer)
    books.adopt()
    if order.retry_failed:
        books.reopen_failed()
    if checked.changes:
        books.say(f"Resumed after a change of {', '.join(checked.changes[:10])}; earlier results are kept.")
        files.remove(folder.cache)
        books.drop_checkpoints()
    books.plan = plan_for(books)
    at_once = backend.jobs_at_once(books.settings)
    books.share = 1 / at_once if at_once else 0.0
    books.commit()
    left = plural(books.plan.jobs_left(), "job")
    pace = f"up to {at_once} at once, " if at_once else ""
    verb = f"Resuming {folder.name}: {books.done:,} done," if checked.resumed else f"Starting {folder.name}:"
    observer.note(f"{verb} {left} to run, {pace}{plural(books.settings.threads or 1, 'thread')} each.")
    return books


def supervise(
    runs: list[Books], observer: Observer, interrupts: Interrupts, templates: Templates | None = None
) -> list[RunResult]:
    """Carry open runs out, side by side."""
    with closing(backend.launcher_for(runs, templates, lambda: interrupts.count)) as launcher:
        Supervisor(runs, launcher, observer, interrupts).run()
    for books in runs:
        failed = any(trial.status is Status.FAILED for trial in books.trials)
        if books.header.status is RunStatus.COMPLETE and not failed:
            files.remove(books.folder.cache)
            files.remove(books.folder.all_checkpoints)
    return [RunResult(books.folder, books.header, books.trials) for books in runs]
