"""`isorun.refit`, `ensemble`, `compare` and `publish`: from trials to the model that ships."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from isorun.api import session
from isorun.api.keywords import MachineOptions, PathLike
from isorun.api.result import Result
from isorun.config.options import names_for, parse_options, suggestion
from isorun.config.request import RunRequest
from isorun.core.spelling import in_python_terms
from isorun.display import embedded
from isorun.errors import UsageError
from isorun.results.result import RunResult
from isorun.runs.one_trial import Train, train_all

Source = str | Result


def refit(
    source: Source,
    *,
    name: str | None = None,
    trial: int | None = None,
    seeds: int | None = None,
    epochs: int | None = None,
    store: PathLike | None = None,
    allow_changes: bool = False,
    retry_failed: bool = False,
    quiet: bool = False,
    **options: Unpack[MachineOptions],
) -> Result:
    """Train a run's best trial on all rows, for the length that its folds found best.

    `source` is a `Result`, a run's name, or "NAME:N" for trial N. For an ensemble, every member is trained.
    `seeds` is how many models to train and average. The result's metrics are the cross-validated ones.
    """
    from isorun.trained.refit import command

    with in_python_terms():
        for key in options.keys() - set(names_for("refit")):
            raise UsageError(
                f"isorun.refit has no option {key[:60]!r}. {suggestion(key, names_for('refit'))}"
            )
        [reference], place = _references([source], store)
        if trial is not None and not hasattr(trial, "__index__"):
            raise UsageError("trial must be a trial's number, such as result.best.number.")
        given = parse_options(options, os.getcwd())
        request = command.RefitRequest(
            reference, name, place, trial, seeds, epochs, given, allow_changes, retry_failed
        )
        return Result._of(command.refit(request, _trainer(quiet)))


def ensemble(
    *sources: Source | Sequence[Source],
    name: str | None = None,
    metric: str | None = None,
    max_members: int | None = None,
    train_missing: bool = False,
    worker: PathLike | Mapping[str, PathLike] | None = None,
    include: Sequence[PathLike] = (),
    overwrite: bool = False,
    store: PathLike | None = None,
    quiet: bool = False,
) -> Result:
    """Blend trials, with weights chosen from their out-of-fold rows. See the result's `ensemble`.

    Each source is a `Result` or a run's name, for all its complete trials, or "NAME:N" for trial N.
    Nothing is trained, except that `train_missing` trains members again whose models were deleted.
    """
    from isorun.results import derived
    from isorun.trained.ensemble import command

    with in_python_terms():
        references, place = _references(sources, store)
        workers = (
            {run: os.fspath(own) for run, own in worker.items()}
            if isinstance(worker, Mapping)
            else _path(worker)
        )
        request = command.EnsembleRequest(
            references, name, place, metric, max_members, workers, _paths(include), overwrite
        )
        result = command.build(request, _trainer(quiet) if train_missing else None)
    with embedded.for_host(quiet) as observer:
        for line in derived.warnings(result):
            observer.note(line)
    return Result._of(result)


def compare(
    *sources: Source | Sequence[Source], metric: str | None = None, store: PathLike | None = None
) -> dict[str, Any]:
    """The difference between every two trials, with its 95% interval, as `isorun compare --json` gives it.

    Each source is a `Result` or a run's name, for its best trial, or "NAME:N" for trial N.
    """
    from isorun.trained.compare import command

    with in_python_terms():
        return command.compare(*_references(sources, store), metric)


def publish(
    source: Source,
    folder: PathLike,
    *,
    trial: int | None = None,
    worker: PathLike | None = None,
    include: Sequence[PathLike] = (),
    overwrite: bool = False,
    store: PathLike | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Copy a run's models and code into `folder`, which then needs no isorun. Return its manifest."""
    from isorun.trained import publish_run

    with in_python_terms(), embedded.for_host(quiet) as observer:
        [reference], place = _references([source], store)
        return publish_run.publish(
            reference,
            os.fspath(folder),
            observer,
            store=place,
            trial=trial,
            worker=_path(worker),
            include=_paths(include),
            overwrite=overwrite,
        )


def _references(sources: Sequence[Any], store: PathLike | None) -> tuple[list[str], str | None]:
    """The sources as text, and their store, which a `Result` knows itself."""
    flat = [each for source in sources for each in (source if isinstance(source, list | tuple) else [source])]
    if not all(isinstance(each, str | RunResult) for each in flat):
        raise UsageError('Give each run as a Result, by its name, or as "NAME:N" for trial N.')
    stores = {str(each.dir.parent) for each in flat if isinstance(each, RunResult)}
    stores |= set() if store is None else {os.path.abspath(os.path.expanduser(store))}
    if len(stores) > 1:
        raise UsageError(f"The runs must be in one store, and these differ: {', '.join(sorted(stores))}.")
    return [each if isinstance(each, str) else each.name for each in flat], next(iter(stores), None)


def _path(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)


def _paths(paths: Sequence[PathLike]) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _trainer(quiet: bool) -> Train:
    def train(requests: list[RunRequest]) -> list[RunResult]:
        with embedded.for_host(quiet) as observer:
            return session.interruptibly(
                lambda interrupts: train_all(requests, observer, interrupts, session.templates())
            )

    return train
