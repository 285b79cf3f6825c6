"""What has been decided for one model: a single JSON file, replaced whole."""

from __future__ import annotations

import json
import os
import time
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from isorun.core.records import Fingerprint, known_fields
from isorun.errors import StoreError
from isorun.store.published import read_document
from isorun.system import atomic

FORMAT = 1
MAX_ENTRIES = 1000
_REMEDY = "Restore it, or move it away to start a new history; the live model stays."


class Decision(StrEnum):
    PROMOTED = "promoted"
    UNCHANGED = "unchanged"
    REJECTED = "rejected"
    HELD = "held"
    BUSY = "busy"
    FAILED = "failed"
    # These two come only from `rollback` and `promote`.
    ROLLED_BACK = "rolled_back"
    RELEASED = "released"


@dataclass
class Entry:
    """One decision. Stored as JSON, so a new field needs a default."""

    decision: Decision
    reason: str
    # The version that was decided on, and the one that was live afterwards.
    version: int | None = None
    live: int | None = None
    time: float = field(default_factory=time.time)
    metric: str | None = None
    # The gate's metric for that version, and for the version that it was compared with.
    score: float | None = None
    live_score: float | None = None
    run: str | None = None
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.decision = Decision(self.decision)


@dataclass
class History:
    """Stored as JSON, so a new field needs a default."""

    name: str
    entries: list[Entry] = field(default_factory=list)
    last_version: int = 0
    # The versions that led to the live one, which is last. A rollback takes one off.
    lineage: list[int] = field(default_factory=list)
    # Set by a rollback, until `promote`.
    on_hold: bool = False
    # The candidate that `promote` would publish.
    held: int | None = None
    # What the last decided attempt saw.
    inputs: dict[str, Fingerprint] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    # A hash of the module names that lay beside the worker when `inputs` were last listed.
    neighbours: str | None = None
    # The folders of its latest runs. `pending` is a hash of what the last one trains on, until it is decided.
    runs: list[str] = field(default_factory=list)
    pending: str | None = None
    # Whether the last entry is yet to be carried out in full: the link, retention and the hook.
    unfinished: bool = False
    last_success: float | None = None

    def add(self, entry: Entry) -> None:
        self.entries = [*self.entries[1 - MAX_ENTRIES :], entry]
        self.lineage = self.lineage[-MAX_ENTRIES:]


def load(path: Path, name: str) -> History:
    if not os.path.exists(path):
        return History(name)
    document = read_document(path, FORMAT, _REMEDY)
    try:
        history = History(**known_fields(History, document))
        history.entries = [Entry(**known_fields(Entry, entry)) for entry in document["entries"]]
        history.inputs = {role: Fingerprint(**known) for role, known in document["inputs"].items()}
    except (TypeError, KeyError, ValueError, AttributeError):
        raise StoreError(f"{path} is damaged. {_REMEDY}") from None
    return history


def save(path: Path, history: History) -> None:
    document = {
        "format": FORMAT,
        **vars(history),
        "entries": list(map(vars, history.entries)),
        "inputs": {role: known._asdict() for role, known in history.inputs.items()},
    }
    atomic.write_text(path, json.dumps(document, allow_nan=False) + "\n")
