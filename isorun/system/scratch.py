"""Temporary folders that only their owner can enter, and that do not outlive a kill for long."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from isorun.errors import StoreError
from isorun.system import lock

_PREFIX = "isorun-scratch-"
_LOCK = "lock"
_removed_stale = False


@contextmanager
def scratch() -> Iterator[Path]:
    """If this process is killed, the next one removes the folder. The name "lock" in it is taken."""
    _remove_stale_folders()
    try:
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    except OSError as error:
        raise StoreError(
            f"Cannot create a temporary folder: {error.strerror}. Point TMPDIR at a disk with free space."
        ) from None
    try:
        with lock.Lock(folder / _LOCK, "A temporary folder"):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_stale_folders() -> None:
    """Other machines' folders stay, because their locks may not be visible over a network."""
    global _removed_stale
    if _removed_stale:
        return
    _removed_stale = True
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError):
            facts = path.parent.lstat()
            ours = facts.st_uid == os.getuid() and path.read_bytes().endswith(
                f" {os.uname().nodename}\n".encode()
            )
            if ours and not lock.is_held(path):
                shutil.rmtree(path.parent)
