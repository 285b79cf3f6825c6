"""Runs that are trained in parts: `--fold` leaves folds for a later command, and `--repeats` adds more."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from dataclasses import replace

from isorun.core import spelling
from isorun.core.records import RunStatus
from isorun.core.settings import Settings
from isorun.errors import IsorunError, UsageError
from isorun.store import files
from isorun.store.folders import LEDGER_FILE, RunFolder, Store, tidy_stem
from isorun.store.ledger import Header, Ledger
from isorun.supervisor.run_state import RunState
from isorun.system import atomic
from isorun.system.copies import link_file


def check(folds: list[int], settings: Settings) -> None:
    flag, count = spelling.option("--fold"), settings.jobs_per_trial
    if folds and settings.mode == "search":
        raise UsageError(
            f"A search chooses its own folds, so leave {flag} out. Its pruner tries one fold first."
        )
    if folds and not settings.folds:
        raise UsageError(f"{flag} chooses among a run's folds. Add {spelling.option('--folds')}.")
    for fold in (fold for fold in folds if not (isinstance(fold, int) and 0 <= fold < count)):
        raise UsageError(f"There is no fold {fold}. The run's {count} folds count from 0.")


def number_only_jobs(run: RunState) -> None:
    """When a run of one job a trial gains repeats, that job becomes fold 0.

    Its folders have both names until the ledger has changed, so a kill at any moment leaves a whole run.
    """
    trials = [trial for trial in run.trials if trial.jobs[0].fold is None]
    if not trials or run.settings.jobs_per_trial == 1:
        return
    folder, moves = run.folder, {}
    for trial in trials:
        number = trial.number
        moves[folder.job(number, None)] = folder.job(number, 0)
        moves[folder.checkpoints(number, None)] = folder.checkpoints(number, 0)
        for attempt in trial.jobs[0].attempts:
            moves[folder.attempt(number, None, attempt.number)] = folder.attempt(number, 0, attempt.number)
    for old, new in moves.items():
        files.remove(new)
        if os.path.isdir(old):
            shutil.copytree(old, new, symlinks=True, copy_function=link_file)
            atomic.sync_tree(new)
            atomic.sync(os.path.dirname(new))
    run.ledger.number_only_jobs()
    run.ledger.commit()
    for old in moves:
        files.remove(old)
    for trial in trials:
        trial.jobs[0].fold = 0
        # A model may hold the path that it was saved under.
        if os.path.isdir(new := folder.job(trial.number, 0)):
            with suppress(OSError):
                os.symlink(os.path.basename(new), folder.job(trial.number, None))


def earlier_part(store: Store, stem: str, new: Header) -> RunFolder | None:
    """The newest unnamed run that the same command began with --fold, on the same code and data."""

    def experiment(header: Header) -> object:
        digests = {
            role: header.fingerprints[role].digest for role in new.fingerprints if role in header.fingerprints
        }
        return replace(header.settings, jobs=None), digests

    for path in sorted(store.path.glob(f"{tidy_stem(stem)}-[0-9]*-[0-9]*/{LEDGER_FILE}"), reverse=True)[:20]:
        with suppress(IsorunError), Ledger(path) as ledger:
            old = ledger.header()
            if old and old.status is RunStatus.PARTIAL and experiment(old) == experiment(new):
                return RunFolder(path.parent)
    return None
