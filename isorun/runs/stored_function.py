"""Keeps a pickled function in its run's folder, so that the run resumes without the program that began it."""

from __future__ import annotations

import shutil
from dataclasses import replace

from isorun.config.request import RunRequest
from isorun.core import function_file, spelling
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.errors import StoreError
from isorun.inputs.source_scan import Sources
from isorun.store.folders import RunFolder, Store
from isorun.store.ledger import Header
from isorun.system import atomic


def located(settings: Settings, request: RunRequest) -> Settings:
    """A resumed run finds its function in its folder, wherever that has been moved."""
    if request.name and "worker" not in request.given and WorkerRef.parse(settings.worker).is_pickle:
        return replace(settings, worker=_worker_in(Store(request.store).folder(request.name)))
    return settings


def keep(folder: RunFolder, header: Header, sources: Sources) -> None:
    """Bring a training function into `folder`, and point `header` and `sources` at it."""
    worker = WorkerRef.parse(header.settings.worker)
    if not worker.is_pickle or header.settings.task != "train":
        return
    if str(worker) != _worker_in(folder):
        try:
            with atomic.replacing(folder.path / function_file.FILE) as draft:
                shutil.copy(worker.target, draft)
        except OSError as error:
            raise StoreError(
                f"Cannot save the function in {folder.path}: {error.strerror}. Free some space, or choose "
                f"another {spelling.option('--store')}."
            ) from None
    sources.worker = _worker_in(folder)
    header.settings = replace(header.settings, worker=sources.worker)


def _worker_in(folder: RunFolder) -> str:
    return str(WorkerRef.pickled(folder.path / function_file.FILE))
