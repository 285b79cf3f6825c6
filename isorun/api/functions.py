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
    """Train a model, or a grid of them, with each fold in a fresh process.

    `worker` is a function that takes a `Job`, or what `isorun run` takes: a file, a built-in's name or
    a TOML file. `params` has one value for each parameter, and `grid` a list of values for each.
    A `name` that exists resumes that run. Failed jobs raise nothing: see `Result.ok`.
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

    `space` has, for each parameter, a list of choices or a range such as "log:1e-4..1e-1".
    The rest is as for `run`.
    """
    table = {**options, "params": params, "space": space, "command": command, "name": name, "store": store}
    return _start("search", worker, table, allow_changes, retry_failed, quiet)


def resume(
    name: str,
    *,
    store: PathLike | None = None,
    allow_changes: bool = False,
    retry_failed: bool = False,
    quiet: bool = False,
    **options: Unpack[SearchOptions],
) -> Result:
    """Carry a run on, from its stored settings and its stored function. `trials` is a total."""
    with in_python_terms():
        folder = _existing(name, store)
        given = parse_options(options, os.getcwd())
        return _carry_out(
            RunRequest(given, folder.name, str(folder.path.parent), allow_changes, retry_failed), quiet
        )


def load(name: str, *, store: PathLike | None = None) -> Result:
    """A stored run as it stands now, even while it runs. None of the run's code is loaded."""
    with in_python_terms():
        return Result._of(read(_existing(name, store)))


def predict(
    name: PathLike,
    data: PathLike,
    *,
    trial: int | None = None,
    worker: PathLike | None = None,
    store: PathLike | None = None,
    quiet: bool = False,
    **options: Unpack[MachineOptions],
) -> Any:
    """A pandas DataFrame of the mean of the folds' predictions for the file or folder `data`.

    `name` is a run's name, a published folder, or the TOML file that publishes one.
    """
    from isorun.predict import command as predicting
    from isorun.predictions.write import to_frame

    with in_python_terms():
        _only(MachineOptions.__annotations__, options, "predict")
        given = parse_options(options, os.getcwd())
        if not os.path.exists(path := absolute(_text(data, "data"), os.getcwd())):
            raise UsageError(f"{path} does not exist. Check the path.")
        if trial is not None and not hasattr(trial, "__index__"):
            raise UsageError("trial must be a trial's number, such as result.best.number.")
        model = predicting.find_model(
            _text(name, "name"),
            None if store is None else _text(store, "store"),
            trial,
            None if worker is None else _text(worker, "worker"),
        )
        with embedded.for_host(quiet) as observer:
            columns = session.interruptibly(
                lambda interrupts: predicting.predict(
                    model, path, given, observer, interrupts, session.templates()
                )
            )
    return to_frame(columns or [])


def _only(known: Collection[str], options: Mapping[str, Any], verb: str) -> None:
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
        return _carry_out(request, quiet, opened=stack.close)


def _carry_out(request: RunRequest, quiet: bool, opened: Callable[[], object] = lambda: None) -> Result:
    with embedded.for_host(quiet) as observer, runs.open_run(request, observer) as run:
        opened()
        try:
            return Result._of(session.supervise(run, observer))
        except (KeyboardInterrupt, SystemExit, IsorunError) as error:
            folder = run.folder
            store = "" if folder.path.parent == Store().path else f", store={str(folder.path.parent)!r}"
            error.add_note(f"Finished jobs are kept. To carry on: isorun.resume({folder.name!r}{store})")
            raise
