"""Follows a run that another process is writing, and reads only what is new each time."""

from __future__ import annotations

import os
from contextlib import suppress

from isorun.config.options import MAX_JOBS
from isorun.config.request import trial_count
from isorun.core import secrets
from isorun.core.records import Attempt, RunStatus, TrialRecord
from isorun.results.result import RunResult, read, secrets_masked
from isorun.store.folders import RunFolder
from isorun.store.ledger import Cursor, Ledger
from isorun.system import lock


def idle_stamp(folder: RunFolder) -> tuple[int, ...] | None:
    """A value that stays the same for as long as the run is unchanged. None while a process holds the run."""
    if lock.is_held(folder.lock):
        return None
    stamp: tuple[int, ...] = ()
    for path in (folder.ledger, f"{folder.ledger}-wal"):
        with suppress(OSError):
            # Every reader creates an empty write-ahead log, which is no change.
            if (facts := os.stat(path)).st_size:
                stamp += (facts.st_ino, facts.st_size, facts.st_mtime_ns)
    return stamp


def planned_jobs(result: RunResult) -> int:
    """How many jobs the run will have. For a search with no fixed length, how many it has so far."""
    settings, trials = result.settings, len(result.trials)
    if result.status is RunStatus.RUNNING and settings.mode == "search" and not settings.time_budget:
        planned = trial_count(settings)
        trials = max(trials, planned if planned < MAX_JOBS // len(settings.fold_numbers) else 0)
    return trials * len(settings.fold_numbers)


class RunFollower:
    """Call `refresh` as often as you like. It never writes, never blocks the run, and masks secrets."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        # How far the ledger has been read.
        self.cursor = Cursor()
        # The trials whose records the last `refresh` read anew.
        self.changed: set[int] = set()
        self._result: RunResult | None = None
        self._stamp: tuple[int, ...] | None = None
        self._created: float | None = None
        self._records: dict[int, TrialRecord] = {}
        self._stored_warnings: dict[int, list[tuple[Attempt, int]]] = {}

    def refresh(self) -> RunResult:
        """The run as it stands now. If only reports have been added, this is the same object as before."""
        stamp, old = idle_stamp(self.folder), self._result
        if old and (stamp == self._stamp if stamp is not None else self._only_reports_added(old)):
            self.changed = set()
            return old
        if stamp is not None or old is None or old.status is not RunStatus.RUNNING:
            self._created = None
        self._result = None
        self._result, self._stamp = read(self.folder, self._read_changes), stamp
        for trial, before in zip(self._result.trials, old.trials if old else (), strict=False):
            if trial.record is before.record and "metrics" in vars(before):
                trial.metrics = before.metrics
        return self._result

    def _only_reports_added(self, old: RunResult) -> bool:
        with Ledger(self.folder.ledger) as ledger:
            if ledger.header() != old.header:
                return False
            cursor, changed = ledger.changes(self.cursor)
        if not changed:
            self.cursor = cursor
        return not changed

    def _read_changes(self, ledger: Ledger) -> list[TrialRecord]:
        header = ledger.header()
        assert header is not None
        if header.created != self._created:
            # The first read, a run that has ended, or another run under the same name.
            self._created, self.cursor, self._records, self._stored_warnings = (
                header.created,
                Cursor(),
                {},
                {},
            )
        cursor, self.changed = ledger.changes(self.cursor)
        has_secrets = bool(secrets.found_in(header.settings.given_values))
        for trial in ledger.trials(self.changed if self._records else None):
            self._records[trial.number] = (
                secrets_masked(trial) if has_secrets or trial.distributions else trial
            )
            attempts = (attempt for job in trial.jobs for attempt in job.attempts)
            self._stored_warnings[trial.number] = [(attempt, len(attempt.warnings)) for attempt in attempts]
        self.cursor = cursor
        # A result adds warnings that depend on the other trials, and those may no longer hold.
        for counts in self._stored_warnings.values():
            for attempt, count in counts:
                del attempt.warnings[count:]
        return [self._records[number] for number in range(len(self._records))]
