"""Keeps a pickled function in its run's folder, so that the run resumes without the program that began it."""

from __future__ import annotations

import shutil
from dataclasses import replace

from isorun import durable, parcel
from isorun.config.order import Order
from isorun.config.sources import Sources
from isorun.errors import StoreError
from isorun.settings import Settings
from isorun.store.folders import RunFolder, Store
from isorun.store.ledger import Header


def located(settings: Settings, order: Order) -> Settings:
    """A resumed run finds its function in its folder, wherever that has been moved."""
    if order.name and "worker" not in order.given and (settings.worker or "").startswith(parcel.PREFIX):
        return replace(settings, worker=_worker_in(Store(order.store).folder(order.name)))
    return settings


def keep(folder: RunFolder, header: Header, sources: Sources) -> None:
    """Bring a training function into `folder`, and point `header` and `sources` at it."""
    worker = header.settings.worker or ""
    if not worker.startswith(parcel.PREFIX) or header.settings.task != "train":
        return
    if worker != _worker_in(folder):
        try:
            with durable.replacing(folder.path / parcel.FILE) as draft:
                shutil.copy(worker.removeprefix(parcel.PREFIX), draft)
        except OSError as error:
            raise StoreError(
                f"Cannot save the function in {folder.path}: {error.strerror}. Free some space, "
                "or choose another --store."
            ) from None
    sources.worker = _worker_in(folder)
    header.settings = replace(header.settings, worker=sources.worker)


def _worker_in(folder: RunFolder) -> str:
    return f"{parcel.PREFIX}{folder.path / parcel.FILE}"
