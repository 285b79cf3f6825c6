"""Moves and removes a run's files as its jobs end."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress

from isorun.core.protocol import CARRIED_FOLDER, EARLIER_FILES, JOURNAL_FILE, OOF_FILE
from isorun.core.records import Status, TrialRecord
from isorun.store.folders import RunFolder


def remove(path: str | os.PathLike[str]) -> None:
    if os.path.islink(path):
        with suppress(OSError):
            os.unlink(path)
    elif os.path.lexists(path):
        shutil.rmtree(path, ignore_errors=True)


def set_aside(folder: RunFolder, trial: int, fold: int | None, attempt: int) -> None:
    """Move `job.dir` out of the way of the next attempt. Only the newest leftovers are kept.

    If the job has a checkpoint, its files and its journal go there, as a retry will need them.
    """
    source, checkpoint = folder.job(trial, fold), folder.checkpoints(trial, fold)
    own, carried = folder.attempt(trial, fold, attempt), f"{checkpoint}/{CARRIED_FOLDER}"
    # Files that the attempt never took back belong to the checkpoint. A later move onto them fails.
    moves = {f"{own}/{name}": name for name in (JOURNAL_FILE, EARLIER_FILES)} | {source: EARLIER_FILES}
    for path, name in moves.items() if has_checkpoint(checkpoint) else ():
        with suppress(OSError):
            os.makedirs(carried, exist_ok=True)
            os.replace(path, f"{carried}/{name}")
    remove_evidence(folder, trial, fold, attempt)
    with suppress(OSError):
        if os.listdir(source):
            for number in range(1, attempt + 1):
                remove(folder.leftovers(trial, fold, number))
            os.rename(source, folder.leftovers(trial, fold, attempt))
    remove(source)


def has_checkpoint(path: str) -> bool:
    return any(names for _, _, names in os.walk(path))


def remove_evidence(folder: RunFolder, trial: int, fold: int | None, attempt: int) -> None:
    """Delete what only a retry from a checkpoint could use."""
    remove(f"{folder.attempt(trial, fold, attempt)}/{EARLIER_FILES}")
    with suppress(OSError):
        os.unlink(f"{folder.attempt(trial, fold, attempt)}/{JOURNAL_FILE}")


def temporary_paths(folder: RunFolder, trial: TrialRecord) -> list[str]:
    """Where a trial's checkpoints and its failed attempts' files would be."""
    paths = [folder.checkpoints(trial.number, job.fold) for job in trial.jobs]
    for job in trial.jobs:
        paths += [folder.leftovers(trial.number, job.fold, attempt.number) for attempt in job.attempts]
    return paths


def paths_of(folder: RunFolder, trial: TrialRecord) -> list[str]:
    """All that a trial holds on disk, except its logs."""
    return [folder.trial(trial.number), *temporary_paths(folder, trial)]


def oof_file(folder: RunFolder, trial: int, fold: int | None, attempt: int) -> str:
    """A job's out-of-fold rows: in `job.dir` or, once its models are discarded, beside its log."""
    own, kept = f"{folder.job(trial, fold)}/{OOF_FILE}", f"{folder.attempt(trial, fold, attempt)}/{OOF_FILE}"
    return kept if not os.path.exists(own) and os.path.exists(kept) else own


def has_targets(folder: RunFolder, trial: TrialRecord) -> bool:
    """Whether the trial is complete and saved out-of-fold rows with `y`, as an ensemble needs."""
    import zipfile

    job = trial.jobs[0]
    with (
        suppress(OSError, zipfile.BadZipFile),
        zipfile.ZipFile(oof_file(folder, trial.number, job.fold, len(job.attempts))) as file,
    ):
        return trial.status is Status.SUCCEEDED and "y.npy" in file.namelist()
    return False


def oof_moves(folder: RunFolder, trial: TrialRecord) -> dict[str, str]:
    """A complete trial's out-of-fold files that are still among its models, each with its new path."""
    moves = {}
    for job in trial.jobs if trial.status is Status.SUCCEEDED else ():
        if os.path.isfile(source := f"{folder.job(trial.number, job.fold)}/{OOF_FILE}"):
            moves[source] = f"{folder.attempt(trial.number, job.fold, len(job.attempts))}/{OOF_FILE}"
    return moves


def keep_oof(folder: RunFolder, trial: TrialRecord) -> None:
    """Move the out-of-fold rows out of the folders that are about to be removed."""
    for source, target in oof_moves(folder, trial).items():
        with suppress(OSError):
            os.rename(source, target)


def discard_trial(folder: RunFolder, trial: TrialRecord) -> None:
    keep_oof(folder, trial)
    for path in paths_of(folder, trial):
        remove(path)


def size(path: str | os.PathLike[str]) -> int:
    """The bytes in a folder's files. Links are not followed."""
    total = 0
    for parent, _, names in () if os.path.islink(path) else os.walk(path):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
