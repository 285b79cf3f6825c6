"""The one list of a run's inputs, which resuming, replaying and retraining all compare."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from isorun.core.input_roles import IMPORTED_ROLE, READ_ROLE
from isorun.core.records import Fingerprint
from isorun.core.settings import Settings
from isorun.inputs import fingerprints, walk
from isorun.inputs.source_scan import Sources
from isorun.store import upgrade

if TYPE_CHECKING:
    from isorun.store.ledger import Header


def fingerprint_inputs(
    settings: Settings,
    sources: Sources,
    known: Mapping[str, Fingerprint],
    more: Mapping[str, str] | None = None,
    stored: Mapping[str, Fingerprint] | None = None,
) -> dict[str, Fingerprint]:
    """The fingerprints of the code, the input options' paths and the paths `more`, by role.

    `known` are the fingerprints from last time. They spare reading large inputs again, and name the
    modules and files that earlier jobs used in a way that the source does not show. `stored` are the
    inputs that jobs get from a run's stored code, whatever the project holds.
    """
    paths = sources.inputs(settings) | dict(more or {})
    listed = set(paths.values())
    for role, before in known.items():
        if role.startswith(IMPORTED_ROLE) and role not in paths:
            places = (_moved(before.path, known.get("worker"), paths.get("worker")), before.path)
            if (path := next(filter(os.path.isfile, places), None)) and path not in listed:
                paths[role] = path
        elif role.startswith(READ_ROLE):
            places = (os.path.normpath(os.path.join(settings.cwd, role.removeprefix(READ_ROLE))), before.path)
            if (path := next(filter(walk.exists, places), None)) and path not in listed:
                paths[role] = path
    # A module is stored under its old path, even if a copy of the project has it under another.
    kept = {
        role: each
        for role, each in (stored or {}).items()
        if role.startswith((IMPORTED_ROLE, READ_ROLE)) or paths.get(role) == each.path
    }
    live = {role: path for role, path in paths.items() if role not in kept}
    return kept | fingerprints.fingerprint_all(live, known) | sources.held


def _moved(path: str, old_worker: Fingerprint | None, worker: str | None) -> str:
    """Where `path` is now, if it moved with the worker."""
    if not (old_worker and worker):
        return path
    return os.path.normpath(os.path.join(worker, os.path.relpath(path, old_worker.path)))


def changed_inputs(stored: Header, current: Mapping[str, Fingerprint]) -> list[str]:
    """The paths of a stored run's inputs that have changed, appeared or gone."""
    return fingerprints.differences(*upgrade.comparable_inputs(stored.settings, stored.fingerprints, current))
