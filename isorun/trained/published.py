"""One published version: its models, the worker that reads them, and a manifest."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from isorun import __version__
from isorun.core.protocol import OOF_FILE
from isorun.core.worker_ref import WorkerRef
from isorun.errors import StoreError
from isorun.store.folders import MANIFEST_FILE as MANIFEST_FILE
from isorun.store.folders import WORKER_FOLDER as WORKER_FOLDER
from isorun.system import atomic

FORMAT = 1
_LIBRARIES = (
    *("catboost", "jax", "joblib", "keras", "lightgbm", "numpy", "pandas", "pillow", "pyarrow"),
    *("scikit-learn", "scipy", "tensorflow", "torch", "xgboost"),
)


class Model(NamedTuple):
    """What prediction needs: a worker as settings name it, the folder to run in, and each fold's files."""

    worker: str | None
    cwd: str
    folders: list[str]
    import_path: tuple[str, ...] = ()
    # The worker's files that were edited after training.
    edited: tuple[str, ...] = ()
    # Each folder's share in the mean, if they are not equal.
    weights: tuple[float, ...] = ()
    params: Mapping[str, Any] | None = None
    # What to tell whoever predicts with it.
    warnings: tuple[str, ...] = ()


def copy_models(
    folder: Path, jobs: Mapping[int | None, Path], linked: Collection[str], share: bool = False
) -> list[str]:
    """Copy each fold's files, with links followed, except the links to the inputs in `linked`.

    With `share`, the copies are hard links where the file system has them.
    """
    inputs = set(map(os.path.realpath, linked))

    def left_out(parent: str, names: list[str]) -> list[str]:
        paths = {name: os.path.join(parent, name) for name in names}
        return [
            name
            for name, path in paths.items()
            if name == OOF_FILE
            or os.path.realpath(path) in inputs
            or not (os.path.isfile(path) or os.path.isdir(path))
        ]

    names = {fold: "model" if fold is None else f"fold-{fold}" for fold in jobs}
    for fold, source in jobs.items():
        shutil.copytree(
            source, folder / names[fold], ignore=left_out, copy_function=_link if share else shutil.copy2
        )
    return list(names.values())


def _link(source: str, target: str) -> None:
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copy2(source, target)


def holds_files(model: Model) -> bool:
    return any(names for folder in model.folders for _, _, names in os.walk(folder))


def library_versions() -> dict[str, str]:
    from importlib import metadata

    found = {"python": ".".join(map(str, sys.version_info[:3])), "isorun": __version__}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def write_manifest(folder: Path, manifest: Mapping[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, **manifest}, indent=1, allow_nan=False)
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


def read_manifest(folder: Path) -> dict[str, Any]:
    return read_document(folder / MANIFEST_FILE, FORMAT, "Restore it, or publish another version.")


def model_of(folder: Path, manifest: Mapping[str, Any], cwd: str) -> Model:
    code = folder / WORKER_FOLDER
    try:
        worker, folders = manifest["worker"], [str(folder / name) for name in manifest["models"]]
        if worker is None:
            return Model(None, cwd, folders)
        if worker["module"]:
            # A module is looked for in the working folder first, where newer code may lie.
            return Model(str(WorkerRef.named(worker["module"])), str(code), folders)
        return Model(str(WorkerRef.named(code / worker["file"])), cwd, folders)
    except (KeyError, TypeError):
        raise StoreError(f"{folder / MANIFEST_FILE} is damaged. Publish another version.") from None


def open_model(path: str | Path, cwd: str) -> Model:
    """The link is followed once, so that a publication meanwhile cannot mix two versions."""
    folder = Path(path).resolve()
    manifest = read_manifest(folder)
    return model_of(folder, manifest, cwd)._replace(params=manifest.get("params"))
