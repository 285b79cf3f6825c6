"""`isorun.predict`, `isorun.evaluate` and `isorun.load_model`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Unpack

from isorun.api import memory_data, session
from isorun.api.arguments import as_text, check_keywords
from isorun.api.keywords import Data, MachineOptions, PathLike
from isorun.config.options import absolute, parse_options
from isorun.core.spelling import in_python_terms
from isorun.display import embedded
from isorun.errors import UsageError
from isorun.pickling import send

if TYPE_CHECKING:
    from isorun.trained.predict.command import Task

Worker = Callable[..., Any] | PathLike


def predict(
    name: PathLike,
    data: Data,
    *,
    trial: int | None = None,
    worker: Worker | Mapping[str, Worker] | None = None,
    columns: str | Sequence[str] | Mapping[str, str] | None = None,
    unchecked: bool = False,
    vote: bool | None = None,
    store: PathLike | None = None,
    quiet: bool = False,
    **options: Unpack[MachineOptions],
) -> Any:
    """Predict with each fold's model, and return the mean as a pandas DataFrame.

    Args:
        name: A run's name, a published model's folder, or the TOML file that publishes one.
        data: A file, a folder, a DataFrame or an array. The result keeps a DataFrame's index.
        trial: The number of the trial whose models to use. The default is the best trial.
        worker: A function `predict(model_dir, data)`, or a file that defines one, to use in place of the
            run's own. A function gets a DataFrame or an array as it was given. For an ensemble, a dict
            gives one for each run.
        columns: The columns to return, as for `isorun predict --columns`.
        unchecked: Skip the comparison of a table with the training data of a retrained worker of your own,
            and go on after an upgrade of libraries for which no earlier answers are at hand.
        vote: Whether whole numbers are classes, to vote on, or amounts, to average.
    """
    from isorun.loader.memory import labelled
    from isorun.loader.predictions import to_frame
    from isorun.trained.predict import command
    from isorun.trained.predict.columns import parse as parse_columns

    with _task("predict", name, data, trial, None, worker, vote, store, options) as task:
        wanted = None if columns is None else parse_columns(columns)
        with embedded.for_host(quiet) as observer:
            found = session.interruptibly(
                lambda interrupts: command.predict(
                    task._replace(unchecked=unchecked), observer, interrupts, session.templates(), wanted
                )
            )
    table, rows, _ = found or ([], None, [])
    return labelled(to_frame(table), rows, data, task.data)


def evaluate(
    name: PathLike,
    data: Data,
    *,
    trial: int | None = None,
    version: int | None = None,
    worker: PathLike | Mapping[str, PathLike] | None = None,
    vote: bool | None = None,
    store: PathLike | None = None,
    quiet: bool = False,
    **options: Unpack[MachineOptions],
) -> dict[str, Any]:
    """Score a model on labelled data with its worker's `evaluate`, as `isorun evaluate --json` does.

    The scores are under "metrics". `version` is an older version of a model that `retrain` publishes. The
    other arguments are those of `predict`.
    """
    from isorun.trained.predict import command

    with (
        _task("evaluate", name, data, trial, version, worker, vote, store, options) as task,
        embedded.for_host(quiet) as observer,
    ):
        found = session.interruptibly(
            lambda interrupts: command.evaluate(task, observer, interrupts, session.templates())
        )
    return {"model": os.fspath(name), **(found or {})}


def load_model(
    name: PathLike,
    *,
    trial: int | None = None,
    version: int | None = None,
    store: PathLike | None = None,
    unchecked: bool = False,
) -> Any:
    """Load a run or a published folder into this process. Its `predict(data)` gives what `predict` gives."""
    from isorun.trained import find, load

    with in_python_terms():
        place = None if store is None else as_text(store, "store")
        return load.in_this_process(
            find.find_model(as_text(name, "name"), place, trial, None, version), unchecked
        )


@contextmanager
def _task(
    verb: str,
    name: PathLike,
    data: Data,
    trial: int | None,
    version: int | None,
    worker: Any,
    vote: bool | None,
    store: PathLike | None,
    options: Mapping[str, Any],
) -> Iterator[Task]:
    from isorun.trained import find
    from isorun.trained.predict import command

    with in_python_terms(), session.scratch() as scratch:
        check_keywords(MachineOptions.__annotations__, options, verb)
        given = parse_options(options, os.getcwd())
        in_memory = memory_data.is_in_memory(data)
        if not in_memory and not os.path.exists(path := absolute(as_text(data, "data"), os.getcwd())):
            raise UsageError(f"{path} does not exist. Check the path.")
        if trial is not None and not hasattr(trial, "__index__"):
            raise UsageError("trial must be a trial's number, such as result.best.number.")
        workers: dict[str, str] = {}
        sent: dict[str, Any] = {}
        for number, (run, own) in enumerate(
            (worker if isinstance(worker, Mapping) else {"": worker}).items()
        ):
            if callable(own):
                sent = send.predictor(own, scratch / f"function-{number}").settings
                workers[getattr(run, "name", run)] = sent.pop("worker")
            elif own is not None:
                workers[getattr(run, "name", run)] = as_text(own, "worker")
        place = None if store is None else as_text(store, "store")
        model = find.find_model(
            as_text(name, "name"), place, trial, workers.get("", workers or None), version
        )
        if sent:
            model = model._replace(import_path=tuple(sent.pop("import_path")))
            given |= sent
        if in_memory:
            path = memory_data.write(data, scratch, command.first_member(model).about, exact=bool(sent))
        yield command.Task(model, path, given, vote)
