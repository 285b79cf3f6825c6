"""Decides the settings of a run that exists already, and refuses to mix different experiments."""

from __future__ import annotations

import json

from isorun.config.options import OnResume, names_where
from isorun.config.request import RunRequest, overlay
from isorun.config.source_scan import CHOSEN
from isorun.config.space import Space
from isorun.core.records import Fingerprint
from isorun.core.settings import Settings
from isorun.errors import ChangedInputsError
from isorun.store import fingerprints

_FIXED = ("mode", "task", *names_where(lambda traits: traits.on_resume is OnResume.REFUSED))
_GUARDED = (
    *("params", "points", "command"),
    *names_where(lambda traits: traits.on_resume is OnResume.NEEDS_ALLOW_CHANGES),
)


def merged(stored: Settings, request: RunRequest) -> Settings:
    return Settings(**overlay(vars(stored), request.given))


def _function(settings: Settings) -> str:
    worker = settings.worker or ""
    return "" if worker.startswith("pickle:") else worker.rpartition(":")[2] if ":" in worker else "train"


def check_settings(name: str, stored: Settings, wanted: Settings, allow_changes: bool) -> list[str]:
    """The settings that differ, if they may."""
    for key in _FIXED:
        if (before := getattr(stored, key)) != (after := getattr(wanted, key)):
            raise ChangedInputsError(
                f"The run {name} has {key} {before}, and cannot carry on with {after}. Choose another --name."
            )
    changed = [
        key
        for key in _GUARDED
        if json.dumps(getattr(stored, key), sort_keys=True)
        != json.dumps(getattr(wanted, key), sort_keys=True)
    ]
    if wanted.mode == "search":
        # A search's points only say where it starts.
        wider = Space(wanted.params).widens(Space(stored.params))
        changed = [key for key in changed if key != "points" and not (key == "params" and wider)]
    changed += ["the worker's function"] if _function(stored) != _function(wanted) else []
    _refuse_unless(allow_changes, name, changed)
    return changed


def check_inputs(
    name: str, stored: dict[str, Fingerprint], current: dict[str, Fingerprint], allow_changes: bool
) -> list[str]:
    """The paths that differ, if they may. A wider search may bring scripts of its own."""
    current = {role: now for role, now in current.items() if role in stored or not role.startswith(CHOSEN)}
    changed = fingerprints.differences(stored, current)
    _refuse_unless(allow_changes, name, changed)
    return changed


def _refuse_unless(allowed: bool, name: str, changed: list[str]) -> None:
    if changed and not allowed:
        raise ChangedInputsError(
            f"Changed since the run {name} began: {', '.join(changed[:10])}. Choose another --name to start "
            "afresh, or add --allow-changes to keep its finished folds and carry on."
        )
