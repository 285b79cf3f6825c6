"""A trial's out-of-fold predictions: every validated row once, in the data's order."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from isorun.core.protocol import OOF_FILE
from isorun.core.records import Status
from isorun.errors import StoreError, UsageError
from isorun.predictions import write as columns
from isorun.predictions.oof import FORMAT
from isorun.predictions.write import Columns
from isorun.results.chosen_trial import finished_trial

if TYPE_CHECKING:
    from isorun.results.result import JobResult, RunResult

_SAME_SPLIT = "Give job.split the same rows, in the same order, in every fold: job.seed differs by fold."


class Fold(NamedTuple):
    number: int
    rows: Any
    ids: Any
    columns: Columns
    # The data's length, or -1 if the worker did not say.
    total: int
    signature: str


def oof_frame(result: RunResult, trial: int | None = None) -> Any:
    return columns.to_frame(_gather(result, trial))


def write(result: RunResult, path: Path, trial: int | None = None) -> None:
    columns.write_file(_gather(result, trial), path)


def read_fold(job: JobResult) -> Fold:
    path = job.dir / OOF_FILE
    try:
        with np.load(path) as stored:
            if stored["format"] > FORMAT:
                raise StoreError(f"{path} was written by a newer isorun. Upgrade isorun to read it.")
            named = [(str(name), stored[f"column_{index}"]) for index, name in enumerate(stored["names"])]
            ids = stored["ids"] if "ids" in stored.files else None
            facts = int(stored["total"]), str(stored["signature"])
            return Fold(job.fold or 0, stored["rows"], ids, named, *facts)
    except FileNotFoundError:
        which = "The job" if job.fold is None else f"Fold {job.fold}"
        raise UsageError(
            f"{which} saved no out-of-fold predictions. Call job.save_oof(predictions) in the worker, "
            "and train again."
        ) from None
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise StoreError(f"{path} is damaged. Train again under another --name.") from None


def _gather(result: RunResult, number: int | None) -> Columns:
    jobs = finished_trial(result, number).jobs
    _check_same_data(result, jobs)
    folds = [read_fold(job) for job in jobs]
    for fold in folds:
        _check_lengths(fold)
        _check_alike(folds[0], fold)
    rows = np.concatenate([fold.rows for fold in folds])
    order = np.argsort(rows, kind="stable")
    if len(twice := rows[order][1:][np.diff(rows[order]) == 0]):
        raise UsageError(f"Row {twice[0]} was validated more than once. {_SAME_SPLIT}")
    table = {"row": rows}
    if folds[0].ids is not None:
        table["id"] = np.concatenate([fold.ids for fold in folds])
    table["fold"] = np.concatenate([np.full(len(fold.rows), fold.number) for fold in folds])
    for index, (name, _) in enumerate(folds[0].columns):
        while name in table:
            name = f"prediction_{name}"
        table[name] = np.concatenate([fold.columns[index][1] for fold in folds])
    return [(name, values[order]) for name, values in table.items()]


def _check_same_data(result: RunResult, jobs: list[JobResult]) -> None:
    data = result._header.settings.data
    saw_change = {
        any(
            warning["kind"] == "changed_input" and warning["message"].startswith(f"{data} ")
            for warning in job.attempts[-1].warnings
        )
        for job in jobs
        if job.status is Status.SUCCEEDED
    }
    if len(saw_change) > 1:
        raise UsageError(
            f"{data} changed between the folds of {result.name}, so their rows are not the same rows. "
            "Train again under another --name."
        )


def _check_lengths(fold: Fold) -> None:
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


def _check_alike(first: Fold, other: Fold) -> None:
    pair = f"Folds {first.number} and {other.number}"
    if first.total != other.total:
        raise UsageError(
            f"{pair} split different data: {first.total:,} rows and {other.total:,}. {_SAME_SPLIT}"
        )
    if first.signature != other.signature:
        raise UsageError(f"{pair} split the data in different ways. {_SAME_SPLIT}")
    names = [["id"] * (fold.ids is not None) + [name for name, _ in fold.columns] for fold in (first, other)]
    if names[0] != names[1]:
        listed = " and ".join(f"[{', '.join(each)[:200]}]" for each in names)
        raise UsageError(f"{pair} saved different columns: {listed}. Save the same ones in every fold.")
