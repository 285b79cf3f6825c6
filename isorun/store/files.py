"""Moves and removes a run's files as its jobs end."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress

from isorun.model import TrialRecord
from isorun.store.folders import RunFolder


def remove(path: str | os.PathLike[str]) -> None:
    if os.path.lexists(path):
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


def discard_trial(folder: RunFolder, trial: TrialRecord) -> None:
    """Remove a trial's models, checkpoints and leftovers. Its logs stay."""
    remove(folder.trial(trial.number))
    for job in trial.jobs:
        remove(folder.checkpoints(trial.number, job.fold))
        for number in range(1, job.attempts[-1].number + 1 if job.attempts else 0):
            remove(folder.leftovers(trial.number, job.fold, number))
