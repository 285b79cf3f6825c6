"""Frees disk in a store. A run that another process holds is never touched."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from isorun.core.protocol import RESULT_FILE, Ending
from isorun.core.records import RunStatus, Status, TrialRecord
from isorun.errors import BusyError, IsorunError, StoreError, UsageError
from isorun.loader.checksums import files_under
from isorun.policy import ranking
from isorun.store import files
from isorun.store.folders import RunFolder, Store
from isorun.store.ledger import Header, Ledger, LedgerWriter
from isorun.system import drafts, lock

_NEARLY_FULL = 1 << 20


@dataclass
class Cleaned:
    name: str
    # "cleaned", "deleted", "busy" or "failed".
    action: str
    freed: int = 0
    # The trials whose models were deleted.
    discarded: list[int] = field(default_factory=list)
    message: str | None = None


def clean(store: Store, names: list[str], keep: int | None, delete: bool, dry_run: bool) -> list[Cleaned]:
    """Clean the named runs, or all of them. `keep` defaults to each run's own --keep."""
    if delete and not names:
        raise UsageError("--delete removes whole runs, so name them: isorun clean NAME --delete.")
    if delete and keep:
        raise UsageError("--delete and --keep exclude each other. Give one.")
    if not dry_run:
        drafts.sweep(store.path)
    folders = [store.existing(name) for name in dict.fromkeys(names)] or map(store.folder, store.names())
    return [_one(folder, keep, delete, dry_run) for folder in folders]


def _one(folder: RunFolder, keep: int | None, delete: bool, dry_run: bool) -> Cleaned:
    try:
        with ExitStack() as stack:
            if not dry_run:
                stack.enter_context(lock.Lock(folder.lock, f"The run {folder.name}"))
            elif lock.is_held(folder.lock):
                raise BusyError(f"The run {folder.name} is in use. Wait for it to end, or stop it.")
            return _delete(folder, dry_run) if delete else _trim(folder, keep, dry_run)
    except (IsorunError, OSError) as error:
        return Cleaned(folder.name, "busy" if isinstance(error, BusyError) else "failed", message=str(error))


def _delete(folder: RunFolder, dry_run: bool) -> Cleaned:
    if folder.path.is_symlink():
        raise UsageError(f"{folder.path} is a link to a run elsewhere. Remove the link, or clean that store.")
    cleaned = Cleaned(folder.name, "deleted", _freed_by([str(folder.path)]))
    if not dry_run and os.path.lexists(left := drafts.discard(folder.path)):
        raise StoreError(f"Cannot remove all of {folder.name}, which is now {left}. Check its permissions.")
    return cleaned


def _freed_by(paths: Iterable[str], spared: Collection[str] = ()) -> int:
    """A file that has another name elsewhere, as in an ensemble, frees nothing."""
    total, names_gone = 0, Counter[int]()
    for path in (path for path in paths if not os.path.islink(path)):
        for file in {os.path.join(path, name) for name in files_under(path)}.difference(spared):
            with suppress(OSError):
                names_gone[(facts := os.lstat(file)).st_ino] += 1
                total += facts.st_size if names_gone[facts.st_ino] == facts.st_nlink else 0
    return total


def _trim(folder: RunFolder, keep: int | None, dry_run: bool) -> Cleaned:
    with Ledger(folder.ledger) as ledger:
        if (header := ledger.header()) is None:
            return Cleaned(folder.name, "cleaned")
        trials = ledger.trials()
    objectives = ranking.objectives_of(header.settings, trials)
    keep = keep or header.settings.keep
    surplus = objectives.surplus(trials, keep or 1)
    guessed = not (keep or header.settings.objective) and any(t.status is Status.SUCCEEDED for t in surplus)
    surplus = [trial for trial in surplus if not (guessed and trial.status is Status.SUCCEEDED)]
    for trial in surplus:
        trial.discarded = True
    paths = _removable(folder, header, trials)
    discarded = [trial for trial in trials if trial.discarded]
    moved = {path for trial in discarded for path in files.oof_moves(folder, trial)}
    cleaned = Cleaned(folder.name, "cleaned", _freed_by(paths, moved), [trial.number for trial in surplus])
    if guessed and objectives.first:
        cleaned.message = (
            f"It names no objective, so its models stay. To keep only the best by {objectives.first.metric}, "
            "add --keep 1."
        )
    elif (
        not surplus and len(trials) > 1 and not (objectives.ranked(trials) or objectives.near_misses(trials))
    ):
        cleaned.message = "Its trials cannot be ranked, so all their models stay."
    if dry_run:
        return cleaned
    try:
        _record(folder, surplus)
        recorded = True
    except StoreError:
        if not surplus or shutil.disk_usage(folder.path).free > _NEARLY_FULL:
            raise
        recorded = False  # On a full disk the ledger can be written only once the files have gone.
    for trial in discarded:
        files.keep_oof(folder, trial)
    for path in paths:
        files.remove(path)
    if not recorded:
        _record(folder, surplus)
    if left := [path for path in paths if os.path.lexists(path)]:
        cleaned.action, cleaned.freed = "failed", cleaned.freed - _freed_by(left)
        cleaned.message = f"Cannot remove {left[0]}. Check its permissions."
    return cleaned


def _record(folder: RunFolder, discarded: list[TrialRecord]) -> None:
    if discarded:
        with closing(LedgerWriter(folder.ledger)) as writer:
            for trial in discarded:
                writer.put_trial(trial)
            writer.commit()


def _unfinished_files(folder: RunFolder, trial: TrialRecord) -> Iterator[str]:
    """What the trial's failed and interrupted attempts wrote. A resume needs only their checkpoints."""
    for job in trial.jobs:
        places = [(trial.number, job.fold, attempt.number) for attempt in job.attempts]
        yield from (folder.leftovers(*place) for place in places)
        if files.has_checkpoint(folder.checkpoints(trial.number, job.fold)):
            continue  # The retry will be given what is in `job.dir`.
        if job.status is Status.RUNNING and not lock.is_held(folder.log(*places[-1])):
            # A job that finished after the ledger's last write is adopted on resume.
            ending = Ending.read(Path(folder.attempt(*places[-1]), RESULT_FILE), job.attempts[-1].token)
            if not (ending and ending.returned and ending.returned.how == "returned"):
                yield folder.job(trial.number, job.fold)


def _removable(folder: RunFolder, header: Header, trials: list[TrialRecord]) -> list[str]:
    """List the discarded models, and the files that no remaining job needs."""
    paths = []
    for trial in trials:
        if trial.discarded:
            paths += files.paths_of(folder, trial)
        elif trial.status is Status.SUCCEEDED or header.status is RunStatus.COMPLETE:
            paths += files.temporary_paths(folder, trial)
        else:
            paths += _unfinished_files(folder, trial)
    if header.status is RunStatus.COMPLETE or shutil.disk_usage(folder.path).free <= _NEARLY_FULL:
        paths.append(str(folder.cache))
    return [path for path in paths if os.path.lexists(path)]
