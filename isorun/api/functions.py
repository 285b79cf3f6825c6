"""`isorun.run`, `search`, `resume` and `load`: the command line's verbs as functions."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Unpack

import isorun
from isorun.api import memory_data, session
from isorun.api.arguments import as_text
from isorun.api.keywords import PathLike, RunOptions, SearchOptions
from isorun.api.result import Result
from isorun.config.options import parse_options
from isorun.config.request import RunRequest, gather
from isorun.core.spelling import in_python_terms
from isorun.display import embedded
from isorun.errors import IsorunError, UsageError
from isorun.pickling import inspect, send
from isorun.pickling.live import settings as library_settings
from isorun.results.result import read
from isorun.runs import open as runs
from isorun.runs.on_finish import afterwards
from isorun.store.folders import RunFolder, Store

Worker = Callable[[isorun.Job], Any] | PathLike


def run(
    worker: Worker | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    grid: Mapping[str, Any] | None = None,
    command: Sequence[PathLike] | None = None,
    name: str | None = None,
    store: PathLike | None = None,
    overwrite: bool = False,
    allow_changes: bool = False,
    retry_failed: bool = False,
    fold: int | Sequence[int] = (),
    tag: str | Sequence[str] = (),
    note: str | None = None,
    queue: bool = False,
    on_finish: str | None = None,
    quiet: bool = False,
    **options: Unpack[RunOptions],
) -> Result:
    """Train one model, or a grid of them, with each fold in a fresh process.

        result = isorun.run(train, grid={"units": [32, 64]}, folds=5, minimize="val_loss")
        print(result.best.params)

    Args:
        worker: A function that takes a `Job`, the path of a Python or TOML file, or "tabular" or "image".
        params: One value for each parameter. The worker reads them from `job.params`.
        grid: A list of values for each parameter. Every combination is trained.
        command: A script to run in place of a worker, as in ["python", "train.py"].
        name: The run's name. If a run of this name exists, it is resumed.
        store: The folder that holds the runs. The default is ./isorun-runs.
        overwrite: Start afresh, and replace the run of that name if this one succeeds.
        allow_changes: Resume even though the code, data or parameters have changed.
        retry_failed: On a resume, run the failed jobs again.
        fold: Train only this fold, or these, for now. The same call without it trains the rest.
        tag: Labels to find the run by. `note` is a text to keep with it.
        queue: Return at once, and train in the background after the runs queued earlier. See `isorun.wait`.
        on_finish: A shell command to run at the end, with the run's JSON as its input.
        quiet: Show no progress.
        options: The flags of `isorun run`, as in folds=5, timeout="30m" or max_memory="4G".
            `data` may also be a DataFrame or an array, which is stored with the run.

    A failed job raises nothing, so check `Result.ok`. Bad arguments raise `UsageError`.
    """
    table = {**options, "params": params, "grid": grid, "command": command, "name": name, "store": store}
    extras = _extras(fold, tag, note, on_finish)
    return _start("run", worker, table, overwrite, allow_changes, retry_failed, quiet, queue, extras)


def search(
    worker: Worker | None = None,
    *,
    space: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    command: Sequence[PathLike] | None = None,
    name: str | None = None,
    store: PathLike | None = None,
    overwrite: bool = False,
    allow_changes: bool = False,
    retry_failed: bool = False,
    tag: str | Sequence[str] = (),
    note: str | None = None,
    queue: bool = False,
    on_finish: str | None = None,
    quiet: bool = False,
    **options: Unpack[SearchOptions],
) -> Result:
    """Search for the best parameters, with each fold of each trial in a fresh process.

        result = isorun.search(train, space={"lr": "log:1e-4..1e-1"}, trials=30, minimize="val_loss")

    `space` gives each parameter a list of choices or a range, and `params` fixes the others.
    `options` are the flags of `isorun search`. The other arguments are those of `isorun.run`.
    """
    table = {**options, "params": params, "space": space, "command": command, "name": name, "store": store}
    extras = _extras((), tag, note, on_finish)
    return _start("search", worker, table, overwrite, allow_changes, retry_failed, quiet, queue, extras)


def resume(
    name: str,
    *,
    worker: Callable[..., Any] | None = None,
    store: PathLike | None = None,
    stored_code: bool = False,
    allow_changes: bool = False,
    retry_failed: bool = False,
    quiet: bool = False,
    **options: Unpack[SearchOptions],
) -> Result:
    """Continue a stopped run, with its stored settings and worker. Finished jobs are kept.

    `options` replace stored settings. `trials` is a total, so raise it to extend a search.
    A function from a notebook is stored with its run: to use an edited one, pass it as `worker`, with
    `allow_changes=True`. With `stored_code`, the run finishes with its own copies of edited files.
    """
    with in_python_terms(), ExitStack() as stack:
        folder = _existing(name, store)
        if memory_data.is_in_memory(options.get("data")):
            raise UsageError(
                "A run keeps its data. To change it, call isorun.run or isorun.search with its name."
            )
        given = parse_options(options, os.getcwd())
        if worker is not None:
            given |= send.worker(worker, stack.enter_context(session.scratch())).settings
        return _open_and_supervise(
            RunRequest(
                given,
                folder.name,
                str(folder.path.parent),
                allow_changes,
                retry_failed,
                stored_code=stored_code,
            ),
            quiet,
        )


def load(name: str, *, store: PathLike | None = None) -> Result:
    """Read a stored run, also while it is running. This runs none of the run's code."""
    with in_python_terms():
        return Result._of(read(_existing(name, store)))


