"""The ledger: the SQLite file that records a run's settings, trials, jobs, attempts and reports."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from isorun import __version__
from isorun.core import spelling
from isorun.core.notes import Note, NoteKind
from isorun.core.records import (
    Attempt,
    Fingerprint,
    JobRecord,
    Report,
    RunStatus,
    Status,
    Terms,
    TrialRecord,
    known_fields,
)
from isorun.core.settings import Settings
from isorun.errors import StoreError
from isorun.store import database, upgrade
from isorun.store.folders import ATTEMPTS_FOLDER

FORMAT = 1

# A job without folds has fold -1, as a key cannot be null.
_SCHEMA = [
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE trials (number INTEGER PRIMARY KEY, params TEXT, status TEXT, reason TEXT, discarded INT)",
    "CREATE TABLE jobs (trial INT, fold INT, status TEXT, metrics TEXT, terms TEXT,"
    " PRIMARY KEY (trial, fold)) WITHOUT ROWID",
    "CREATE TABLE attempts (trial INT, fold INT, number INT, record TEXT, memory TEXT,"
    " PRIMARY KEY (trial, fold, number))",
    "CREATE TABLE reports (trial INT, fold INT, attempt INT, step REAL, metrics TEXT, memory INT)",
    f"PRAGMA user_version = {FORMAT}",
]
# Made by the first job.suggest_*, so a ledger of any version may lack it.
_DISTRIBUTIONS = "CREATE TABLE IF NOT EXISTS distributions (trial INTEGER PRIMARY KEY, by_name TEXT)"
_REPORT_DELAY = 1.0
# A row of `meta` whose key is this and a trial's reason holds the kind of that reason.
_REASON_KIND = "reason_kind:"
# A row of `meta` whose key is this and a version of isorun holds when that version first wrote the ledger.
_WRITER = "isorun:"


@dataclass
class Header:
    """What the ledger says of the run as a whole."""

    settings: Settings
    fingerprints: dict[str, Fingerprint]
    status: RunStatus
    reason: str | None
    created: float
    notes: list[Note]
    # The number of its newest stored code, or 0; and how many versions its code and data have had.
    code: int = 0
    version: int = 1
    # For a queued run that an error ended: what its command would have exited with.
    exit_code: int | None = None


@dataclass(frozen=True)
class Cursor:
    """How far a reader has come. See `Ledger.changes`."""

    # The last row of each table. A replaced attempt gets a new, higher row.
    attempt: int = 0
    report: int = 0
    # Trials and jobs are updated in place, so their state is compared instead.
    states: dict[int, tuple[Any, ...]] = field(default_factory=dict)


def _among(column: str, numbers: Collection[int] | None) -> str:
    """An SQL condition. None stands for every number."""
    return "1" if numbers is None else f"{column} IN ({','.join(f'{number:d}' for number in numbers)})"


def _key(fold: int | None) -> int:
    return -1 if fold is None else fold


def _fold(key: int) -> int | None:
    return None if key < 0 else key


def _kind_of(text: str, stored: dict[str, str]) -> NoteKind:
    return NoteKind(stored[text]) if text in stored else upgrade.kind_of(text)


def _metrics(text: str) -> dict[str, float]:
    metrics: dict[str, float] = json.loads(text)
    sum(metrics.values())  # Raises unless all are numbers.
    return metrics


def _compact(record: Attempt | Terms) -> str:
    """JSON of the fields that differ from their defaults."""
    cls = type(record)
    changed = {name: value for name, value in vars(record).items() if value != getattr(cls, name, [])}
    return json.dumps(changed)


class Ledger:
    """Reads a ledger. Close it, or use it in a `with`."""

    def __init__(self, path: Path, writable: bool = False) -> None:
        self._path = path
        # Looked at first: a live run commits its ledger before it makes this folder.
        has_jobs = (path.parent / ATTEMPTS_FOLDER).exists()
        lost = StoreError(
            f"{path} is empty or missing, although jobs have run there. {database.RESTORE} To start afresh, "
            f"choose another {spelling.option('--name')}."
        )
        # SQLite would delete the write-ahead log of an empty file.
        if has_jobs and not (path.exists() and path.stat().st_size):
            raise lost
        with database.explained(path):
            self._db = database.open_for_writing(path) if writable else database.open_for_reading(path)
        [(self.format,)] = self._rows("PRAGMA user_version")
        if has_jobs and not self.format:
            self.close()
            raise lost
        if self.format > FORMAT:
            self.close()
            raise StoreError(
                f"{path} has format {self.format}, and this isorun reads up to {FORMAT}. Upgrade isorun."
            )

    def __enter__(self) -> Ledger:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._db.close()

    def _rows(self, query: str) -> Iterator[Any]:
        with database.explained(self._path):
            # Yielding from the cursor itself would close it when a reader gives up, after the file is closed.
            yield from iter(self._db.execute(query).fetchone, None)

    def header(self) -> Header | None:
        """None if the run was killed before its first commit."""
        if not self.format:
            return None
        with database.decoding(self._path):
            return self._header()

    def _header(self) -> Header:
        meta = {key: json.loads(value) for key, value in self._rows("SELECT key, value FROM meta")}
        return Header(
            upgrade.settings(Settings(**known_fields(Settings, meta["settings"]))),
            {role: Fingerprint(*values) for role, values in meta["fingerprints"].items()},
            RunStatus(meta["status"]),
            meta["reason"],
            float(meta["created"]),
            [Note(_kind_of(text, meta.get("note_kinds", {})), text) for text in meta["notes"]],
            int(meta.get("code", 0)),
            int(meta.get("version") or upgrade.version(meta["notes"])),
            meta.get("exit_code"),
        )

    def changes(self, since: Cursor) -> tuple[Cursor, set[int]]:
        """A cursor at the ledger's end, and the trials whose records have changed after `since`."""
        jobs = dict(self._rows("SELECT trial, group_concat(status) FROM jobs GROUP BY trial"))
        states = {row[0]: (*row, jobs.get(row[0])) for row in self._rows("SELECT * FROM trials")}
        changed = {number for number, state in states.items() if state != since.states.get(number)}
        changed.update(
            row[0] for row in self._rows(f"SELECT trial FROM attempts WHERE rowid > {since.attempt}")
        )
        [ends] = self._rows("SELECT (SELECT max(rowid) FROM attempts), (SELECT max(rowid) FROM reports)")
        return Cursor(ends[0] or 0, ends[1] or 0, states), changed

    def trials(self, only: Collection[int] | None = None) -> list[TrialRecord]:
        """Every trial, or `only` those, in the order of their numbers."""
        with database.decoding(self._path):
            return self._trials(only)

    def _trials(self, only: Collection[int] | None) -> list[TrialRecord]:
        wanted = _among("trial", only)
        trials = {
            number: TrialRecord(
                number, {**json.loads(params)}, Status(status), json.loads(reason), bool(discarded)
            )
            for number, params, status, reason, discarded in self._rows(
                f"SELECT * FROM trials WHERE {_among('number', only)} ORDER BY 1"
            )
        }
        kinds = {
            json.loads(key.removeprefix(_REASON_KIND)): json.loads(value)
            for key, value in self._rows(f"SELECT key, value FROM meta WHERE key GLOB '{_REASON_KIND}*'")
        }
        for record in trials.values():
            record.reason_kind = _kind_of(record.reason or "", kinds)
        for trial, fold, status, metrics, terms in self._rows(
            f"SELECT * FROM jobs WHERE {wanted} ORDER BY 1, 2"
        ):
            job = JobRecord(_fold(fold), Status(status), _metrics(metrics))
            if terms != "{}":
                job.terms = Terms(**known_fields(Terms, json.loads(terms)))
            trials[trial].jobs.append(job)
        for trial, fold, _, record in self._rows(
            f"SELECT trial, fold, number, record FROM attempts WHERE {wanted} ORDER BY 1, 2, 3"
        ):
            attempt = Attempt(**known_fields(Attempt, json.loads(record)))
            attempt.changed_inputs = attempt.changed_inputs or upgrade.changed_inputs(attempt)
            trials[trial].job(_fold(fold)).attempts.append(attempt)
        if list(self._rows("SELECT 1 FROM sqlite_master WHERE name = 'distributions'")):
            for trial, by_name in self._rows(f"SELECT * FROM distributions WHERE {wanted}"):
                trials[trial].distributions = json.loads(by_name)
        return list(trials.values())

    def reports(
        self, only: Collection[int] | None = None, after: int = 0, until: int | None = None
    ) -> Iterator[Report]:
        """In order of arrival. `only` picks trials; `after` and `until` are values of `Cursor.report`."""
        rows = f"rowid > {after:d}" + ("" if until is None else f" AND rowid <= {until:d}")
        query = f"SELECT * FROM reports WHERE {rows} AND {_among('trial', only)} ORDER BY rowid"
        with database.decoding(self._path):
            for trial, fold, attempt, step, metrics, memory in self._rows(query):
                step = int(step) if step.is_integer() else step
                yield Report(trial, _fold(fold), attempt, step, _metrics(metrics), memory)

    def memory(
        self, only: Collection[int] | None = None
    ) -> dict[tuple[int, int | None, int], list[list[float]]]:
        """[seconds, bytes] samples, by trial, fold and attempt."""
        wanted = f"memory IS NOT NULL AND {_among('trial', only)}"
        rows = self._rows(f"SELECT trial, fold, number, memory FROM attempts WHERE {wanted}")
        with database.decoding(self._path):
            return {(trial, _fold(fold), number): json.loads(memory) for trial, fold, number, memory in rows}


