"""Keeps data that came from the caller's memory in its run's folder, so that the run can be resumed."""

from __future__ import annotations

import os
import shutil
from dataclasses import replace

from isorun.config.request import RunRequest
from isorun.core import data_file, spelling
from isorun.core.settings import Settings
from isorun.errors import StoreError
from isorun.inputs import fingerprints
from isorun.store.folders import RunFolder, Store
from isorun.store.ledger import Header
from isorun.system import atomic


def located(settings: Settings, request: RunRequest) -> Settings:
    """A resumed run finds its data in its folder, wherever that has been moved."""
    if request.name and "data" not in request.given and data_file.is_from_memory(settings.data):
        return replace(settings, data=_place(Store(request.store).folder(request.name), settings))
    return settings


def keep(folder: RunFolder, header: Header) -> None:
    """Copy the data into `folder`, and point `header` at the copy."""
    settings = header.settings
    source, place = settings.data or "", _place(folder, settings)
    if not data_file.is_from_memory(source) or settings.task != "train" or source == place:
        return
    try:
        with atomic.replacing(folder.path / os.path.basename(source)) as draft:
            shutil.copyfile(source, draft)
    except OSError as error:
        raise StoreError(
            f"Cannot save the data in {folder.path}: {error.strerror}. Free some space, or choose another "
            f"{spelling.option('--store')}."
        ) from None
    header.settings = replace(settings, data=place)
    for role, known in header.fingerprints.items():
        if known.path == source:
            header.fingerprints[role] = fingerprints.fingerprint(place)


def _place(folder: RunFolder, settings: Settings) -> str:
    return str(folder.path / os.path.basename(settings.data or ""))
