"""Copies a trial's models and its worker's code into a folder, in the form of a published version."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from isorun.config import workers
from isorun.core import spelling
from isorun.core.input_roles import READ_ROLE
from isorun.core.protocol import OOF_FILE
from isorun.core.records import Fingerprint
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.errors import IsorunError, StoreError, UsageError
from isorun.inputs import source_scan
from isorun.inputs.published_code import copy_code, place_of, refuse_left_out
from isorun.loader.checksums import damage_in
from isorun.loader.code import built_in_of
from isorun.results import whole
from isorun.results.result import RunResult
from isorun.results.trial_refs import RunTrial
from isorun.store.folders import WORKER_FOLDER
from isorun.system import copies
from isorun.trained import evidence, own_code, published
from isorun.trained.publish import contents, loader_file, requirements
from isorun.trained.published import Manifest, WorkerEntry

ENSEMBLE_MODEL = "model"
_ENSEMBLE_WORKER = '''"""An ensemble's worker. The blending is in ../isorun_model.py."""

import importlib.util
from pathlib import Path

_spec = importlib.util.spec_from_file_location("isorun_model", Path(__file__).parents[1] / "isorun_model.py")
_spec.loader.exec_module(_loader := importlib.util.module_from_spec(_spec))
predict, evaluate = _loader.Blend().predict, _loader.Blend().evaluate
'''


class Code(NamedTuple):
    """A worker, as it is to be published."""

    # The manifest's entry `worker`.
    entry: WorkerEntry
    # Files and folders by their place in the published worker's folder.
    files: dict[str, str]
    # The user's other modules, by name.
    imported: dict[str, str]
    predicts: bool
    # A published worker's folder, which is copied first.
    base: Path | None = None
    # The places of what the user included, and the paths that they gave.
    included: tuple[str, ...] = ()
    given: tuple[str, ...] = ()


def code_of(source: RunTrial, worker: str | None = None, include: Sequence[str] = ()) -> Code | None:
    """The code that trained the trial, or else the `worker` that the user chose. None if there is neither."""
    if worker:
        settings = Settings(task="predict", worker=workers.normalise(worker, os.getcwd()), cwd=os.getcwd())
        sources = source_scan.inspect(settings)
        imported, stored = sources.imported, None
    elif found := own_code.to_publish(source):
        sources, imported, stored = found
    else:
        return None
    included = {place: path for path in include if (place := place_of(path, sources.root, imported))}
    files = own_code.from_store(stored, sources.files | sources.vendored | included)
    return Code(
        entry_of(files, imported, sources.module),
        files,
        own_code.from_store(stored, imported),
        own_code.defines(replace(sources, files=files), "predict"),
        included=tuple(own_code.from_store(stored, included)),
        given=tuple(included.values()),
    )


def entry_of(files: Mapping[str, str], imported: Mapping[str, str], module: str | None) -> WorkerEntry:
    modules = sorted({name.partition(".")[0] for name in imported})
    return {
        "file": next(iter(files)),
        "module": module,
        "built_in": built_in_of(files),
        "modules": modules,
    }


def outdated(source: RunTrial, name: str | None = None) -> tuple[str, ...]:
    """A warning if the folds come from an ordered split, so that even the last has not seen all the past."""
    [job, *_] = evidence.predicting_jobs(source.trial)
    if len(source.trial.jobs) < 2 or not (unseen := job.attempts[-1].newest_rows_unseen):
        return ()
    return (
        f"{name or source.result.name} predicts with the last fold of an ordered split, which never "
        f"trained on the newest {unseen:,} rows. For a model that is trained on all rows, "
        "use `isorun refit`.",
    )


def published_code(folder: Path, result: RunResult) -> Code | None:
    """The code that was published in `folder`, with the run's own worker in place of its older copy."""
    own, base = code_of(RunTrial(result, result.trials[0])), folder / WORKER_FOLDER
    if not base.is_dir():
        return own
    entry = published.read_manifest(folder)["worker"]
    assert entry
    return (own or Code(entry, {}, {}, True))._replace(base=base)


def stage(
    source: RunTrial, folder: Path, code: Code | None, link: bool = False, metrics: Collection[str] = ()
) -> Manifest:
    """Fill `folder` with a trial or an ensemble, and return its manifest so far. Pass that to `seal`.

    With `link`, models are hard links. `metrics` are the names of further scores that judge the model.
    """
    try:
        manifest = _stage(source, folder, code, link, metrics)
    except (OSError, IsorunError):
        _refuse_if_replaced(source)
        raise
    _refuse_if_replaced(source)
    return manifest


def _refuse_if_replaced(source: RunTrial) -> None:
    if not whole.is_current(source):
        raise StoreError(
            f"{source.name} was cleaned or replaced while its models were being copied, so nothing was "
            "written. Try again."
        ) from None


def _stage(
    source: RunTrial, folder: Path, code: Code | None, link: bool, metrics: Collection[str]
) -> Manifest:
    result, now = source.result, time.time()
    manifest: Manifest = {"name": result.name, "params": source.trial.params, "whole_numbers": None}
    if result.ensemble:
        check_ensemble(result)
        stored = published.read_manifest(result.dir).get("checksums", {})
        copies.copy_tree(result.dir / ENSEMBLE_MODEL, folder / ENSEMBLE_MODEL)
        models = {name: known for name, known in stored.items() if name.startswith(ENSEMBLE_MODEL)}
        if fault := damage_in(folder, models):
            raise StoreError(f"The ensemble {result.name} is damaged: it {fault}. Build it again.")
        manifest |= {**ensemble_worker(folder), "ensemble": result.ensemble}
    else:
        for job in source.trial.jobs:
            _copy_model(job.dir, copy := folder / _name(job.fold), result.settings.link, link)
            whole.verify(job, copy)
            contents.refuse_secrets(
                job, copy, {"params": source.trial.params, "command": result.settings.command}
            )
            manifest.setdefault("checksums", {}).update(contents.of_job(job, copy))
        if code:
            if code.base:
                copies.copy_tree(code.base, folder / WORKER_FOLDER)
            function = "main" if result.settings.command else WorkerRef.parse(result.settings.worker).function
            train = None if code.entry.get("built_in") else function
            copy_code(
                folder / WORKER_FOLDER, code.files, code.imported, code.entry["module"], train, code.included
            )
            if code.predicts and not result.settings.data:
                # Without data, no prediction can show what it needs.
                refuse_left_out(
                    folder / WORKER_FOLDER, [known.path for known in result.fingerprints.values()]
                )
        manifest["models"] = [_name(job.fold) for job in evidence.predicting_jobs(source.trial)]
        manifest["worker"] = code.entry if code else None
        manifest |= evidence.of_trial(source, code.entry.get("built_in") if code else None, metrics)
    kept = None if result.ensemble else own_code.last_stored(result, source.trial.jobs)
    manifest["libraries"] = (
        published.read_manifest(result.dir).get("libraries", {}) if result.ensemble else {}
    )
    if kept:
        manifest |= {"libraries": kept.libraries, "git": kept.git}
    prints = kept.prints if kept else result.fingerprints
    data = prints.get("data")
    record: Manifest = {
        "time": now,
        "command": result.settings.command,
        "folds": result.settings.folds,
        "seed": result.settings.seed,
        "refit": result.refit,
        "data_sha256": data.digest if data else None,
        "inputs": listed_inputs(prints),
        "metrics": source.trial.to_dict()["metrics"],
        "versions": requirements.library_versions(),
    }
    return manifest | record


def listed_inputs(prints: Mapping[str, Fingerprint]) -> dict[str, Any]:
    """A file that a job merely read may hold a password, which its hash would help to guess."""
    return {
        role: {"path": known.path, "sha256": None if role.startswith(READ_ROLE) else known.digest}
        for role, known in prints.items()
        if known.stamp
    }


def seal(folder: Path, manifest: Manifest) -> None:
    """Make a staged folder one that can be served: add the loader, the requirements and the manifest."""
    loader_file.write(folder)
    requirements.write(folder, manifest)
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(manifest.get("time")))
    checksums = contents.of_folder(folder, manifest)
    for name in (loader_file.FILE, requirements.FILE):
        checksums[name] = None  # Whoever serves the model may adapt these.
    sealed = max(os.lstat(folder / name).st_ctime_ns for name in checksums)
    published.write_manifest(
        folder, manifest | {"created": created, "checksums": checksums, "sealed": sealed}
    )


def ensemble_worker(folder: Path) -> Manifest:
    (folder / WORKER_FOLDER).mkdir()
    (folder / WORKER_FOLDER / published.ENSEMBLE_WORKER).write_text(_ENSEMBLE_WORKER)
    return {
        "models": [ENSEMBLE_MODEL],
        "worker": {"file": published.ENSEMBLE_WORKER, "module": None, "built_in": None},
    }


def _name(fold: int | None) -> str:
    return "model" if fold is None else f"fold-{fold}"


def _copy_model(source: Path, target: Path, linked: Collection[str], share: bool) -> None:
    """Links are followed, except those to the inputs in `linked`."""
    inputs = set(map(os.path.realpath, linked))

    def left_out(path: str) -> bool:
        return os.path.basename(path) == OOF_FILE or os.path.realpath(path) in inputs

    copies.copy_tree(source, target, left_out, copies.link_file if share else copies.copy_file)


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
        if not any(code and path in code.given for code in workers):
            raise UsageError(
                f"{spelling.option('--include')}: {path} is not beside a worker's code. Move it there."
            )
