"""`overwrite=True`: empties a run's folder, so that a new run can take its name."""

from __future__ import annotations

import os
from pathlib import Path

from isorun.config.request import RunRequest
from isorun.errors import BusyError, UsageError
from isorun.store import files
from isorun.store.folders import MANIFEST_FILE, WORKER_FOLDER, RunFolder
from isorun.store.ledger import Header
from isorun.system import lock

# How long the jobs of a run that was just killed may need to end.
_ORPHAN_WAIT = 10.0


def check_request(request: RunRequest) -> None:
    if request.name is None:
        raise UsageError("overwrite=True replaces the run of a given name, so give a name too.")
    if request.given.get("from_run") == request.name:
        raise UsageError(f"The run {request.name} cannot start from itself and be overwritten.")


def empty(folder: RunFolder, new: Header) -> None:
    """The caller holds the run's lock, and has checked `new`, the run that is to follow."""
    inside = folder.path.resolve()
    for known in new.fingerprints.values():
        if known.stamp and Path(known.path).resolve().is_relative_to(inside):
            raise UsageError(f"Overwriting {folder.name} would delete {known.path}, which the new run needs.")
    for parent, folders, names in os.walk(folder.path):
        if MANIFEST_FILE in names and WORKER_FOLDER in folders:
            raise UsageError(
                f"{parent} is a published model or an ensemble, which overwriting never deletes. "
                "Choose another name."
            )
    for log in folder.path.glob("attempts/*/*/*.log"):
        if lock.is_held(log, wait=_ORPHAN_WAIT):
            raise BusyError(f"A job of the run {folder.name} is still running. Wait for it to end.")
    # The ledger goes last: if this is cut short, what is left is still a run, and can be overwritten again.
    for entry in sorted(folder.path.iterdir(), key=lambda path: path == folder.ledger):
        if entry.is_dir():
            files.remove(entry)
        elif entry != folder.lock:
            entry.unlink()
        if entry != folder.lock and os.path.lexists(entry):
            raise UsageError(f"Cannot delete {entry}. Check its permissions, or choose another name.")
