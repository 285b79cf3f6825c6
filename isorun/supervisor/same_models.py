"""Fails a refit's job whose seed changed nothing, as a mean of equal models is no ensemble."""

from __future__ import annotations

import hashlib
import os
import zipfile
from pathlib import Path

from isorun.core.records import JobRecord, Outcome, Status, TrialRecord
from isorun.store.folders import RunFolder
from isorun.system.model_files import may_hold_model

# These hold a time, an address or a path, and so differ even between equal models.
_INCIDENTAL = ("metadata.json", "config.json", "serialization_id", "trainer_state.json", "training_args.bin")


def refuse_same_model(folder: RunFolder, trial: TrialRecord, job: JobRecord) -> None:
    others = [other for other in trial.jobs if other is not job and other.status is Status.SUCCEEDED]
    own = _contents(folder.job(trial.number, job.fold)) if others else None
    if own and own == _contents(folder.job(trial.number, others[0].fold)):
        attempt = job.attempts[-1]
        attempt.outcome, attempt.fatal = Outcome.EXCEPTION, True
        attempt.message = f"seeds {others[0].fold} and {job.fold} gave the very same model"
        attempt.remedy = (
            "Seed the training with job.seed or {seed}, and not with a constant, or drop --seeds."
        )


def _contents(folder: str) -> dict[str, object]:
    """A model may be in a file of any kind, so only logs are left out. With no likely model, it is empty."""
    files = (str(path) for path in Path(folder).rglob("*") if path.is_file() and "tfevents" not in path.name)
    paths = [path for path in files if not path.endswith((*_INCIDENTAL, ".log"))]
    if not any(map(may_hold_model, paths)):
        return {}
    return {os.path.relpath(path, folder): _content(path) for path in paths}


def _content(path: str) -> object:
    try:
        with zipfile.ZipFile(path) as archive:
            return [each.CRC for each in archive.infolist() if not each.filename.endswith(_INCIDENTAL)]
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
