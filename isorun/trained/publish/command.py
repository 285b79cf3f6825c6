"""Publishes one run by hand, with no gate and no history."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from isorun.config.options import absolute
from isorun.core import spelling
from isorun.core.observer import Observer
from isorun.errors import UsageError
from isorun.results.chosen_trial import finished_trial, outdated
from isorun.results.trial_refs import RunTrial, resolve
from isorun.store import files
from isorun.store.folders import Store
from isorun.system import atomic
from isorun.trained import published
from isorun.trained.publish import stage


def publish(
    reference: str,
    destination: str,
    observer: Observer,
    *,
    store: str | None = None,
    trial: int | None = None,
    worker: str | None = None,
    include: Sequence[str] = (),
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the folder `destination`, whole or not at all, and return its manifest."""
    [(result, number)] = resolve([reference], Store(store))
    if number is not None and trial not in (None, number):
        raise UsageError(
            f"{reference} and {spelling.option('--trial')} {trial} name different trials. Give one."
        )
    source = RunTrial(result, finished_trial(result, trial if number is None else number))
    folder = Path(absolute(destination, os.getcwd()))
    _check_destination(folder, overwrite)
    draft, old = (folder.with_name(f".{folder.name}.{os.getpid()}.{role}") for role in ("draft", "old"))
    draft.mkdir(parents=True)
    try:
        staged = _stage(source, draft, observer, worker, include)
        published.write_manifest(draft, _manifest(source, staged))
        atomic.sync_tree(draft)
        if folder.exists():
            os.rename(folder, old)
        os.rename(draft, folder)
        atomic.sync(folder.parent)
        files.remove(old)
    finally:
        files.remove(draft)
    return {**published.read_manifest(folder), "path": str(folder)}


def _check_destination(folder: Path, overwrite: bool) -> None:
    if folder.is_symlink():
        raise UsageError(
            f"{folder} is a link, such as {spelling.verb('retrain')} manages. Name another folder."
        )
    if not folder.exists() or (folder.is_dir() and not os.listdir(folder)):
        return
    manifest = published.read_manifest(folder) if (folder / published.MANIFEST_FILE).is_file() else {}
    if "run" not in manifest:
        raise UsageError(
            f"{folder} exists, and {spelling.verb('publish')} did not write it. Name a new folder."
        )
    if not overwrite:
        raise UsageError(
            f"{folder} holds a published model. Name another folder, or add {spelling.option('--overwrite')}."
        )


def _stage(
    source: RunTrial, draft: Path, observer: Observer, worker: str | None, include: Sequence[str]
) -> dict[str, Any]:
    if source.result.ensemble:
        if worker or include:
            raise UsageError(
                f"An ensemble holds its members' code. Give {spelling.option('--worker')} and "
                f"{spelling.option('--include')} to {spelling.verb('ensemble')}."
            )
        return stage.stage_ensemble(source.result, draft)
    include = [absolute(path, os.getcwd()) for path in include]
    code = stage.code_of(source.result, worker, include)
    stage.check_included(include, [code])
    for path in code.edited if code else ():
        observer.warn(f"{path} changed after training, and must still prepare its input as it did.")
    for warning in outdated(source.result.name, source.trial):
        observer.warn(warning)
    if not (code and code.predicts):
        observer.warn("the folder has no function predict(model_dir, data). Define it, or give --worker.")
    return stage.stage_trial(source, draft, code)


def _manifest(source: RunTrial, staged: dict[str, Any]) -> dict[str, Any]:
    header, now = source.result._header, time.time()
    data = header.fingerprints.get("data")
    return {
        "name": source.result.name,
        "run": source.result.name,
        "trial": source.trial.number,
        "time": now,
        "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now)),
        **staged,
        "command": header.settings.command,
        "params": source.trial.params,
        "folds": header.settings.folds,
        "seed": header.settings.seed,
        "refit": source.result.refit,
        "data_sha256": data and data.digest,
        "metrics": source.trial.to_dict()["metrics"],
        "versions": published.library_versions(),
    }
