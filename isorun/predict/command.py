"""Predicts with a run's trial or with a published model."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isorun.config import functions, source_scan, workers
from isorun.config.publishing import read_publishing
from isorun.core.input_roles import is_code
from isorun.core.observer import Observer
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.errors import IsorunError, UsageError
from isorun.launch.templates import Templates
from isorun.predict import steps
from isorun.results.chosen_trial import finished_trial
from isorun.results.result import JobResult, RunResult, read
from isorun.runs.open import supervise
from isorun.store import fingerprints, published
from isorun.store.folders import RunFolder, Store
from isorun.store.published import Model
from isorun.supervisor.interrupts import Interrupts

if TYPE_CHECKING:
    from isorun.predictions.format import Columns


def find_model(name: str, store: str | None, trial: int | None, worker: str | None) -> Model:
    """`name` is a run's name, a published folder, or the TOML file that publishes one."""
    cwd = os.getcwd()
    if folder := _published(name, Store(store)):
        if trial is not None:
            raise UsageError(f"{name} is a published model, which has no trials. Leave --trial out.")
        model = published.open_model(folder, cwd)
    else:
        result = read(Store(store).existing(name))
        settings = result._header.settings
        jobs = finished_trial(result, trial).jobs
        folders = [str(job.dir) for job in jobs]
        place = settings.cwd if os.path.isdir(settings.cwd) else cwd
        model = Model(settings.worker, place, folders, tuple(settings.import_path), _edited(result))
        model = model._replace(warnings=_outdated(name, jobs))
    if worker is not None:
        return model._replace(worker=workers.normalise(worker, cwd), cwd=cwd, edited=())
    reference = WorkerRef.parse(model.worker)
    if model.worker is None or reference.is_pickle:
        raise UsageError(
            f"{name} was trained by {'a function' if model.worker else 'a command'}, with no worker file. "
            "Give --worker a file that defines predict(model_dir, data)."
        )
    if reference.is_file and not os.path.exists(reference.target):
        raise UsageError(f"The worker of {name}, {reference.target}, is gone. Give its new path as --worker.")
    return model


def _outdated(name: str, jobs: list[JobResult]) -> tuple[str, ...]:
    """The folds of an ordered split each train on a different stretch of the past."""
    unseen = [job.attempts[-1].newest_rows_unseen for job in jobs if job.attempts]
    if len(unseen) < 2 or not any(unseen):
        return ()
    return (
        f"{name} averages the folds of an ordered split, which never trained on the newest {min(unseen):,} "
        f"to {max(unseen):,} rows. For one model that is trained on all rows, use `isorun refit`.",
    )


def _edited(result: RunResult) -> tuple[str, ...]:
    prints = result._header.fingerprints
    code = [known for role, known in prints.items() if is_code(role)]
    present = (known for known in code if os.path.isfile(known.path))
    return tuple(
        known.path for known in present if fingerprints.fingerprint(known.path).digest != known.digest
    )


def _published(name: str, store: Store) -> Path | None:
    path = Path(os.path.expanduser(name))
    if name in store.names():
        return None
    if path.suffix.lower() == ".toml":
        live = read_publishing(str(path)).live
        if not live.exists():
            raise UsageError(f"Nothing is published at {live} yet. Run `isorun retrain` first.")
        return live
    if os.path.exists(path / published.MANIFEST_FILE):
        return path
    if os.sep in name:
        raise UsageError(
            f"{name} is no published model, as it has no {published.MANIFEST_FILE}. "
            "For a run, give its name, with --store for its folder."
        )
    return None


def predict(
    model: Model,
    data: str,
    options: Mapping[str, Any],
    observer: Observer,
    interrupts: Interrupts,
    templates: Templates | None = None,
) -> Columns | None:
    """Average the folds' predictions and apply the worker's `finish`. None means interrupted."""
    settings = Settings(
        task="predict", worker=model.worker, cwd=model.cwd, import_path=list(model.import_path)
    )
    functions.require(source_scan.inspect(settings), "predict", "prediction")
    for path in model.edited:
        observer.warn(f"{path} changed after training, and must still prepare its input as it did.")
    for warning in model.warnings:
        observer.warn(warning)
    labels = steps.Labels(observer)
    with tempfile.TemporaryDirectory(prefix="isorun-predict-", ignore_cleanup_errors=True) as scratch:
        folder = RunFolder(Path(scratch, "predict"))
        given = {**options, "task": "predict", "data": data}
        with steps.open_scoring(model, steps.steps(model, folder), folder, given, labels) as run:
            [result] = supervise([run], labels, interrupts, templates)
        if interrupts.count:
            return None
        if trouble := steps.trouble(result, with_log=False):
            raise IsorunError(f"Prediction failed, and nothing was written: {trouble}.")
        attempts = (attempt for trial in result.trials for job in trial.jobs for attempt in job.attempts)
        if any(data in attempt.changed_inputs for attempt in attempts):
            raise IsorunError(f"{data} changed while the folds read it, so nothing was written. Try again.")
        from isorun.predictions.format import Predictions

        return Predictions.load(steps.output(result, steps.PREDICTIONS_FILE)).columns()
