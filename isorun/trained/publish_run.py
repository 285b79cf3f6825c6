"""Publishes one run by hand, with no gate and no history."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from isorun.config.options import absolute
from isorun.core import spelling
from isorun.core.observer import Observer
from isorun.errors import IsorunError, UsageError
from isorun.launch.templates import Templates
from isorun.results.chosen_trial import finished_trial
from isorun.results.trial_refs import RunTrial, resolve
from isorun.store import users_files
from isorun.store.folders import MANIFEST_FILE, Store
from isorun.system import atomic, copies, drafts
from isorun.trained import find, origins, published
from isorun.trained.predict import answers
from isorun.trained.publish import loader_file, stage
from isorun.trained.published import Manifest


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
    drafts.sweep(source.result.dir.parent)
    with drafts.beside(folder) as draft:
        _check_destination(folder, overwrite)
        staged = stage.stage(source, draft, _code(source, observer, worker, include))
        staged["answers"] = _try_out(source, draft, staged, folder, observer, worker)
        stage.seal(draft, staged | {"run": result.name, "trial": source.trial.number})
        atomic.sync_tree(draft)
        manifest = published.read_manifest(draft)
        with drafts.turn(folder.parent):
            _check_destination(folder, overwrite)
            if (folder / MANIFEST_FILE).exists():
                users_files.carry(published.added_files(folder), folder, draft)
            if folder.exists():
                copies.take_mode(folder, draft)
            drafts.install(draft, folder)
    return {**manifest, "path": str(folder)}


def _try_out(
    source: RunTrial, draft: Path, staged: Manifest, folder: Path, observer: Observer, worker: str | None
) -> str | None:
    """Refuse a model that an upgrade has changed, or that needs a file outside `draft`. Keep its answers."""
    result = source.result
    if not staged["worker"]:
        return None
    options = answers.options_of(result.settings)
    with closing(Templates()) as templates:
        if not worker:
            own = find.find_model(result.name, str(result.dir.parent), source.trial.number)
            answers.carry_out(
                answers.require_same(own, options, observer, way_on="--worker"), templates=templates
            )
        trained = result
        with suppress(IsorunError):  # An ensemble outlives the runs of its members.
            trained = (
                origins.members(result, Store(result.dir.parent))[0].result if result.ensemble else result
            )
        loader_file.write(draft)
        work = answers.record_for_folder(
            published.model_of(draft, staged, str(draft)), trained, folder, options
        )
        return answers.carry_out(work, templates=templates)


def _check_destination(folder: Path, overwrite: bool) -> None:
    if folder.is_symlink():
        raise UsageError(
            f"{folder} is a link, such as {spelling.verb('retrain')} manages. Name another folder."
        )
    if not folder.exists() or (folder.is_dir() and not os.listdir(folder)):
        return
    manifest = published.read_manifest(folder) if (folder / MANIFEST_FILE).is_file() else {}
    if "run" not in manifest:
        raise UsageError(
            f"{folder} exists, and {spelling.verb('publish')} did not write it. Name a new folder."
        )
    if not overwrite:
        raise UsageError(
            f"{folder} holds a published model. Name another folder, or add {spelling.option('--overwrite')}."
        )


def _code(
    source: RunTrial, observer: Observer, worker: str | None, include: Sequence[str]
) -> stage.Code | None:
    if source.result.ensemble:
        if worker or include:
            raise UsageError(
                f"An ensemble holds its members' code. Give {spelling.option('--worker')} and "
                f"{spelling.option('--include')} to {spelling.verb('ensemble')}."
            )
        return None
    include = [absolute(path, os.getcwd()) for path in include]
    code = stage.code_of(source, worker, include)
    stage.check_included(include, [code])
    for warning in stage.outdated(source):
        observer.warn(warning)
    if not (code and code.predicts):
        observer.warn("the folder has no function predict(model_dir, data). Define it, or give --worker.")
    return code
