"""A trial's out-of-fold predictions: each validated row once for each repeat, in the data's order."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from isorun.core import spelling
from isorun.core.records import Status
from isorun.errors import UsageError, WorkerError
from isorun.loader.folds import by_class
from isorun.loader.predictions import Columns, to_frame
from isorun.predictions import write as writer
from isorun.predictions.oof import OutOfFold
from isorun.results.chosen_trial import complete_trial
from isorun.store import files

if TYPE_CHECKING:
    from isorun.results.result import JobResult, RunResult, TrialResult

_MOST_CLASSES = 100_000
_SAME_SPLIT = "Give job.split the same rows, in the same order, in every fold: job.seed differs by fold."


def oof_frame(result: RunResult, trial: int | None = None) -> Any:
    return to_frame(_table(result, trial))


def write(result: RunResult, path: Path, trial: int | None = None) -> None:
    writer.write_file(_table(result, trial), path)


def path_of(job: JobResult) -> Path:
    return Path(files.oof_file(job.folder, job.trial, job.fold, len(job.attempts)))


def read_fold(job: JobResult) -> OutOfFold:
    try:
        return OutOfFold.load(path_of(job))._replace(number=job.fold or 0)
    except FileNotFoundError:
        which = "The job" if job.fold is None else f"Fold {job.fold}"
        raise UsageError(
            f"{which} saved no out-of-fold predictions. Call job.save_oof(predictions) in the worker, "
            "and train again."
        ) from None


def read_trial(result: RunResult, trial: TrialResult) -> list[OutOfFold]:
    """One entry for each of the trial's jobs, after a check that they belong together."""
    if origin := result.refit:
        raise UsageError(
            f"{result.name} was trained on all rows, so it has none out of fold. See {origin['run']}."
        )
    _check_same_data(result, trial.jobs)
    folds = [read_fold(job) for job in trial.jobs]
    count = result.settings.folds or 1
    try:
        aligned = by_class([fold.predictions for fold in folds], classes_of(trial, folds, count))
    except WorkerError as error:
        raise UsageError(str(error)) from None
    folds = [fold._replace(predictions=own) for fold, own in zip(folds, aligned, strict=True)]
    for repeat in (folds[start : start + count] for start in range(0, len(folds), count)):
        for fold in repeat:
            _check_lengths(fold)
            _check_same_split(repeat[0], fold)
            _check_same_columns(folds[0], fold)
        rows = np.sort(np.concatenate([fold.rows for fold in repeat]))
        if len(twice := rows[1:][np.diff(rows) == 0]):
            raise UsageError(f"Row {twice[0]} was validated more than once. {_SAME_SPLIT}")
    return folds


def classes_of(trial: TrialResult, folds: list[OutOfFold], count: int) -> dict[str, Any] | None:
    """How many classes there are, and which each job never trained on, if one lacks any.

    The saved targets show it, or else what `job.split` stratified by. A repeat has `count` folds.
    """
    found = [(job.attempts[-1].class_count, job.attempts[-1].absent_classes) for job in trial.jobs]
    first = folds[:count]
    has_targets = count > 1 and folds and all(fold.y is not None and fold.y.ndim == 1 for fold in folds)
    if has_targets and sum(len(fold.rows) for fold in first) == first[0].total:
        labels, sizes = np.unique(np.concatenate([fold.y for fold in first]), return_counts=True)
        if len(labels) <= min(_MOST_CLASSES, first[0].total / 2):
            # A fold never trained on a class if it validated all that class's rows.
            held = (
                np.bincount(labels.searchsorted(fold.y), minlength=len(labels))[: len(labels)]
                for fold in folds
            )
            found = [(len(labels), np.flatnonzero(each == sizes).tolist()) for each in held]
    absent = [own for _, own in found]
    return {"count": found[0][0], "absent": absent} if any(absent) else None


def _table(result: RunResult, number: int | None) -> Columns:
    folds = read_trial(result, complete_trial(result, number))
    sizes = [len(fold.rows) for fold in folds]
    table = {"row": np.concatenate([fold.rows for fold in folds])}
    if folds[0].ids is not None:
        table["id"] = np.concatenate([fold.ids for fold in folds])
    table["fold"] = np.repeat(np.arange(len(folds)), sizes)
    if ((settings := result.settings).repeats or 1) > 1:
        table["repeat"] = table["fold"] // (settings.folds or 1)
    for parts in zip(*(fold.columns for fold in folds), strict=True):
        name = parts[0][0]
        while name in table:
            name = f"prediction_{name}"
        table[name] = np.concatenate([values for _, values in parts])
    order = np.argsort(table["row"], kind="stable")
    return [(name, values[order]) for name, values in table.items()]


def _check_same_data(result: RunResult, jobs: list[JobResult]) -> None:
    data = result.settings.data
    saw_change = {data in job.attempts[-1].changed_inputs for job in jobs if job.status is Status.SUCCEEDED}
    if len(saw_change) > 1:
        raise UsageError(
            f"{data} changed between the folds of {result.name}, so their rows are not the same rows. Train "
            f"again under another {spelling.option('--name')}."
        )


def _check_lengths(fold: OutOfFold) -> None:
    others = [values for _, values in fold.columns] + ([] if fold.ids is None else [fold.ids])
    if any(values.shape != fold.rows.shape for values in others):
        raise UsageError(
            f"Fold {fold.number} does not have one prediction and id for each of its {len(fold.rows):,} "
            "rows. Check what the worker gives to job.save_oof."
        )
    outside = (fold.rows < 0) | ((fold.rows >= fold.total) & (fold.total >= 0))
    if outside.any():
        raise UsageError(
            f"Fold {fold.number} saved row {fold.rows[outside][0]}, which is outside the data. "
            "Give job.save_oof positions from 0 as rows=, and the file's length as total=."
        )


def _check_same_split(one: OutOfFold, two: OutOfFold) -> None:
    pair = f"Folds {one.number} and {two.number}"
    if one.total != two.total:
        raise UsageError(f"{pair} split different data: {one.total:,} rows and {two.total:,}. {_SAME_SPLIT}")
    if one.signature != two.signature:
        raise UsageError(f"{pair} split the data in different ways. {_SAME_SPLIT}")


def _check_same_columns(first: OutOfFold, other: OutOfFold) -> None:
    names = [["id"] * (fold.ids is not None) + [name for name, _ in fold.columns] for fold in (first, other)]
    if names[0] != names[1]:
        listed = " and ".join(f"[{', '.join(each)[:200]}]" for each in names)
        raise UsageError(
            f"Folds 0 and {other.number} saved different columns: {listed}. Save the same ones in every fold."
        )
