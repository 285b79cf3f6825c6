"""Messages that are stored with a run. Code looks at a message's kind, and never at its wording."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

# The reason of a run or a trial that was stopped by hand. It is stored, so it cannot be reworded.
STOPPED_BY_USER = "`isorun stop` was called"


class NoteKind(StrEnum):
    """What a note, or the reason why a trial ended, is about. The values are stored: never change one."""

    INFO = "info"
    WARNING = "warning"
    # A search has tried every configuration.
    SPACE_USED_UP = "space_used_up"
    # --trials leaves no room for values of --try.
    NOT_TRIED = "not_tried"
    # --time-budget ended a search or a trial.
    OUT_OF_TIME = "out_of_time"
    # Every result is from before the last change of code or data. Views show this note first.
    OUTDATED = "outdated"

    @classmethod
    def _missing_(cls, value: object) -> NoteKind:
        """Read a kind that a later release added as plain information."""
        return cls.INFO


class Note(NamedTuple):
    kind: NoteKind
    text: str


def as_warning(text: str) -> str:
    return f"Warning: {text}"
