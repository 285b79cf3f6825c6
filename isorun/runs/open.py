"""Creates or resumes runs, and supervises them until they end."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from isorun.config import request as requests
from isorun.config import search_choices
from isorun.config.request import RunRequest
from isorun.config.space import Space
from isorun.core import function_file, secrets, spelling
from isorun.core.observer import Observer, Observers
from isorun.core.param_values import to_stored
from isorun.core.protocol import CALL_TASKS
from isorun.core.records import RunStatus, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.core.text import plural
from isorun.core.uris import without_password
from isorun.core.worker_ref import WorkerRef
from isorun.errors import UsageError
from isorun.inputs import code_space, snapshot, source_scan
from isorun.inputs.snapshot import Snapshot
from isorun.launch.templates import Templates
from isorun.plans.base import Plan
from isorun.plans.choice import plan_for
from isorun.plans.search import earlier
from isorun.results.result import RunResult
from isorun.runs import (
    backend,
    overwrite,
    partial,
    resume,
    run_code,
    stored_data,
    stored_function,
    warm_start,
)
from isorun.store import files, labels
from isorun.store.folders import ATTEMPTS_FOLDER, RunFolder, Store
from isorun.store.ledger import Header, Ledger, LedgerWriter
from isorun.supervisor import stop_requests
from isorun.supervisor.interrupts import Interrupts
from isorun.supervisor.loop import Supervisor
from isorun.supervisor.run_state import RunState
from isorun.system import drafts
from isorun.system.lock import Lock


class Checked(NamedTuple):
    """A request that has passed every check."""

    header: Header
    sources: source_scan.Sources
    resumed: bool
    # What differs from the stored run, under --allow-changes.
    changes: list[str]
    jobs: int
    # The trials of the search that --from names, if they hold for this one.
    learnt: list[TrialRecord]
    # The stored code that takes the place of the project's files, if any does.
    code: Snapshot | None


def stored_header(request: RunRequest) -> Header | None:
    if request.name is None or not os.path.exists(path := Store(request.store).folder(request.name).ledger):
        return None
    with Ledger(path) as ledger:
        return ledger.header()


def check(request: RunRequest, stored: Header | None) -> Checked:
    """Make every check that can refuse the request. Nothing is written."""
    if stored is None and "mode" not in request.given:
        raise UsageError(f"The run {request.name} has not recorded anything yet. Repeat its command.")
    if stored and stored.settings.ensemble:
        raise UsageError(
            f"The run {request.name} is an ensemble, which has no jobs to run. Name another run."
        )
    if stored and "mode" in request.given and stored.settings.refit != request.given.get("refit"):
        raise UsageError(
            f"The run {request.name} exists, and is another experiment. Choose another "
            f"{spelling.option('--name')}."
        )
    before, name, changes = stored.settings if stored else None, request.name or "", []
    asked = Settings(**requests.overlay(vars(before) if before else {}, request.given))
    if not os.path.isdir(asked.cwd):
        raise UsageError(
            f"The run's folder {asked.cwd} is gone. Repeat its command, with {spelling.option('--name')}, "
            "instead."
        )
    # Each of a pool's calls brings its own worker.
    if request.given.get("task") not in CALL_TASKS:
        requests.check_worker(asked)
    asked = stored_data.located(stored_function.located(asked, request), request)
    code = run_code.asked_for(request, stored)
    found, space = run_code.sources_of(asked, code), Space(asked.params)
    asked = asked if code else code_space.detect(asked, found)
    jobs = requests.check(asked, space)
    partial.check(request.only_folds, asked)
    labels.check(request.tags, request.note)
    if asked.mlflow:
        from isorun.export.mlflow.sender import require_mlflow

        require_mlflow()
    chosen = {
        **search_choices.defaults(asked, space, before),
        # A refit or a warm start takes its values from a result, where dicts have their own keys again.
        "params": to_stored(asked.params),
        "points": to_stored(warm_start.points(asked, space, before, Store(request.store))),
        "mlflow": asked.mlflow and without_password(asked.mlflow),
    }
    settings = backend.fit(replace(asked, **chosen), jobs)
    if stored:
        changes += resume.check_settings(name, stored.settings, settings, request.allow_changes)
    prints = run_code.fingerprints_of(settings, found, stored, code)
    if stored:
        changes += resume.check_inputs(
            name, stored, prints, request.allow_changes, run_code.last_stored(request, stored)
        )
    created, notes = (stored.created, stored.notes) if stored else (time.time(), [])
    header = Header(settings, prints, RunStatus.RUNNING, None, created, notes)
    learnt = (
        warm_start.comparable_trials(header, space, Store(request.store))
        if settings.from_run and not stored
        else []
    )
    header.settings = replace(settings, points=[]) if learnt else header.settings
    header.code, header.version = (stored.code, stored.version) if stored else (0, 1)
    return Checked(header, found, stored is not None, changes, jobs, learnt, code)


def _stem(settings: Settings) -> str:
    """The start of an unnamed run's name."""
    if (worker := WorkerRef.parse(settings.worker)).is_pickle:
        return function_file.read_label(worker.target).name
    words = settings.command or [worker.target]
    word = next((word for word in words if word.endswith(".py")), words[0])
    return os.path.basename(word).removesuffix(".py")


