"""Keeps the models of jobs that all save to one path.

The job that last opened the path owns it. The next one first moves the file into the owner's folder, where
the owner, if it is still writing, completes it.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def place_in(job_dir: str, path: str, cwd: str) -> str:
    inside = path.startswith(os.path.join(cwd, ""))
    return os.path.join(job_dir, os.path.relpath(path, cwd) if inside else os.path.basename(path))


class Owners:
    def __init__(self, cache: str, cwd: str) -> None:
        self._folder, self._cwd = f"{cache}/.outputs", cwd

    @contextmanager
    def locked(self) -> Iterator[None]:
        os.makedirs(self._folder, exist_ok=True)
        descriptor = os.open(f"{self._folder}/lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def of(self, path: str) -> str | None:
        """The folder of the job whose file is at `path`."""
        try:
            return os.readlink(self._link(path))
        except OSError:
            return None

    def take(self, path: str, job_dir: str) -> None:
        if (owner := self.of(path)) == job_dir:
            return
        if owner and os.path.isdir(owner) and os.path.isfile(path) and not os.path.islink(path):
            os.makedirs(os.path.dirname(place := place_in(owner, path, self._cwd)), exist_ok=True)
            shutil.move(path, place)
        self.release(path)
        os.symlink(job_dir, self._link(path))

    def release(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._link(path))

    def _link(self, path: str) -> str:
        return f"{self._folder}/{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}"