class LedgerWriter(Ledger):
    """Writes a ledger. The caller holds the run's lock. Changes are buffered until `commit`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, writable=True)
        self._file = path.stat()
        self._due: float | None = None
        self._unwritten: list[tuple[str, tuple[Any, ...]]] = []
        if not self.format:
            for statement in _SCHEMA:
                self._write(statement)

    def skip_disk_waits(self) -> None:
        """Commits still survive a kill of this process, but no longer a crash of the machine."""
        with database.explained(self._path):
            self._db.execute("PRAGMA synchronous = OFF")

    def _write(self, statement: str, *values: Any, delay: float = 0.0) -> None:
        self._unwritten.append((statement, values))
        due = time.monotonic() + delay
        self._due = due if self._due is None else min(self._due, due)

    def commit(self) -> None:
        """Make all decisions durable. Reports alone can wait a second, to be written with others."""
        self._check_in_place()
        if self._due is None or time.monotonic() < self._due:
            return
        with database.explained(self._path):
            self._db.execute("BEGIN IMMEDIATE")
            try:
                for statement, values in self._unwritten:
                    self._db.execute(statement, values)
                self._db.execute("COMMIT")
            finally:
                self._db.rollback()
        self._unwritten, self._due, self.format = [], None, FORMAT

    def _check_in_place(self) -> None:
        """SQLite would go on writing to a deleted file."""
        with suppress(FileNotFoundError, NotADirectoryError):
            # Some network file systems renumber their files.
            if os.path.samestat(self._file, self._path.stat()) or database.on_network(self._path.parent):
                return
        raise StoreError(
            f"{self._path} was deleted or moved during the run, so its results are lost. "
            "Put the folder back and resume, or repeat the command."
        )

    def check_stored(self) -> None:
        """Raise unless the file is sound. This connection's own cache would hide damage."""
        with Ledger(self._path) as stored:
            if list(stored._rows("PRAGMA quick_check(1)")) != [("ok",)]:
                raise StoreError(f"{self._path} is damaged. {database.RESTORE}")

    def put_header(self, header: Header) -> None:
        notes = {
            "notes": [note.text for note in header.notes],
            "note_kinds": {note.text: note.kind for note in header.notes},
        }
        for key, value in {**vars(header), "settings": vars(header.settings), **notes}.items():
            self._write("REPLACE INTO meta VALUES (?, ?)", key, json.dumps(value))
        self._write("INSERT OR IGNORE INTO meta VALUES (?, ?)", _WRITER + __version__, str(time.time()))

    def put_trial(self, trial: TrialRecord) -> None:
        values = (json.dumps(trial.params), trial.status.value, json.dumps(trial.reason), trial.discarded)
        self._write("REPLACE INTO trials VALUES (?, ?, ?, ?, ?)", trial.number, *values)
        if trial.reason_kind is not NoteKind.INFO:
            key = _REASON_KIND + json.dumps(trial.reason)
            self._write("REPLACE INTO meta VALUES (?, ?)", key, json.dumps(trial.reason_kind))

    def put_distributions(self, trial: TrialRecord) -> None:
        self._write(_DISTRIBUTIONS)
        self._write("REPLACE INTO distributions VALUES (?, ?)", trial.number, json.dumps(trial.distributions))

    def put_job(self, trial: int, job: JobRecord) -> None:
        values = (job.status.value, json.dumps(job.metrics), _compact(job.terms))
        self._write("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)", trial, _key(job.fold), *values)

    def put_attempt(
        self,
        trial: int,
        fold: int | None,
        attempt: Attempt,
        memory: list[list[float]] | None = None,
        urgent: bool = True,
    ) -> None:
        values = (
            trial,
            _key(fold),
            attempt.number,
            _compact(attempt),
            json.dumps(memory) if memory else None,
        )
        self._write("REPLACE INTO attempts VALUES (?, ?, ?, ?, ?)", *values, delay=0 if urgent else 0.1)

    def number_only_jobs(self) -> None:
        """Make each trial's only job its fold 0. Reports get new rows, so that a follower sees them."""
        self._write("UPDATE jobs SET fold = 0 WHERE fold < 0")
        self._write("UPDATE attempts SET fold = 0 WHERE fold < 0")
        self._write(
            "INSERT INTO reports SELECT trial, 0, attempt, step, metrics, memory FROM reports"
            " WHERE fold < 0 ORDER BY rowid"
        )
        self._write("DELETE FROM reports WHERE fold < 0")

    def add_report(self, report: Report) -> None:
        trial, fold, attempt, step, metrics, memory = report
        values = (trial, _key(fold), attempt, float(step), json.dumps(metrics), memory)
        self._write("INSERT INTO reports VALUES (?, ?, ?, ?, ?, ?)", *values, delay=_REPORT_DELAY)
