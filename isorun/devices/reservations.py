"""Device reservations, shared between all isorun commands and users on a machine.

A claim is a small file that its owner keeps locked, so it expires when the owner dies. Each file is new and
has one writer. No other process opens it for writing, and symbolic links are never followed.
"""

from __future__ import annotations

import fcntl
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from isorun.core.hardware import RESERVED_VARIABLE, Claim

FOLDER_VARIABLE = "ISORUN_DEVICE_LOCKS"
# Not under TMPDIR, which differs between users.
_DEFAULT_FOLDER = "/tmp/isorun-devices"
_FORMAT = 1
_SUFFIX = ".claim"
_MAX_SIZE = 64 << 10
# Seconds until a place in the queue expires unless it is renewed, so a suspended command loses it.
_QUEUE_LIFE = 10.0


def folder() -> str:
    return os.environ.get(FOLDER_VARIABLE) or _DEFAULT_FOLDER


class Claims:
    """The claim files. If their folder is unusable, `problem` says why, and claims are not shared."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._own: dict[str, Claim] = {}
        self._locks: dict[str, int] = {}
        self._folder: int | None = None
        if RESERVED_VARIABLE not in os.environ:
            with self._recording_problem():
                self._folder = _open_folder(folder())

    @contextmanager
    def turn(self) -> Iterator[bool]:
        """Try to lock the folder, without blocking. Yields whether this command may read and add claims."""
        granted = True
        if self._folder is not None:
            with self._recording_problem():
                try:
                    fcntl.flock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    granted = False
        try:
            yield granted
        finally:
            if self._folder is not None:
                with suppress(OSError):
                    fcntl.flock(self._folder, fcntl.LOCK_UN)

    def all(self) -> dict[str, Claim]:
        found = dict(self._own)
        if self._folder is not None:
            with self._recording_problem():
                for name in os.listdir(self._folder):
                    if name.endswith(_SUFFIX) and name not in found and (claim := _read(self._folder, name)):
                        found[name] = claim
        return found

    def add(self, claim: Claim) -> str:
        """Store a claim and return its name."""
        name = os.urandom(8).hex() + _SUFFIX
        self._own[name] = claim
        if self._folder is not None:
            with self._recording_problem():
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                self._locks[name] = descriptor = os.open(name, flags, 0o644, dir_fd=self._folder)
                # Readers skip empty files, so none can mistake this one for stale before it is locked.
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.fchmod(descriptor, 0o644)
                os.write(descriptor, json.dumps({"format": _FORMAT, **claim._asdict()}).encode())
        return name

    def drop(self, name: str) -> None:
        del self._own[name]
        if (descriptor := self._locks.pop(name, None)) is not None:
            with suppress(OSError):
                os.unlink(name, dir_fd=self._folder)
            os.close(descriptor)

    def try_out(self) -> str | None:
        """Add and drop an empty claim, and return any problem."""
        with self.turn():
            self.drop(self.add(Claim(os.getpid(), {}, {})))
        return self.problem

    def close(self) -> None:
        for name in list(self._own):
            self.drop(name)
        if self._folder is not None:
            os.close(self._folder)
            self._folder = None

    @contextmanager
    def _recording_problem(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.problem = f"{folder()} cannot be used ({error.strerror})"


def _open_folder(path: str) -> int:
    made = False
    with suppress(FileExistsError):
        os.mkdir(path)
        made = True
    descriptor = os.open(
        path, os.O_RDONLY | os.O_DIRECTORY | (os.O_NOFOLLOW if path == _DEFAULT_FOLDER else 0)
    )
    if made:
        os.fchmod(descriptor, 0o1777)
    return descriptor


def _read(parent: int, name: str) -> Claim | None:
    """Return the claim if its owner is alive. Otherwise remove the file, if permissions allow."""
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            details = os.fstat(descriptor)
            if not stat.S_ISREG(details.st_mode) or not (data := os.read(descriptor, _MAX_SIZE)):
                return None
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                os.unlink(name, dir_fd=parent)
                return None
        finally:
            os.close(descriptor)
        claim = _parse(json.loads(data))
        return claim if claim.waiting_since is None or time.time() - details.st_mtime < _QUEUE_LIFE else None
    return None


def _parse(values: dict[str, Any]) -> Claim:
    since = values["waiting_since"]
    return Claim(
        int(values["owner"]),
        {device: None if size is None else max(0, int(size)) for device, size in values["cards"].items()},
        {device: int(size or 0) for device, size in values["outside"].items()},
        None if since is None else float(since),
    )
