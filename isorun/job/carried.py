"""Gives a retry what the attempt before it had written, if it carries on from a checkpoint.

The supervisor puts those files beside the checkpoint, so that they travel and are deleted with it.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from isorun.core.protocol import CARRIED_FOLDER, EARLIER_FILES, JOURNAL_FILE, Spec
from isorun.system.model_files import model_files


def begin(spec: Spec) -> bool:
    """Take up the journal and, for a job with checkpoints of its own, the files. Return whether it has.

    A framework's fit asks for the files when it resumes. Until then `job.dir` is empty, as at first.
    """
    if spec.attempt == 1 or not (folder := Path(spec.checkpoint_dir)).is_dir():
        return False
    own = [path for path in folder.iterdir() if not path.name.startswith((CARRIED_FOLDER, "keras-fit-"))]
    if own and (
        torn := next(filter(_is_torn, model_files(f"{folder}/{CARRIED_FOLDER}/{EARLIER_FILES}")), None)
    ):
        print(f"isorun: {os.path.basename(torn)} was cut off while it was saved, so the job starts over")
        shutil.rmtree(folder)
        return False
    for name in (JOURNAL_FILE, EARLIER_FILES):
        with suppress(OSError):
            shutil.move(folder / CARRIED_FOLDER / name, Path(spec.folder, name))
    if own:
        restore_files(spec)
    with suppress(OSError):
        (folder / CARRIED_FOLDER).rmdir()
    return bool(own)


def restore_files(spec: Spec) -> None:
    """Move the files back. What this attempt has written already stays."""
    source = Path(spec.folder, EARLIER_FILES)
    for parent, folders, names in os.walk(source):
        (target := Path(spec.dir, os.path.relpath(parent, source))).mkdir(exist_ok=True)
        for name in (*names, *(each for each in folders if Path(parent, each).is_symlink())):
            with suppress(FileNotFoundError):  # Another rank has moved it.
                if not os.path.lexists(target / name):
                    os.rename(Path(parent, name), target / name)
    shutil.rmtree(source, ignore_errors=True)


def _is_torn(path: str) -> bool:
    """PyTorch, Keras and NumPy save archives, whose index comes last."""
    import zipfile

    with open(path, "rb") as file:
        return file.read(4) == b"PK\x03\x04" and not zipfile.is_zipfile(file)
