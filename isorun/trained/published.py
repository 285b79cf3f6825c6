"""A published folder's manifest, and the model that it describes."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

from isorun.core import secrets
from isorun.core.records import Fingerprint
from isorun.core.worker_ref import WorkerRef
from isorun.errors import StoreError
from isorun.inputs.snapshot import Snapshot
from isorun.loader.checksums import damage_in, version_stamp
from isorun.store import users_files
from isorun.store.folders import MANIFEST_FILE, WORKER_FOLDER
from isorun.system import atomic

FORMAT = 1
# In a run, and in a store for its published models: see `answers`.
ANSWERS_FOLDER = ".answers"
ANSWERS_FILE = "about.json"
ENSEMBLE_WORKER = "isorun_ensemble.py"


class WorkerEntry(TypedDict):
    # Its place in the worker's folder, and the name to import it by if it is part of a package.
    file: str
    module: str | None
    # "tabular" or "image", for those workers and for copies of them.
    built_in: NotRequired[str | None]
    # The top-level names of the user's modules that it imports from other folders.
    modules: NotRequired[list[str]]


class Manifest(TypedDict, total=False):
    """manifest.json. The loader reads the first group, and the rest is a record."""

    format: int
    # The folders whose predictions are combined.
    models: list[str]
    worker: WorkerEntry | None
    params: dict[str, Any]
    # "classes", "probabilities" or "amounts", if the run showed which.
    whole_numbers: str | None
    # The `count` of classes and, for each model, the positions of those `absent` from its training rows.
    classes: dict[str, Any] | None
    # The length of the list that its out-of-fold predictions were, if they were one.
    outputs: int
    # The suffix of the table that it trained on.
    table_format: str | None
    # Whether that table had no header, and the names of its columns with few values.
    headless: bool
    class_columns: list[str]
    # Each file's size and SHA-256, and the time in ns by which none had changed.
    checksums: dict[str, Any]
    sealed: int

    name: str
    time: float
    created: str
    command: list[str] | None
    folds: int | None
    seed: int
    refit: dict[str, Any] | None
    ensemble: dict[str, Any]
    data_sha256: str | None
    metrics: dict[str, Any]
    versions: dict[str, str]
    # The libraries that training imported, and the folder in the store that holds the model's answers.
    libraries: dict[str, str]
    answers: str | None
    # From `publish`.
    run: str
    trial: int
    # From `retrain`.
    version: int
    parent: int | None
    git: dict[str, Any] | None
    data: dict[str, Any]
    inputs: dict[str, Any]
    gate: dict[str, Any] | None
    gated: str
    holdout_after: Any
    warnings: list[dict[str, str]]
    files: list[str]
    profile: dict[str, Any]


class Model(NamedTuple):
    """What prediction needs: a worker as settings name it, the folder to run in, and each fold's files."""

    worker: str | None
    cwd: str
    folders: list[str]
    about: Manifest
    import_path: tuple[str, ...] = ()
    # For an ensemble: the workers that stand in for its members' own, as fields of a `Spec`.
    members: Mapping[str, Mapping[str, Any]] | None = None
    # What to tell whoever predicts with it.
    warnings: tuple[str, ...] = ()
    # False once its files have been replaced or removed. `again` then finds what has its name now.
    is_current: Callable[[], bool] = lambda: True
    again: Callable[[], Model] | None = None
    # A run's stored code, for each of `folders`. Empty if the worker's own files serve.
    code: tuple[Snapshot, ...] = ()
    # The other files that training read, and further folders in which reading is to be recorded.
    needs: tuple[Fingerprint, ...] = ()
    project: tuple[str, ...] = ()
    # Where its answers are recorded.
    answers: Path | None = None
    # The models that it was made from, whose answers stand in if it has none.
    origins: Callable[[], list[Model]] = list

    @property
    def library_folders(self) -> list[str]:
        return [*(code.sources.root for code in self.code[:1]), *self.import_path]


def holds_files(model: Model) -> bool:
    return any(names for folder in model.folders for _, _, names in os.walk(folder))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    given = {key: value for key, value in manifest.items() if key in ("params", "command", "ensemble")}
    text = json.dumps({"format": FORMAT, **manifest, **secrets.masked(given)}, indent=1, allow_nan=False)
    atomic.write_text(folder / MANIFEST_FILE, text + "\n")


def read_document(path: Path, newest: int, remedy: str) -> dict[str, Any]:
    """A JSON object whose `format` this isorun knows."""
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
        known = document["format"] <= newest
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise StoreError(f"{path} is damaged, or is not isorun's. {remedy}") from None
    if not known:
        raise StoreError(f"{path} was written by a newer isorun. Upgrade isorun to read it.")
    return document


def read_manifest(folder: Path) -> Manifest:
    remedy = "Restore it, or publish another version."
    manifest = cast(Manifest, read_document(folder / MANIFEST_FILE, FORMAT, remedy))
    if "whole_numbers" in manifest:
        return manifest
    # It opens runs, which a night with nothing to train can do without.
    from isorun.trained import evidence

    return manifest | evidence.of_old_manifest(folder, manifest)


def model_of(folder: Path, manifest: Manifest, cwd: str) -> Model:
    code = folder / WORKER_FOLDER
    try:
        worker, folders = manifest["worker"], [str(folder / name) for name in manifest["models"]]
        if worker is None:
            return Model(None, cwd, folders, manifest)
        if worker["module"]:
            # A module is looked for in the working folder first, where newer code may lie.
            return Model(str(WorkerRef.named(worker["module"])), str(code), folders, manifest)
        members: Any = {} if worker["file"] == ENSEMBLE_WORKER else None
        return Model(str(WorkerRef.named(code / worker["file"])), cwd, folders, manifest, members=members)
    except (KeyError, TypeError):
        raise StoreError(f"{folder / MANIFEST_FILE} is damaged. Publish another version.") from None


def open_model(path: str | Path, cwd: str) -> Model:
    """The link is followed once, so that a publication meanwhile cannot mix two versions."""
    folder = Path(path).resolve()
    while True:
        stamp, manifest = version_stamp(folder), read_manifest(folder)
        fault = damage_in(folder, manifest.get("checksums", {}))
        if version_stamp(folder) == stamp:
            break
    if fault:
        raise StoreError(f"The model in {folder} is damaged: it {fault}. Restore that, or publish it again.")
    answers = Path(place) if (place := manifest.get("answers")) else None
    return model_of(folder, manifest, cwd)._replace(
        is_current=lambda: version_stamp(folder) == stamp, answers=answers
    )


def added_files(folder: Path) -> list[str]:
    """What isorun did not write into this published folder. An older release listed no files."""
    manifest = read_manifest(folder)
    listed = manifest.get("checksums")
    own = {name.partition(os.sep)[0] for name in listed or ()} | {*manifest["models"], WORKER_FOLDER}
    found = []
    for name in set(os.listdir(folder)) - {MANIFEST_FILE, "__pycache__"}:
        if name not in own and not re.fullmatch(r"fold-\d+", name):
            found.append(name)
        elif listed and name in listed and (folder / name).stat().st_mtime_ns > manifest["sealed"]:
            found.append(name)  # The user has adapted it.
        elif listed and (folder / name).is_dir():
            inner = {path.removeprefix(name + os.sep) for path in listed if path.startswith(name + os.sep)}
            found += users_files.unlisted(folder, name, inner)
    return found
