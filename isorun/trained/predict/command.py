"""Predicts a file, or scores a model on it, with a child for each of the model's folds."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from isorun.core.observer import Observer
from isorun.core.worker_ref import WorkerRef
from isorun.errors import BusyError, IsorunError
from isorun.inputs import functions
from isorun.launch.templates import Templates
from isorun.results import outputs
from isorun.results.result import RunResult, read
from isorun.runs.open import supervise
from isorun.store.folders import MANIFEST_FILE, RunFolder
from isorun.supervisor.interrupts import Interrupts
from isorun.system.scratch import scratch
from isorun.trained import find, own_code
from isorun.trained.predict import answers, columns, input_check, steps
from isorun.trained.published import Model

if TYPE_CHECKING:
    from isorun.loader.predictions import Columns

_Found = TypeVar("_Found")
_TRIES = 5


class Task(NamedTuple):
    model: Model
    data: str
    # Parsed machine and limit options.
    options: Mapping[str, Any]
    # Whether whole numbers are classes, if the user said.
    vote: bool | None = None
    # Whether to go on where the input is unlike the training data, or an upgrade cannot be checked.
    unchecked: bool = False


class Predicted(NamedTuple):
    # In the input's order.
    columns: Columns
    # Their rows in the input, if ids show those.
    rows: Any
    # The columns that repeat the input's.
    ids: list[str]


def predict(
    task: Task,
    observer: Observer,
    interrupts: Interrupts,
    templates: Templates | None = None,
    wanted: columns.Wanted | None = None,
) -> Predicted | None:
    """None means interrupted."""

    def attempt(task: Task) -> Predicted | None:
        with scratch() as folder:
            reordered = None if task.unchecked else input_check.check(task.data, task.model.about, folder)
            found = _predict(task, observer, interrupts, templates, wanted)
            if not (found and reordered):
                return found
            try:
                again = _predict(task._replace(data=str(reordered)), observer, interrupts, templates, wanted)
            except IsorunError:
                return found  # The worker cannot read the training order, so it does not expect that.
        if again:
            input_check.require_same(found.columns, again.columns, task.data)
        return again and found

    return _of_one_model(task, observer, attempt)


def _of_one_model(task: Task, observer: Observer, attempt: Callable[[Task], _Found | None]) -> _Found | None:
    """Start again if the model was replaced meanwhile, as some folds may have read the new one."""
    for _ in range(_TRIES):
        model = task.model
        try:
            if (found := attempt(task)) is None or model.is_current():
                return found
        except (IsorunError, OSError):
            if model.is_current():
                raise
        assert model.again
        new = model.again()
        observer.note("The model was replaced meanwhile, so this starts again with the new one.")
        is_sent = WorkerRef.parse(model.worker).is_pickle
        task = task._replace(model=new._replace(import_path=model.import_path) if is_sent else new)
    raise BusyError(f"The model was replaced {_TRIES} times while it was being used. Try again later.")


def _predict(
    task: Task,
    observer: Observer,
    interrupts: Interrupts,
    templates: Templates | None,
    wanted: columns.Wanted | None,
) -> Predicted | None:
    with _scored(task, "predict", observer, interrupts, templates) as result:
        if result is None:
            return None
        import numpy as np

        from isorun.predictions import format as stored

        with np.load(steps.output(result, steps.PREDICTIONS_FILE)) as file:
            made, rows = stored.from_npz(file), file.get("rows")
    if not wanted:
        return Predicted(made.columns(), rows, made.ids or [])
    about = first_member(task.model).about
    reading = about.get("params") if (about["worker"] or {"built_in": None}).get("built_in") else None
    own = {name for name, _ in made.columns()}.difference(made.ids or ())
    chosen = columns.select(made.columns(), wanted, task.data, reading or {}, rows)
    return Predicted(chosen, rows, [name for name, source in wanted if source not in own])


def evaluate(
    task: Task, observer: Observer, interrupts: Interrupts, templates: Templates | None = None
) -> dict[str, Any] | None:
    """The document that `isorun evaluate --json` prints. None means interrupted."""
    return _of_one_model(task, observer, lambda task: _evaluate(task, observer, interrupts, templates))


def _evaluate(
    task: Task, observer: Observer, interrupts: Interrupts, templates: Templates | None
) -> dict[str, Any] | None:
    with _scored(task, "evaluate", observer, interrupts, templates) as result:
        if result is None:
            return None
        job = result.trials[-1].jobs[0]
        scores = {n: v for n, v in job.to_dict()["metrics"].items() if n not in job.attempts[-1].measured}
        rows = steps.findings(result)["rows"]
    if not scores:
        raise IsorunError("The worker's evaluate returned no numbers. Return a dict of them.")
    return {"data": task.data, "rows": rows, "version": task.model.about.get("version"), "metrics": scores}


@contextmanager
def _scored(
    task: Task, name: str, observer: Observer, interrupts: Interrupts, templates: Templates | None
) -> Iterator[RunResult | None]:
    """`name` is the children's task. Their files last as long as the context."""
    model, doing = task.model, {"predict": "Prediction", "evaluate": "Evaluation"}[name]
    if model.members is None and not WorkerRef.parse(model.worker).is_pickle:
        for function in dict.fromkeys(("predict", name)):
            functions.require(find.sources_of(model), function, doing.lower())
    for warning in model.warnings:
        observer.warn(warning)
    labels = steps.Labels(observer)
    with scratch() as place, ExitStack() as stack:
        templates = templates or stack.enter_context(closing(Templates()))
        check = answers.require_same(model, task.options, observer, task.unchecked or name == "evaluate")
        answers.carry_out(check, interrupts, templates)
        folder = RunFolder(place / name)
        given = {**task.options, "task": name, "data": task.data}
        with steps.open_scoring(model, steps.steps(model, folder, task.vote), folder, given, labels) as run:
            # The result needs NumPy, which can load while the template does.
            threading.Thread(target=importlib.import_module, args=["numpy"]).start()
            [result] = supervise([run], labels, interrupts, templates)
        attempts = (attempt for trial in result.trials for job in trial.jobs for attempt in job.attempts)
        if any(task.data in attempt.changed_inputs for attempt in attempts):
            raise IsorunError(
                f"{task.data} changed while the folds read it, so nothing was written. Try again."
            )
        if not interrupts.count and (trouble := steps.trouble(result, with_log=False)):
            raise IsorunError(f"{doing} failed, and nothing was written: {trouble}.")
        if not interrupts.count:
            own_code.note_files_used(result, model.code)
            own_code.refuse_changed_files(result, model.needs, model.folders, model.cwd, task.data)
            if name == "predict":
                answers.record_prediction(model, task.data, result)
        yield None if interrupts.count else result


def refuse_output(path: Path, task: Task) -> None:
    """Refuse to write over an input of this prediction, or of the run that trained the model."""
    outputs.refuse_input(path, [task.data, WorkerRef.parse(task.model.worker).target])
    first = Path(task.model.folders[0])
    if (first.parent / MANIFEST_FILE).exists():
        outputs.of_published(path, first.parent)
    elif path.exists():
        outputs.of_run(path, read(RunFolder(first.parents[1])))


def _members(model: Model) -> list[Model]:
    from isorun.trained.ensemble.folder import members_of  # It imports NumPy, which would delay the template.

    return members_of(model)


def first_member(model: Model) -> Model:
    """The model itself or, of an ensemble, the member that lays out its predictions."""
    return model if model.members is None else _members(model)[0]


def count_models(model: Model) -> int:
    return sum(len(each.folders) for each in ([model] if model.members is None else _members(model)))
