"""What has been decided for one model: a single JSON file, replaced whole."""

from __future__ import annotations

import json
import math
import os
import stat
import time
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from isorun.core import secrets
from isorun.core.records import Fingerprint, known_fields
from isorun.errors import StoreError
from isorun.retraining.private_values import quotes_data
from isorun.store import upgrade
from isorun.system import atomic
from isorun.trained.published import read_document

FORMAT = 1
MAX_ENTRIES = 1000
MAX_STARTS = 16
# Clocks that share a folder may differ by this many seconds.
CLOCK_SLACK = 3600.0
# A warning is new if none of this many versions has had it.
_REMEMBERED = 30
_REMEDY = "Restore it, or move it away to start a new history; the live model stays."
# Later than this is no date that can be printed.
_MAX_TIME = 1e11


class Decision(StrEnum):
    PROMOTED = "promoted"
    KEPT = "kept"
    UNCHANGED = "unchanged"
    REJECTED = "rejected"
    HELD = "held"
    BUSY = "busy"
    FAILED = "failed"
    # These come only from `rollback`, `promote` and `accept`.
    ROLLED_BACK = "rolled_back"
    RELEASED = "released"
    ACCEPTED = "accepted"


BAD = (Decision.FAILED, Decision.REJECTED, Decision.HELD)
# The decisions that change the live version.
SWAPS = (Decision.PROMOTED, Decision.ROLLED_BACK)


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
    # How much worse than `live_score` counted as noise.
    tolerance: float | None = None
    # The checks that failed, each with `name`, `column` and `message`.
    checks: list[dict[str, Any]] = field(default_factory=list)
    # Whose the two scores are: the "published" model's, or the "gated" one's, from before the refit.
    score_of: str | None = None
    live_score_of: str | None = None
    # The refitted model's score on the holdout, which it has trained on.
    refit_score: float | None = None
    # The holdout's labelled rows, and the mean and spread of the metric on it by chance.
    holdout_rows: int | None = None
    chance: float | None = None
    chance_spread: float | None = None
    # Whether the holdout was in doubt, so that these scores are no guide to what is usual.
    suspect: bool = False
    # The version that was serving, on the rows since it was trained, and what was wrong with that score.
    served_version: int | None = None
    served_score: float | None = None
    served_rows: int | None = None
    degraded: str | None = None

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
    # Versions that retention must not remove.
    pinned: list[int] = field(default_factory=list)
    # What the last decided attempt saw.
    inputs: dict[str, Fingerprint] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    # The folders of its latest runs. `pending` is a hash of what the last one trains on, until it is decided.
    runs: list[str] = field(default_factory=list)
    pending: str | None = None
    # Whether the last entry is yet to be carried out in full: the link, retention and the hook.
    unfinished: bool = False
    last_success: float | None = None
    # When `retrain` last ran, which shows how often it is meant to.
    starts: list[float] = field(default_factory=list)
    # Whether a start has found everything in order since the last entry.
    resolved: bool = False

    # The profile that data is checked against, if it is newer than the live version's own.
    profile: dict[str, Any] | None = None
    # The profile of data that failed a check. `accept` makes it `profile`.
    failed_profile: dict[str, Any] | None = None
    # Whether a change of the data has been accepted that no version has been trained on yet.
    accepted_change: bool = False
    # A hash of the settings of the checks at the last verdict.
    checks_hash: str | None = None
    # When the data is from: that of the last verdict, that which was too old, and that which was accepted.
    data_time: float | None = None
    stale_data_time: float | None = None
    accepted_data_time: float | None = None

    # As `profile` and `failed_profile`, for a holdout file.
    holdout_profile: dict[str, Any] | None = None
    failed_holdout_profile: dict[str, Any] | None = None

    # The first version whose scores can be compared with tonight's.
    scores_from: int = 0
    # Whether the live version's own `evaluate` gave another score than that of the last verdict.
    own_measure: bool = False
    # The version that last had each recent warning.
    warnings: dict[str, int] = field(default_factory=dict)
    # Why the served model needs a person.
    degraded: str | None = None
    # How many starts have begun to train since the last decision.
    unended: int = 0

    # For `[search] every`: when the last search ran, a hash of its settings, and the trials to train again.
    search_time: float | None = None
    search_hash: str | None = None
    search_best: list[dict[str, Any]] = field(default_factory=list)

    # Why `on_promote` has yet to succeed for the live version, and a hash of each command that has.
    hook_error: str | None = None
    hooks_done: list[str] = field(default_factory=list)
    # Versions that MLflow does not have yet, what it was last told, and why it could not be reached.
    mlflow_waiting: list[int] = field(default_factory=list)
    mlflow_told: str | None = None
    mlflow_error: str | None = None

    def add(self, entry: Entry) -> None:
        self.entries = [*self.entries[1 - MAX_ENTRIES :], entry]
        self.lineage = self.lineage[-MAX_ENTRIES:]
        self.resolved, self.unended = False, 0

    def measured(self, entry: Entry, restart: bool, own_measure: bool) -> None:
        """The gate has scored a candidate. With `restart`, earlier scores were by another measure."""
        is_promoted = entry.decision is Decision.PROMOTED
        if entry.version and (restart or (self.accepted_change and entry.decision not in BAD)):
            self.scores_from = entry.version
        self.own_measure = own_measure and not is_promoted

    def warned(self, key: str) -> bool:
        """Note a warning about the next version, and return whether no recent version has had it."""
        recent = {
            k: version for k, version in self.warnings.items() if version > self.last_version - _REMEMBERED
        }
        self.warnings = recent | {key: self.last_version + 1}
        return key not in recent

    def watched(self, entry: Entry) -> None:
        """The alarm stands until the served model does well again, or another takes its place."""
        if entry.served_score is not None or entry.decision is Decision.PROMOTED:
            self.degraded = entry.degraded

    def judged(self, entry: Entry, profile: dict[str, Any], holdout_profile: dict[str, Any]) -> None:
        """A candidate has its verdict. The profiles are those of data that passed its checks."""
        self.pending = self.failed_profile = self.failed_holdout_profile = None
        if entry.decision is Decision.HELD:
            self.held = entry.version
        if entry.decision is Decision.KEPT:
            self.profile, self.accepted_change = profile, False
        if not entry.suspect:
            self.holdout_profile = holdout_profile

    def vouch_for(self, version: int | None) -> None:
        """A person says that this version's scores are real, so later ones are compared with those."""
        if version and any(entry.version == version and entry.suspect for entry in self.entries):
            self.scores_from = max(self.scores_from, version)

    def accept_served(self) -> None:
        """A person says that the served model's bad nights are real, so later ones are compared with them."""
        for entry in self.entries:
            entry.degraded = None

    def correct_clock(self, now: float) -> None:
        """Forget the times that a wrong clock has put in the future."""
        self.starts = [start for start in self.starts if start <= now + CLOCK_SLACK]
        if (self.last_success or 0) > now + CLOCK_SLACK:
            self.last_success = None

    def unresolved(self) -> list[Entry]:
        """The bad decisions that still stand, newest first.

        A verdict on a version stands until a later one, or until a person acts. A failure, or a failed
        check, also ends when a start finds the inputs as they were at the last verdict.
        """
        found: list[Entry] = []
        for entry in reversed(self.entries):
            if entry.decision not in BAD:
                break
            if entry.version:
                return [*found, entry]
            if entry is self.entries[-1] and not self.resolved and (self.last_success or 0) <= entry.time:
                found.append(entry)
        return found


