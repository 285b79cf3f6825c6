"""Folders that appear, are replaced and go in one step, so that a reader or a kill finds them whole.

A draft is a hidden folder beside its destination, locked while its process lives. `sweep` removes the others.
"""

from __future__ import annotations

import errno
import fcntl
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from isorun.errors import StoreError
from isorun.system import atomic

_DRAFT = re.compile(r"\.isorun-draft-(\w{8})-\w{8}")
# Where the disk cannot exchange two folders, the old one has this before its name between two renames.
_ASIDE = ".isorun-old-"
# Another machine's lock may not be visible over a network, so its draft stays for this many seconds.
_FOREIGN_AGE = 24 * 3600
_PATIENCE = 5.0


def _host() -> str:
    return f"{zlib.crc32(os.uname().nodename.encode()):08x}"


def _new_name(parent: Path) -> Path:
    return parent / f".isorun-draft-{_host()}-{os.urandom(4).hex()}"


@contextmanager
def _locked(folder: Path, patience: float) -> Iterator[bool]:
    """Yields False if another process keeps the lock. A disk without locks counts as free."""
    deadline, descriptor = time.monotonic() + patience, os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                free = True
            except OSError as error:
                free = not isinstance(error, BlockingIOError)
            if free or time.monotonic() >= deadline:
                break
            time.sleep(0.01)
        yield free
    finally:
        os.close(descriptor)


@contextmanager
def turn(parent: Path) -> Iterator[None]:
    """Keeps other commands from changing the folders in `parent`. Hold it briefly."""
    with _locked(parent, _PATIENCE):
        yield


@contextmanager
def beside(folder: Path) -> Iterator[Path]:
    """An empty draft. Whatever is at its path afterwards is removed. An OSError becomes a StoreError."""
    draft = _new_name(folder.parent)
    try:
        with ExitStack() as stack:
            folder.parent.mkdir(parents=True, exist_ok=True)
            sweep(folder.parent)
            with turn(folder.parent):
                draft.mkdir()
                stack.enter_context(_locked(draft, 0))
            stack.callback(shutil.rmtree, draft, ignore_errors=True)
            yield draft
    except OSError as error:
        full = error.errno in atomic.DISK_FULL
        about = "" if full or not error.filename else f"{error.filename}: "
        remedy = "Free some space" if full else "Put that right"
        raise StoreError(
            f"Cannot write {folder}: {about}{error.strerror}. {remedy}, and try again."
        ) from None


def install(new: Path, folder: Path) -> None:
    """Give `new` the path `folder`. What was there ends at the path `new`. The caller has the `turn`."""
    if not os.path.lexists(folder):
        os.rename(new, folder)
    elif not _exchange(new, folder):
        os.rename(folder, aside := folder.with_name(_ASIDE + folder.name))
        try:
            os.rename(new, folder)
        finally:
            os.rename(aside, new if os.path.lexists(folder) else folder)
    atomic.sync(folder.parent)


def _exchange(one: Path, other: Path) -> bool:
    import ctypes

    library, here, swap = ctypes.CDLL(None, use_errno=True), -100, 2
    if hasattr(library, "renameat2"):
        failed = library.renameat2(here, os.fsencode(one), here, os.fsencode(other), swap)
    elif hasattr(library, "renamex_np"):
        failed = library.renamex_np(os.fsencode(one), os.fsencode(other), swap)
    else:
        return False
    if failed and (number := ctypes.get_errno()) in (errno.EACCES, errno.EBUSY):
        raise OSError(number, os.strerror(number), str(other))
    return not failed


def discard(folder: Path) -> Path:
    """Delete a folder, which at once ceases to have its name. Return where any remains of it are."""
    os.rename(folder, gone := _new_name(folder.parent))
    shutil.rmtree(gone, ignore_errors=True)
    return gone


def sweep(parent: Path) -> None:
    """Clear up after killed commands, as far as this user may."""
    with suppress(OSError), ExitStack() as stack:
        if not (names := [name for name in os.listdir(parent) if name.startswith(".isorun-")]):
            return
        abandoned = []
        with _locked(parent, _PATIENCE) as ours:
            for path in (parent / name for name in names if ours):
                with suppress(OSError):
                    if path.name.startswith(_ASIDE):
                        place = parent / path.name.removeprefix(_ASIDE)
                        os.rename(path, place := _new_name(parent) if os.path.lexists(place) else place)
                        path = place
                    if (match := _DRAFT.fullmatch(path.name)) and stack.enter_context(_locked(path, 0)):
                        is_old = time.time() - path.stat().st_ctime > _FOREIGN_AGE
                        abandoned += [path] if match[1] == _host() or is_old else []
        for path in abandoned:
            shutil.rmtree(path, ignore_errors=True)
