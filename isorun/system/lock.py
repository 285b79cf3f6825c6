"""Locks that die with their process."""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from isorun.errors import BusyError, StoreError

# A reader holds the lock for an instant to see whether it is free.
_PATIENCE = 0.5


def _try(descriptor: int, mode: int, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
        else:
            return True


def _moved(descriptor: int, path: Path) -> bool:
    """Whether the lock's folder was replaced while this process waited for it."""
    return not os.path.samestat(os.fstat(descriptor), os.stat(path))


class Lock:
    """Held from construction to `release`. `what` names the thing in the error, as "The run x"."""

    def __init__(self, path: Path, what: str) -> None:
        try:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            while (acquired := _try(self._descriptor, fcntl.LOCK_EX, _PATIENCE)) and _moved(
                self._descriptor, path
            ):
                os.close(self._descriptor)
                self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise StoreError(
                f"Cannot lock {path}: {error.strerror}. Use a writable folder on a disk that supports flock."
            ) from None
        if not acquired:
            holder = os.read(self._descriptor, 200).decode(errors="replace").strip() or "another process"
            os.close(self._descriptor)
            raise BusyError(f"{what} is in use by {holder}. Wait for it to end, or stop it.")
        with suppress(OSError):
            os.ftruncate(self._descriptor, 0)
            os.write(self._descriptor, f"process {os.getpid()} on {os.uname().nodename}\n".encode())

    def release(self) -> None:
        if self._descriptor >= 0:
            with suppress(OSError):
                os.ftruncate(self._descriptor, 0)
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            os.close(self._descriptor)
            self._descriptor = -1

    def __enter__(self) -> Lock:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def is_held(path: str | Path, wait: float = 0.0) -> bool:
    """Whether a process holds `path`, after waiting up to `wait` seconds for it to let go."""
    with suppress(OSError), open(path, "rb") as file:
        return not _try(file.fileno(), fcntl.LOCK_SH, wait)
    return False
