"""Reads messages that the first release stored as text alone.

The wording here is that release's. It stays as it is when today's messages are reworded.
"""

from __future__ import annotations

from isorun.core.notes import NoteKind
from isorun.core.records import Attempt

_BEGINNINGS = {
    "Warning": NoteKind.WARNING,
    "The space is used up": NoteKind.SPACE_USED_UP,
    "Time is up": NoteKind.OUT_OF_TIME,
    "--time-budget": NoteKind.OUT_OF_TIME,
}


def kind_of(text: str) -> NoteKind:
    """Return the kind of a note, or of the reason why a trial ended."""
    return next((kind for start, kind in _BEGINNINGS.items() if text.startswith(start)), NoteKind.INFO)


def changed_inputs(attempt: Attempt) -> list[str]:
    """Return the paths that the attempt's `changed_input` warnings name."""
    messages = (warning["message"] for warning in attempt.warnings if warning["kind"] == "changed_input")
    return [message.rpartition(" changed during the run")[0] for message in messages]
