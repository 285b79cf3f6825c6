"""Copies a trial's models and its worker's code into a folder, in the form of a published version."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from isorun.config import workers
from isorun.core import spelling
from isorun.core.input_roles import imported_modules
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.errors import UsageError
from isorun.inputs import functions, source_scan
from isorun.inputs.published_code import copy_code
from isorun.results.result import RunResult
from isorun.results.trial_refs import RunTrial
from isorun.runs.one_trial import edited_code, import_path
from isorun.trained import published


class Code(NamedTuple):
    """A worker, as it is to be published."""

    # The manifest's entry `worker`.
    entry: dict[str, Any]
    # Files and folders by their place in the published worker's folder.
    files: dict[str, str]
    # The user's other modules, by name.
    imported: dict[str, str]
    predicts: bool
    # The files that have changed since the run.
    edited: tuple[str, ...] = ()
    # A published worker's folder, which is copied first.
    base: Path | None = None


def code_of(result: RunResult, fallback: str | None = None, include: Sequence[str] = ()) -> Code | None:
    """The run's worker as it is now. A run that has no worker file takes the worker `fallback`, if given."""
    settings, known, edited = result._header.settings, result._header.fingerprints, edited_code(result)
    settings = replace(settings, import_path=import_path(result))
    worker = WorkerRef.parse(settings.worker)
    if settings.worker is None or worker.is_pickle or (worker.is_file and not os.path.exists(worker.target)):
        if fallback is None:
            return None
        settings, known, edited = (
            Settings(worker=workers.normalise(fallback, os.getcwd()), cwd=os.getcwd()),
            {},
            (),
        )
    sources = source_scan.inspect(replace(settings, task="predict"))
    files = sources.files | sources.vendored
    files |= {os.path.relpath(p, sources.root): p for p in include if Path(p).is_relative_to(sources.root)}
    imported = {name: path for name, path in imported_modules(known).items() if os.path.isfile(path)}
    entry = {"file": next(iter(files)), "module": sources.module}
    try:
        functions.require(sources, "predict", "prediction")
    except UsageError:
        return Code(entry, files, imported | sources.imported, False, edited)
    return Code(entry, files, imported | sources.imported, True, edited)


def published_code(folder: Path, result: RunResult) -> Code | None:
    """The code that was published in `folder`, with the run's own worker in place of its older copy."""
    own, base = code_of(result), folder / published.WORKER_FOLDER
    if not base.is_dir():
        return own
    return (own or Code(published.read_manifest(folder)["worker"], {}, {}, True))._replace(base=base)


def stage_trial(source: RunTrial, folder: Path, code: Code | None, link: bool = False) -> dict[str, Any]:
    """Fill `folder`, and return the manifest's `models` and `worker`. With `link`, models are hard links."""
    jobs = {job.fold: job.dir for job in source.trial.jobs}
    models = published.copy_models(folder, jobs, source.result._header.settings.link, link)
    if code:
        if code.base:
            shutil.copytree(code.base, folder / published.WORKER_FOLDER)
        copy_code(folder / published.WORKER_FOLDER, code.files, code.imported, code.entry["module"])
    return {"models": models, "worker": code and code.entry}


def stage_ensemble(result: RunResult, folder: Path) -> dict[str, Any]:
    """Fill `folder`, and return the manifest's `models`, `worker` and `ensemble`."""
    assert result.ensemble
    check_ensemble(result)
    manifest = published.read_manifest(result.dir)
    for name in (*manifest["models"], published.WORKER_FOLDER):
        shutil.copytree(result.dir / name, folder / name)
    return {"models": manifest["models"], "worker": manifest["worker"], "ensemble": result.ensemble}


def check_ensemble(result: RunResult, own_code: bool = True) -> None:
    """Refuse an ensemble that cannot predict. Without `own_code`, another worker predicts for its members."""
    assert result.ensemble
    if missing := result.ensemble["missing"]:
        raise UsageError(
            f"{result.name} lacks the models of {', '.join(missing)}, which had been deleted. Repeat its "
            f"{spelling.verb('ensemble')} with {spelling.option('--train-missing')}."
        )
    if own_code and (lacking := result.ensemble["without_predict"]):
        raise UsageError(
            f"{result.name} has no function predict(model_dir, data) for {', '.join(lacking)}. Define it in "
            f"the worker, or in a file that you give as {spelling.option('--worker')}, and repeat its "
            f"{spelling.verb('ensemble')}."
        )


def check_included(include: Sequence[str], workers: Sequence[Code | None]) -> None:
    """Refuse a path that `code_of` could not place beside any of these workers."""
    for path in include:
        if not os.path.exists(path):
            raise UsageError(f"{spelling.option('--include')}: {path} does not exist. Check the path.")
        if not any(code and path in code.files.values() for code in workers):
            raise UsageError(
                f"{spelling.option('--include')}: {path} is not inside a worker's folder. Move it there."
            )
