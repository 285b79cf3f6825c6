"""What a run shows about how its folds are to be combined. A manifest records it for the loader."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isorun.core.protocol import OOF_FILE
from isorun.errors import IsorunError
from isorun.loader.code import built_in_of
from isorun.results.trial_refs import RunTrial
from isorun.store.folders import WORKER_FOLDER, Store
from isorun.trained import origins

if TYPE_CHECKING:
    from isorun.predictions.oof import OutOfFold
    from isorun.results.result import JobResult, TrialResult
    from isorun.trained.published import Manifest

_TABLE_FORMATS = (".csv", ".tsv", ".parquet")
# Words in a metric's name that say what kind of target it scores.
_KINDS = {
    **dict.fromkeys(("acc", "accuracy", "auc", "f1", "precision", "recall", "logloss", "kappa"), "classes"),
    **dict.fromkeys(("rmse", "mse", "mae", "mape", "rmsle", "r2", "squared", "absolute"), "amounts"),
}
_SCORE_WORDS = {"auc", "logloss", "brier"}
_FEW_CLASSES = 20
_ROWS_LOOKED_AT = 2000
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?")


def predicting_jobs(trial: TrialResult) -> list[JobResult]:
    """All of them or, after an ordered split, those that trained on the newest rows."""
    unseen = [job.attempts[-1].newest_rows_unseen if job.attempts else 0 for job in trial.jobs]
    return [job for job, count in zip(trial.jobs, unseen, strict=True) if count == min(unseen)]


def of_trial(source: RunTrial, built_in: str | None, metrics: Collection[str] = ()) -> Manifest:
    """`metrics` are the names of further scores that judge the model."""
    jobs, settings = predicting_jobs(source.trial), source.result.settings
    found: Manifest = {"params": source.trial.params, "table_format": _table_format(settings.data)}
    found |= {} if built_in else _of_training_table(settings.data) | _of_outputs(jobs[0])
    if built_in or len(jobs) == 1:
        return found | {"whole_numbers": "amounts" if built_in else None, "classes": None}
    from isorun.results import oof

    if settings.refit:
        with suppress(IsorunError):  # Its folds, and so their out-of-fold rows, may be gone.
            origin = origins.refitted(source.result, Store(source.result.dir.parent))
            known = of_trial(RunTrial(origin, origin.trial(settings.refit["trial"])), None, metrics)
            if known["whole_numbers"]:
                return found | {"whole_numbers": known["whole_numbers"], "classes": None}
    try:
        folds = [oof.read_fold(job) for job in source.trial.jobs]
    except IsorunError:
        folds = []
    names = [*source.trial.metrics, *(settings.refit or {}).get("estimate", ()), *metrics]
    classes = oof.classes_of(source.trial, folds, settings.folds or 1)
    if classes:
        classes["absent"] = [classes["absent"][source.trial.jobs.index(job)] for job in jobs]
    stratified = any(job.attempts[-1].class_count for job in jobs)
    y = [fold.y for fold in folds if fold.y is not None]
    found["whole_numbers"], found["classes"] = _whole_numbers(names, y, stratified), classes
    if found["whole_numbers"] != "amounts" and (_SCORE_WORDS & _words(names) or _has_fractions(folds)):
        found["whole_numbers"] = "probabilities" if found["whole_numbers"] else "amounts"
    return found


def of_old_manifest(folder: Path, manifest: Manifest) -> Manifest:
    """The same, as far as a folder that release 0.1.0 published shows it."""
    found: Manifest = {}
    with suppress(OSError, KeyError, TypeError):  # A damaged folder is refused where it is used.
        names = [*manifest.get("metrics", ()), *(manifest.get("gate") or {}).get("metrics", ())]
        found["whole_numbers"] = _whole_numbers(names, [], False)
        found["table_format"] = _table_format(manifest.get("inputs", {}).get("data", {}).get("path"))
        if worker := manifest["worker"]:
            found["worker"] = {**worker, "built_in": built_in_of(os.listdir(folder / WORKER_FOLDER))}
    return found


def _of_training_table(data: str | None) -> Manifest:
    if not (data and os.path.isfile(data)):
        return {}
    from isorun.loader.cells import read_cells

    with suppress(ImportError, OSError, ValueError, EOFError, csv.Error):
        rows, cells = read_cells(Path(data), None, _ROWS_LOOKED_AT) or (0, {})
        numbered = any(list(cells) == list(map(str, range(start, start + len(cells)))) for start in (0, 1))
        if not numbered and all(map(_NUMBER.fullmatch, cells)):
            return {"headless": True}
        # A first row of text may be data too, and no value of a row may be published.
        named = {name: each for name, each in cells.items() if name not in map(str.casefold, each)}
        return {"class_columns": [name for name, each in named.items() if len(set(each)) <= rows / 2]}
    return {}


def _of_outputs(job: JobResult) -> Manifest:
    if os.path.exists(os.path.join(job.dir, OOF_FILE)):
        from isorun.results import oof

        with suppress(IsorunError):
            if (made := oof.read_fold(job).predictions).kind in ("list", "tuple"):
                return {"outputs": len(made.arrays)}
    return {}


def _has_fractions(folds: list[OutOfFold]) -> bool:
    from isorun.loader.predictions import is_whole

    return any(
        values.dtype.kind == "f" and not is_whole(values) for fold in folds for _, values in fold.columns
    )


def _words(metrics: Collection[str]) -> set[str]:
    return {word for name in metrics for word in re.split(r"[\W_]+", name.lower())}


def _table_format(data: str | None) -> str | None:
    return next((suffix for suffix in Path(data or "").suffixes[::-1] if suffix in _TABLE_FORMATS), None)


def _whole_numbers(metrics: Collection[str], y: list[Any], stratified: bool) -> str | None:
    kinds = {_KINDS.get(word) for word in _words(metrics)} - {None}
    if len(kinds) == 1:
        return kinds.pop()
    if y:
        import numpy as np

        from isorun.loader.predictions import is_text, is_whole

        targets = np.concatenate(y)
        if is_text(targets) or targets.dtype.kind == "b":
            return "classes"
        if not is_whole(targets):
            return "amounts"
        distinct = len(np.unique(targets))
        if not stratified and distinct > _FEW_CLASSES:
            return "amounts" if distinct > len(targets) / 5 else None
        return "classes" if stratified or distinct <= len(targets) / 5 else None
    return "classes" if stratified else None