def _fits(value: Any, annotation: str) -> bool:
    """Whether a stored value has the type of its field."""
    if annotation.endswith(" | None"):
        return value is None or _fits(value, annotation.removesuffix(" | None"))
    if annotation.startswith("list["):
        return type(value) is list and all(_fits(member, annotation[5:-1]) for member in value)
    if annotation == "float":
        return type(value) in (int, float) and abs(value) < math.inf
    if annotation.startswith("dict["):
        return type(value) is dict
    return annotation not in ("str", "int", "bool") or type(value).__name__ == annotation


def checked_fields(kind: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """The stored values of a dataclass's fields. Raises ValueError if one has the wrong type."""
    values = known_fields(kind, stored)
    for name, value in values.items():
        if not _fits(value, kind.__annotations__[name]):
            raise ValueError(f"its {name} is invalid")
    return values


def _entry(stored: dict[str, Any]) -> Entry:
    """As `checked_fields`, but written out: a fleet reads tens of thousands of these on a quiet night."""
    entry = Entry(
        **(stored if stored.keys() <= Entry.__annotations__.keys() else known_fields(Entry, stored))
    )
    whole, numbers = (int, type(None)), (entry.score or 0) + (entry.live_score or 0) + (entry.tolerance or 0)
    numbers += (entry.served_score or 0) + (entry.chance or 0) + (entry.chance_spread or 0)
    numbers += (entry.served_rows or 0) + (entry.holdout_rows or 0)
    # Adding or joining a value of the wrong type raises TypeError.
    "".join([entry.reason, entry.metric or "", entry.run or "", entry.degraded or "", *entry.warnings])
    lists = type(entry.warnings) is list and type(entry.checks) is list
    if not (lists and type(entry.version) in whole and type(entry.live) in whole and math.isfinite(numbers)):
        raise ValueError("an entry is invalid")
    return entry


def load(path: Path, name: str) -> History:
    if not os.path.lexists(path):
        return History(name)
    document = read_document(path, FORMAT, _REMEDY)
    try:
        history = History(**checked_fields(History, {**document, "entries": []}))
        history.entries = list(map(_entry, document["entries"]))
        history.settings = secrets.masked(upgrade.retraining_settings(history.settings))
        history.inputs = {role: Fingerprint(**known) for role, known in document["inputs"].items()}
        times = (*history.starts, history.last_success or 0, *(entry.time for entry in history.entries))
        if not all(0 <= each < _MAX_TIME for each in times) or history.last_version < 0:
            raise ValueError("a time or a version is invalid")
        if not all(isinstance(known.path, str) for known in history.inputs.values()):
            raise ValueError("a path is invalid")
        if (history.unfinished and not history.entries) or (history.pending and not history.runs):
            raise ValueError("a list is empty")
    except (TypeError, KeyError, ValueError, AttributeError, OverflowError):
        raise StoreError(f"{path} is damaged. {_REMEDY}") from None
    return history


def save(path: Path, history: History) -> None:
    document = {
        **vars(history),
        "search_best": secrets.masked(history.search_best),
        "entries": list(map(vars, history.entries)),
        "inputs": {role: known._asdict() for role, known in history.inputs.items()},
    }
    write_document(path, document, _mode(history))


def _mode(history: History) -> int | None:
    """A failed check may quote the data, and the history is then no more open than that."""
    if "data" in history.inputs and any(
        quotes_data(check) for entry in history.entries for check in entry.checks
    ):
        with suppress(OSError):
            return None if os.stat(history.inputs["data"].path).st_mode & stat.S_IROTH else 0o600
    return None


def write_document(path: Path, document: dict[str, Any], mode: int | None = None) -> None:
    try:
        if mode and path.exists():
            path.chmod(mode)
        atomic.write_text(path, json.dumps({"format": FORMAT, **document}, allow_nan=False) + "\n")
    except OSError as error:
        raise StoreError(
            f"Cannot write {path}: {error.strerror}. Free some space, or make its folder writable."
        ) from None
