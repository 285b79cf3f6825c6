"""Decides which code a run's jobs get, and stores it with the run."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace

from isorun.config.request import RunRequest
from isorun.core import function_file, spelling
from isorun.core.records import Fingerprint
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.errors import StoreError, UsageError
from isorun.inputs import snapshot, source_scan
from isorun.inputs.snapshot import Snapshot
from isorun.inputs.source_scan import Sources
from isorun.inputs.watched import fingerprint_inputs
from isorun.store.folders import RunFolder, Store
from isorun.store.ledger import Header

# A resume that changes only these gives the jobs the same code and data as before.
_SAME_VERSION = {"params", "points", "threads"}


def last_stored(request: RunRequest, stored: Header | None) -> Snapshot | None:
    """The code that the run last used. If that is damaged, the project's is stored again."""
    with suppress(StoreError):
        return _newest(request, stored)
    return None


def _newest(request: RunRequest, stored: Header | None) -> Snapshot | None:
    return snapshot.load(Store(request.store).folder(request.name or ""), stored.code) if stored else None


def asked_for(request: RunRequest, stored: Header | None) -> Snapshot | None:
    """The stored code that takes the place of the project's files, if any does."""
    if not request.stored_code:
        return request.code if isinstance(request.code, Snapshot) else None
    if "worker" in request.given:
        raise UsageError(f"{spelling.option('--stored-code')} runs the run's own worker. Give no other.")
    if (code := _newest(request, stored)) is None:
        raise UsageError(
            f"The run {request.name} has no stored code. Leave {spelling.option('--stored-code')} out."
        )
    return code.verified()


def sources_of(settings: Settings, code: Snapshot | None) -> Sources:
    if code is None:
        return source_scan.inspect(settings)
    is_pickle = WorkerRef.parse(settings.worker).is_pickle
    return replace(code.sources, worker=settings.worker if is_pickle else code.sources.worker)


def fingerprints_of(
    settings: Settings, sources: Sources, stored: Header | None, code: Snapshot | None
) -> dict[str, Fingerprint]:
    known = code.prints if code and settings.task == "train" else {}
    known = known | (stored.fingerprints if stored else {})
    return fingerprint_inputs(settings, sources, known, stored=code.replaced() if code else None)


def keep(
    folder: RunFolder, header: Header, sources: Sources, changes: list[str], code: Snapshot | None
) -> Snapshot | None:
    """Return the code that the jobs run, and point `header` at it. `code` is what `asked_for` gave."""
    if header.settings.task != "train":
        return code
    before = None
    with suppress(StoreError):
        before = snapshot.load(folder, header.code)
    header.version += not _SAME_VERSION.issuperset(changes)
    if code is None:
        kept = snapshot.take(folder, header.settings, sources, header.fingerprints, header.version, before)
    elif before and before.version == header.version:
        kept = before.verified()
    else:
        kept = snapshot.copy(code, folder, sources, header.fingerprints, header.version)
    with suppress(OSError):
        # A later version's function replaces the run's file, and leaves this link as it is.
        os.link(folder.path / function_file.FILE, kept.folder / function_file.FILE)
    header.code = kept.number
    return kept
