"""Predicts with a run's trial or with a published model."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isorun.config import workers
from isorun.config.publishing import read_publishing
from isorun.core import spelling
from isorun.core.observer import Observer
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.errors import IsorunError, UsageError
from isorun.inputs import functions, source_scan
from isorun.launch.templates import Templates
from isorun.results.chosen_trial import finished_trial, outdated
from isorun.results.result import read
from isorun.runs.one_trial import edited_code, import_path
from isorun.runs.open import supervise
from isorun.store.folders import RunFolder, Store
from isorun.supervisor.interrupts import Interrupts
from isorun.trained import published
from isorun.trained.ensemble import folder as ensembles
from isorun.trained.predict import columns, steps
from isorun.trained.publish import stage
from isorun.trained.published import Model

if TYPE_CHECKING:
    from isorun.predictions.format import Columns


def find_model(name: str, store: str | None, trial: int | None, worker: str | None) -> Model:
    """`name` is a run's name, a published folder, or the TOML file that publishes one."""
    cwd = os.getcwd()
    if folder := _published(name, Store(store)):
        if trial is not None:
            raise UsageError(
                f"{name} is a published model, which has no trials. Leave {spelling.option('--trial')} out."
            )
        model = published.open_model(folder, cwd)
    elif (result := read(Store(store).existing(name))).ensemble:
        finished_trial(result, trial)
        stage.check_ensemble(result, own_code=worker is None)
        model = published.open_model(result.dir, cwd)
    else:
        settings = result._header.settings
        chosen = finished_trial(result, trial)
        folders = [str(job.dir) for job in chosen.jobs]
        place = settings.cwd if os.path.isdir(settings.cwd) else cwd
        model = Model(
            settings.worker,
            place,
            folders,
            tuple(import_path(result) if worker is None else settings.import_path),
            edited_code(result),
            params=chosen.params,
        )
        model = model._replace(warnings=outdated(name, chosen))
    if worker is not None:
        model = ensembles.as_weighted_folds(model) if ensembles.is_ensemble(model) else model
        worker = worker if WorkerRef.parse(worker).is_pickle else workers.normalise(worker, cwd)
        return model._replace(worker=worker, cwd=cwd, edited=())
    reference = WorkerRef.parse(model.worker)
    if model.worker is None or reference.is_pickle:
        raise UsageError(
            f"{name} was trained by {'a function' if model.worker else 'a command'}, with no worker file. "
            f"Give {spelling.option('--worker')} a file that defines predict(model_dir, data), or in Python "
            "that function itself."
        )
    if reference.is_file and not os.path.exists(reference.target):
        raise UsageError(
            f"The worker of {name}, {reference.target}, is gone. Give its new path as "
            f"{spelling.option('--worker')}."
        )
    return model


def _published(name: str, store: Store) -> Path | None:
    path = Path(os.path.expanduser(name))
    if name in store.names():
        return None
    if path.suffix.lower() == ".toml":
        publishing = read_publishing(str(path))
        live = publishing.live
        if publishing.is_fleet:
            raise UsageError(f"{name} has a model for each member of a fleet. Name one, as {live / 'VALUE'}.")
        if not live.exists():
            raise UsageError(f"Nothing is published at {live} yet. Run {spelling.verb('retrain')} first.")
        return live
    if os.path.exists(path / published.MANIFEST_FILE):
        return path
    if os.sep in name:
        raise UsageError(
            f"{name} is no published model, as it has no {published.MANIFEST_FILE}. For a run, give its "
            f"name, with {spelling.option('--store')} for its folder."
        )
    return None


def predict(
    model: Model,
    data: str,
    options: Mapping[str, Any],
    observer: Observer,
    interrupts: Interrupts,
    templates: Templates | None = None,
    *,
    wanted: columns.Wanted | None = None,
    vote: bool = False,
) -> Columns | None:
    """Average the folds' predictions and apply the worker's `finish`. None means interrupted."""
    settings = Settings(
        task="predict", worker=model.worker, cwd=model.cwd, import_path=list(model.import_path)
    )
    if not WorkerRef.parse(model.worker).is_pickle:
        functions.require(source_scan.inspect(settings), "predict", "prediction")
    for path in model.edited:
        observer.warn(f"{path} changed after training, and must still prepare its input as it did.")
    for warning in model.warnings:
        observer.warn(warning)
    labels = steps.Labels(observer)
    with tempfile.TemporaryDirectory(prefix="isorun-predict-", ignore_cleanup_errors=True) as scratch:
        folder = RunFolder(Path(scratch, "predict"))
        given = {**options, "task": "predict", "data": data}
        with steps.open_scoring(
            model, steps.steps(model, folder, vote=vote, weights=list(model.weights)), folder, given, labels
        ) as run:
            [result] = supervise([run], labels, interrupts, templates)
        if interrupts.count:
            return None
        if trouble := steps.trouble(result, with_log=False):
            raise IsorunError(f"Prediction failed, and nothing was written: {trouble}.")
        attempts = (attempt for trial in result.trials for job in trial.jobs for attempt in job.attempts)
        if any(data in attempt.changed_inputs for attempt in attempts):
            raise IsorunError(f"{data} changed while the folds read it, so nothing was written. Try again.")
        from isorun.predictions.format import Predictions

        predictions = Predictions.load(steps.output(result, steps.PREDICTIONS_FILE))
    table, reading = predictions.columns(), _table_params(model)
    if total := columns.dropped_rows(predictions.rows, data, reading):
        observer.warn(
            f"{data} has {total:,} rows, and predict returned {predictions.rows:,}, so they do not line up "
            "by position. Return one row for each input row, or an id column."
        )
    alike = len(predictions.arrays) > 1 and len({array.shape for array in predictions.arrays}) == 1
    if predictions.kind in ("list", "tuple") and alike and not data.lower().endswith(columns.COUNTED):
        observer.warn(
            f"predict returned {len(predictions.arrays)} arrays of one shape, which were taken for a model's "
            "outputs. If they are batches, concatenate them. If not, name them in a dict."
        )
    return (
        columns.select(columns.in_input_order(table, data, reading), wanted, data, reading)
        if wanted
        else table
    )


def first_member(model: Model) -> Model:
    """The model itself or, of an ensemble, the member that lays out its predictions."""
    return ensembles.members_of(model)[0][0] if ensembles.is_ensemble(model) else model


def _table_params(model: Model) -> dict[str, Any]:
    """The parameters that tell the table reader how to read a file. Only `tabular` has them."""
    model = first_member(model)
    return dict(model.params or {}) if "tabular" in (model.worker or "").rpartition(os.sep)[2] else {}


def count_models(model: Model) -> int:
    return len((ensembles.as_weighted_folds(model) if ensembles.is_ensemble(model) else model).folders)