@contextmanager
def open_run(
    request: RunRequest, observer: Observer, plan: Callable[[RunState], Plan] = plan_for
) -> Iterator[RunState]:
    """Create or resume a run, and hold it. Raises BusyError if another process does.

    `plan` makes the run's plan. Only a grid or a search, the default, announces its start.
    """
    store = Store(request.store)
    new_store = not os.path.lexists(store.path)
    with ExitStack() as stack:
        checked = None
        if request.overwrite:
            overwrite.check_request(request)
        if request.overwrite or request.name is None or not os.path.exists(store.folder(request.name).ledger):
            checked = check(request, None)
        if request.name is None:
            assert checked is not None
            stem = _stem(checked.header.settings)
            if earlier_part := partial.earlier_part(store, stem, checked.header):
                request = replace(request, name=earlier_part.name)
            folder = earlier_part or store.create_named_after(stem)
        else:
            drafts.sweep(store.path)
            folder = store.create(request.name)
        if request.overwrite and checked and os.path.exists(folder.ledger):
            folder = overwrite.successor(folder, checked.header)
        stack.enter_context(Lock(folder.lock, f"The run {folder.name}"))
        if not os.path.exists(folder.ledger):
            stack.enter_context(_removed_if_refused(folder, store if new_store else None))
        stack.enter_context(overwrite.replacing(folder, observer))
        ledger = stack.enter_context(closing(LedgerWriter(folder.ledger)))
        if (stored := ledger.header()) or checked is None:
            checked = check(request, stored)
        if secrets.found_in(checked.header.settings.given_values):
            # A resume needs them, so the ledger holds them. The store may be one that is shared.
            with suppress(PermissionError):
                folder.path.chmod(0o700)
        if checked.header.settings.task in (*CALL_TASKS, "predict"):  # Nothing resumes those.
            ledger.skip_disk_waits()
        checked = _stored(folder, checked, request, stored)
        run = _open_state(folder, ledger, checked, request, observer, plan)
        if run.settings.mlflow:
            from isorun.runs.mlflow_logging import logging_to_mlflow

            stack.enter_context(logging_to_mlflow(run, request.given.get("mlflow") or run.settings.mlflow))
        yield run


def _stored(folder: RunFolder, checked: Checked, request: RunRequest, stored: Header | None) -> Checked:
    """Bring the function, the data from memory and the code into the run's folder."""
    for tries_left in (2, 1, 0):
        stored_function.keep(folder, checked.header, checked.sources)
        stored_data.keep(folder, checked.header)
        try:
            code = run_code.keep(folder, checked.header, checked.sources, checked.changes, checked.code)
            break
        except snapshot.EditedMeanwhileError:
            if not tries_left:
                raise
            checked = check(request, stored)
    return checked._replace(code=code)


@contextmanager
def _removed_if_refused(folder: RunFolder, new_store: Store | None) -> Iterator[None]:
    """Leave no new run behind if it is refused before any job starts, as by a cluster that is down."""
    try:
        yield
    except UsageError:
        if not os.path.exists(folder.path / ATTEMPTS_FOLDER):
            files.remove(folder.path)
            snapshot.sweep(folder.path.parent)
            if new_store:
                new_store.remove_if_empty()
        raise


def _open_state(
    folder: RunFolder,
    ledger: LedgerWriter,
    checked: Checked,
    request: RunRequest,
    observer: Observer,
    plan: Callable[[RunState], Plan],
) -> RunState:
    if checked.header.settings.tensorboard:
        from isorun.export.tensorboard import TensorBoardWriter

        observer = Observers(observer, TensorBoardWriter(folder.path, observer.warn))
    run = RunState(folder, ledger, checked.header, checked.sources, observer, checked.code)
    run.only_folds = request.only_folds
    stop_requests.clear(folder)
    labels.change(folder, request.tags, note=request.note)
    run.adopt()
    partial.number_only_jobs(run)
    run.add_repeats()
    run.measure_finished()
    if request.retry_failed:
        run.reopen_failed()
    if checked.changes:
        files.remove(folder.cache)
        run.drop_checkpoints()
    if checked.learnt:
        earlier.save(folder, checked.learnt)
        run.say(
            f"Learning from {plural(len(checked.learnt), 'trial')} of {run.settings.from_run}. "
            f"They are not trained again and not ranked here, "
            f"so compare the two runs' best with {spelling.verb('compare')}."
        )
    run.plan = plan(run)
    resume.say_which_code_runs(run, request, checked.changes)
    at_once = backend.jobs_at_once(run.settings)
    run.share = 1 / at_once if at_once else 0.0
    run.commit()
    if plan is not plan_for:
        return run
    left = plural(run.plan.jobs_left(), "job")
    pace = f"up to {at_once} at once, " if at_once else ""
    verb = f"Resuming {folder.name}: {run.done:,} done," if checked.resumed else f"Starting {folder.name}:"
    observer.note(f"{verb} {left} to run, {pace}{plural(run.settings.threads or 1, 'thread')} each.")
    return run


def supervise(
    runs: list[RunState],
    observer: Observer,
    interrupts: Interrupts,
    templates: Templates | None = None,
    refill: Callable[[list[RunResult]], list[RunState]] | None = None,
) -> list[RunResult]:
    """Carry open runs out, side by side, and return their results.

    With `refill`, each result goes there instead as soon as its run ends, and the runs that it returns join
    the others. That needs the local backend.
    """
    with closing(backend.launcher_for(runs, templates, lambda: interrupts.count)) as launcher:
        supervisor = Supervisor(runs, launcher, observer, interrupts)
        left = supervisor.run((lambda ended: refill(list(map(_result, ended)))) if refill else None)
    return list(map(_result, left))


def _result(run: RunState) -> RunResult:
    failed = any(trial.status is Status.FAILED for trial in run.trials)
    if run.header.status is RunStatus.COMPLETE and not failed:
        files.remove(run.folder.cache)
        files.remove(run.folder.all_checkpoints)
    return RunResult(run.folder, run.header, run.trials)