def diff(name: str, other: str | None = None, *, store: PathLike | None = None) -> dict[str, Any]:
    """How a run's code, files, parameters and libraries differ from another run's, or from today's.

    Each name is a run's, or "NAME:N" for trial N. The result is what `isorun diff --json` prints.
    """
    from isorun.runs import diff as differ

    with in_python_terms():
        place = None if store is None else as_text(store, "store")
        return differ.diff(as_text(name, "name"), None if other is None else as_text(other, "other"), place)


def _existing(name: str, store: PathLike | None) -> RunFolder:
    return Store(None if store is None else as_text(store, "store")).existing(as_text(name, "name"))


def _extras(fold: Any, tag: str | Sequence[str], note: str | None, on_finish: str | None) -> dict[str, Any]:
    """The fields of a request that belong to one command."""
    folds = [
        each.__index__() if hasattr(each, "__index__") else each
        for each in (fold if hasattr(fold, "__len__") else [fold])
    ]
    tags = [tag] if isinstance(tag, str) else list(tag)
    return {
        "only_folds": folds,
        "tags": tags,
        "note": note,
        "on_finish": on_finish and as_text(on_finish, "on_finish"),
    }


def _start(
    mode: str,
    worker: Worker | None,
    table: dict[str, Any],
    overwrite: bool,
    allow_changes: bool,
    retry_failed: bool,
    quiet: bool,
    queue: bool,
    extras: dict[str, Any],
) -> Result:
    with in_python_terms(), ExitStack() as stack:
        data = table.pop("data") if memory_data.is_in_memory(table.get("data")) else None
        if worker is None or isinstance(worker, str | os.PathLike):
            request = gather(mode, {**table, "worker": worker})
            if request.given.get("worker"):
                request.given["import_path"] = inspect.import_path()
        else:
            request = gather(mode, table)
            request.given |= send.worker(worker, stack.enter_context(session.scratch())).settings
            request.given["library_settings"] = library_settings.chosen()
        if data is not None:
            scratch = stack.enter_context(session.scratch())
            request.given["data"] = memory_data.for_training(data, scratch, request.given.get("worker"))
        request.allow_changes, request.retry_failed = allow_changes, retry_failed
        request = replace(request, overwrite=overwrite, **extras)
        if queue:
            from isorun.queueing.commands import enqueue

            return Result._of(enqueue(request))
        return _open_and_supervise(request, quiet, opened=stack.close)


def _open_and_supervise(
    request: RunRequest, quiet: bool, opened: Callable[[], object] = lambda: None
) -> Result:
    with (
        embedded.for_host(quiet) as observer,
        afterwards(request.on_finish, observer) as ended,
        runs.open_run(request, observer) as run,
    ):
        ended.append(run.folder)
        opened()
        try:
            return Result._of(session.supervise(run, observer))
        except (KeyboardInterrupt, SystemExit, IsorunError) as error:
            folder = run.folder
            store = "" if folder.path.parent == Store().path else f", store={str(folder.path.parent)!r}"
            error.add_note(f"Finished jobs are kept. To carry on: isorun.resume({folder.name!r}{store})")
            raise
