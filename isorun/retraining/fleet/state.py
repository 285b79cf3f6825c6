"""What is stored about a fleet as a whole: its members, and how its last start went."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from isorun.config.publishing import Publishing
from isorun.errors import StoreError, UsageError
from isorun.retraining import history
from isorun.retraining.versions import VersionFolder
from isorun.trained.published import read_document

_REMEDY = "Restore it, or move it away; every member keeps its history and its live model."


@dataclass
class FleetState:
    """Stored as JSON, so a new field needs a default."""

    name: str
    # The members that the data had at the last start, and earlier ones whose loss nobody has accepted.
    members: list[str] = field(default_factory=list)
    vanished: list[str] = field(default_factory=list)
    # Members that have too few rows for a first model.
    waiting: list[str] = field(default_factory=list)
    # How many rows had no value in the `by` column.
    unassigned: int = 0
    starts: list[float] = field(default_factory=list)
    # When a start last went through every member.
    finished: float | None = None
    # Why the last start reached no member.
    failure: str | None = None


def _path(publishing: Publishing) -> Path:
    return VersionFolder(publishing.live).folder / "fleet.json"


def exists(publishing: Publishing) -> bool:
    return _path(publishing).exists()


def load(publishing: Publishing) -> FleetState:
    if not os.path.lexists(path := _path(publishing)):
        return FleetState(publishing.name)
    try:
        state = FleetState(**history.checked_fields(FleetState, read_document(path, history.FORMAT, _REMEDY)))
    except (TypeError, ValueError):
        raise StoreError(f"{path} is damaged. {_REMEDY}") from None
    if state.name != publishing.name:
        raise UsageError(
            f"{publishing.live} belongs to the fleet {state.name}. Choose another publish.path in "
            f'{publishing.file} or, if the file was renamed, add name = "{state.name}".'
        )
    return state


def save(publishing: Publishing, state: FleetState) -> None:
    history.write_document(_path(publishing), vars(state))
