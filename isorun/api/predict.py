"""`isorun.predict`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Unpack

from isorun.api import memory_data, session
from isorun.api.arguments import as_text, check_keywords
from isorun.api.keywords import Data, MachineOptions, PathLike
from isorun.config.options import absolute, parse_options
from isorun.core.spelling import in_python_terms
from isorun.display import embedded
from isorun.errors import UsageError
from isorun.pickling import send


def predict(
    name: PathLike,
    data: Data,
    *,
    trial: int | None = None,
    worker: Callable[..., Any] | PathLike | None = None,
    columns: str | Sequence[str] | Mapping[str, str] | None = None,
    vote: bool = False,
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
            run's own. A function gets a DataFrame or an array as it was given.
        columns: The columns to return, as for `isorun predict --columns`.
        vote: Take the majority of the folds' labels in place of the mean.
    """
    from isorun.predictions.write import to_frame
    from isorun.trained.predict import command
    from isorun.trained.predict.columns import parse as parse_columns

    with in_python_terms(), ExitStack() as stack:
        check_keywords(MachineOptions.__annotations__, options, "predict")
        given = parse_options(options, os.getcwd())
        in_memory = memory_data.is_in_memory(data)
        if not in_memory and not os.path.exists(path := absolute(as_text(data, "data"), os.getcwd())):
            raise UsageError(f"{path} does not exist. Check the path.")
        if trial is not None and not hasattr(trial, "__index__"):
            raise UsageError("trial must be a trial's number, such as result.best.number.")
        wanted = None if columns is None else parse_columns(columns)
        scratch = stack.enter_context(session.scratch())
        sent = send.predictor(worker, scratch).settings if callable(worker) else {}
        model = command.find_model(
            as_text(name, "name"),
            None if store is None else as_text(store, "store"),
            trial,
            sent.pop("worker", None) or (None if worker is None else as_text(worker, "worker")),
        )
        if sent:
            model = model._replace(import_path=tuple(sent.pop("import_path")))
            given |= sent
        if in_memory:
            path = memory_data.write(data, scratch, command.first_member(model).worker, training=False)
        with embedded.for_host(quiet) as observer:
            table = session.interruptibly(
                lambda interrupts: command.predict(
                    model, path, given, observer, interrupts, session.templates(), wanted=wanted, vote=vote
                )
            )
    return memory_data.aligned(to_frame(table or []), data, path) if in_memory else to_frame(table or [])
