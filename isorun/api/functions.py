"""`isorun.run`, `search`, `resume`, `load` and `predict`: the command line's verbs as functions."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Unpack

import isorun
from isorun.api import session
from isorun.api.keywords import MachineOptions, PathLike, RunOptions, SearchOptions, in_python_terms
from isorun.api.result import Result
from isorun.config.options import absolute, parse_options, suggestion, text
from isorun.config.request import RunRequest, gather
from isorun.display import embedded
from isorun.errors import IsorunError, UsageError
from isorun.pickling import inspect, send
from isorun.results.result import read
from isorun.runs import open as runs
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
    allow_changes: bool = False,
    retry_failed: bool = False,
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
        allow_changes: Resume even though the code, data or parameters have changed.
        retry_failed: On a resume, run the failed jobs again.
        quiet: Show no progress.
        options: The flags of `isorun run`, as in folds=5, timeout="30m" or max_memory="4G".

    A failed job raises nothing, so check `Result.ok`. Bad arguments raise `UsageError`.
    """
    table = {**options, "params": params, "grid": grid, "command": command, "name": name, "store": store}
    return _start("run", worker, table, allow_changes, retry_failed, quiet)


def search(
    worker: Worker | None = None,
    *,
    space: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    command: Sequence[PathLike] | None = None,
    name: str | None = None,
    store: PathLike | None = None,
    allow_changes: bool = False,
    retry_failed: bool = False,
    quiet: bool = False,
    **options: Unpack[SearchOptions],
) -> Result:
    """Search for the best parameters, with each fold of each trial in a fresh process.

        result = isorun.search(train, space={"lr": "log:1e-4..1e-1"}, trials=30, minimize="val_loss")

    `space` gives each parameter a list of choices or a range, and `params` fixes the others.
    `options` are the flags of `isorun search`. The other arguments are those of `isorun.run`.
    """
    table = {**options, "params": params, "space": space, "command": command, "name": name, "store": store}
    return _start("search", worker, table, allow_changes, retry_failed, quiet)


def resume(
    name: str,
    *,
    worker: Callable[..., Any] | None = None,
    store: PathLike | None = None,
    allow_changes: bool = False,
    retry_failed: bool = False,
    quiet: bool = False,
    **options: Unpack[SearchOptions],
) -> Result:
    """Continue a stopped run, with its stored settings and worker. Finished jobs are kept.

    `options` replace stored settings. `trials` is a total, so raise it to extend a search.
    A function from a notebook is stored with its run: to use an edited one, pass it as `worker`, with
    `allow_changes=True`.
    """
    with in_python_terms(), ExitStack() as stack:
        folder = _existing(name, store)
        given = parse_options(options, os.getcwd())
        if worker is not None:
            given |= send.worker(worker, stack.enter_context(session.scratch())).settings
        return _open_and_supervise(
            RunRequest(given, folder.name, str(folder.path.parent), allow_changes, retry_failed), quiet
        )


def load(name: str, *, store: PathLike | None = None) -> Result:
    """Read a stored run, also while it is running. This runs none of the run's code."""
    with in_python_terms():
        return Result._of(read(_existing(name, store)))


def predict(
    name: PathLike,
    data: PathLike,
    *,
    trial: int | None = None,
    worker: PathLike | None = None,
    columns: str | Sequence[str] | Mapping[str, str] | None = None,
    vote: bool = False,
    store: PathLike | None = None,
    quiet: bool = False,
    **options: Unpack[MachineOptions],
) -> Any:
    """Predict the rows of a file or folder, and return the mean over the folds as a pandas DataFrame.

    Args:
        name: A run's name, a published model's folder, or the TOML file that publishes one.
        data: The file or folder to predict.
        trial: The number of the trial whose models to use. The default is the best trial.
        worker: A file whose `predict(model_dir, data)` to use in place of the run's own.
    """
    from isorun.predict import command as predicting
    from isorun.predict.columns import parse as parse_columns
    from isorun.predictions.write import to_frame

    with in_python_terms():
        _check_keywords(MachineOptions.__annotations__, options, "predict")
        given = parse_options(options, os.getcwd())
        if not os.path.exists(path := absolute(_text(data, "data"), os.getcwd())):
            raise UsageError(f"{path} does not exist. Check the path.")
        if trial is not None and not hasattr(trial, "__index__"):
            raise UsageError("trial must be a trial's number, such as result.best.number.")
        wanted = None if columns is None else parse_columns(columns)
        model = predicting.find_model(
            _text(name, "name"),
            None if store is None else _text(store, "store"),
            trial,
            None if worker is None else _text(worker, "worker"),
        )
        with embedded.for_host(quiet) as observer:
            table = session.interruptibly(
                lambda interrupts: predicting.predict(
                    model, path, given, observer, interrupts, session.templates(), wanted=wanted, vote=vote
                )
            )
    return to_frame(table or [])


def _check_keywords(known: Collection[str], options: Mapping[str, Any], verb: str) -> None:
    for key in (key for key in options if key not in known):
        raise UsageError(f"isorun.{verb} has no option {key[:60]!r}. {suggestion(key, known)}")


def _text(value: object, what: str) -> str:
    try:
        return text(value)
    except ValueError:
        raise UsageError(f"{what} must be text or a path, and cannot be {reprlib.repr(value)}.") from None


def _existing(name: str, store: PathLike | None) -> RunFolder:
    return Store(None if store is None else _text(store, "store")).existing(_text(name, "name"))


def _start(
    mode: str,
    worker: Worker | None,
    table: dict[str, Any],
    allow_changes: bool,
    retry_failed: bool,
    quiet: bool,
) -> Result:
    with in_python_terms(), ExitStack() as stack:
        if worker is None or isinstance(worker, str | os.PathLike):
            request = gather(mode, {**table, "worker": worker})
            if request.given.get("worker"):
                request.given["import_path"] = inspect.import_path()
        else:
            request = gather(mode, table)
            request.given |= send.worker(worker, stack.enter_context(session.scratch())).settings
        request.allow_changes, request.retry_failed = allow_changes, retry_failed
        return _open_and_supervise(request, quiet, opened=stack.close)


def _open_and_supervise(
    request: RunRequest, quiet: bool, opened: Callable[[], object] = lambda: None
) -> Result:
    with embedded.for_host(quiet) as observer, runs.open_run(request, observer) as run:
        opened()
        try:
            return Result._of(session.supervise(run, observer))
        except (KeyboardInterrupt, SystemExit, IsorunError) as error:
            folder = run.folder
            store = "" if folder.path.parent == Store().path else f", store={str(folder.path.parent)!r}"
            error.add_note(f"Finished jobs are kept. To carry on: isorun.resume({folder.name!r}{store})")
            raise
