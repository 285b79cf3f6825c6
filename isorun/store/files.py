"""Moves and removes a run's files as its jobs end."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress

from isorun.core.records import TrialRecord
from isorun.store.folders import RunFolder


def remove(path: str | os.PathLike[str]) -> None:
    if os.path.islink(path):
        with suppress(OSError):
            os.unlink(path)
    elif os.path.lexists(path):
        shutil.rmtree(path, ignore_errors=True)


def set_aside(folder: RunFolder, trial: int, fold: int | None, attempt: int) -> None:
    """Move `job.dir` out of the way of the next attempt. Only the newest leftovers are kept."""
    source = folder.job(trial, fold)
    with suppress(OSError):
        if os.listdir(source):
            for number in range(1, attempt + 1):
                remove(folder.leftovers(trial, fold, number))
            os.rename(source, folder.leftovers(trial, fold, attempt))
    remove(source)


def scraps_of(folder: RunFolder, trial: TrialRecord) -> list[str]:
    """Where a trial's checkpoints and its failed attempts' files would be."""
    paths = [folder.checkpoints(trial.number, job.fold) for job in trial.jobs]
    for job in trial.jobs:
        paths += [folder.leftovers(trial.number, job.fold, attempt.number) for attempt in job.attempts]
    return paths


def paths_of(folder: RunFolder, trial: TrialRecord) -> list[str]:
    """All that a trial holds on disk, except its logs."""
    return [folder.trial(trial.number), *scraps_of(folder, trial)]


def discard_trial(folder: RunFolder, trial: TrialRecord) -> None:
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
