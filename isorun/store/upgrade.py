"""Reads what earlier releases stored into today's records, so that no other code knows an older format.

Two readings run in a child, which may not import the store: `pickling/old_names.py`, and that of the
first Keras checkpoints.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from isorun.core.input_roles import CHOSEN_ROLE, IMPORTED_ROLE
from isorun.core.notes import NoteKind
from isorun.core.records import Attempt, Fingerprint
from isorun.core.settings import Settings
from isorun.system import modules

# The first release stored messages as text alone. This is its wording, whatever today's is.
_BEGINNINGS = {
    "Warning": NoteKind.WARNING,
    "The space is used up": NoteKind.SPACE_USED_UP,
    "Time is up": NoteKind.OUT_OF_TIME,
    "--time-budget": NoteKind.OUT_OF_TIME,
}


def kind_of(text: str) -> NoteKind:
    """Return the kind of a note, or of the reason why a trial ended."""
    return next((kind for start, kind in _BEGINNINGS.items() if text.startswith(start)), NoteKind.INFO)


def version(notes: list[str]) -> int:
    """The first release did not count the versions of a run's code and data, but noted each change."""
    return 1 + any("Resumed after a change" in note for note in notes)


def changed_inputs(attempt: Attempt) -> list[str]:
    """Return the paths that the attempt's `changed_input` warnings name."""
    messages = (warning["message"] for warning in attempt.warnings if warning["kind"] == "changed_input")
    return [message.rpartition(" changed during the run")[0] for message in messages]


def settings(stored: Settings) -> Settings:
    """The first release stored no sampler or pruner unless one was given. Name the ones that it used."""
    if stored.mode != "search":
        return stored
    pruner = "folds" if stored.jobs_per_trial > 1 else "none"
    return replace(stored, sampler=stored.sampler or "tpe", pruner=stored.pruner or pruner)


def comparable_inputs(
    stored: Settings, before: Mapping[str, Fingerprint], current: Mapping[str, Fingerprint]
) -> tuple[dict[str, Fingerprint], dict[str, Fingerprint]]:
    """Return a run's stored and current inputs, without those of which it can say nothing.

    The first release left out linked files and modules in other folders, and could list a library's files
    as the worker's code. A wider search may also bring scripts of its own.
    """
    unknown = (CHOSEN_ROLE, IMPORTED_ROLE, *(["link "] if stored.link else []))
    now = {role: found for role, found in current.items() if role in before or not role.startswith(unknown)}
    return {role: known for role, known in before.items() if role in now or not _is_library(role, known)}, now


def _is_library(role: str, known: Fingerprint) -> bool:
    name = modules.module_name(role.removeprefix("code "))
    return role.startswith("code ") and modules.is_library(name, known.path)


def retraining_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """A gate that had no tolerance is today's default gate, and so no reason to train again."""
    gate = stored.get("gate")
    return {**stored, "gate": [*gate, "auto", None, []]} if gate and len(gate) == 4 else stored
