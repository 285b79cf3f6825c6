"""Hashes of a run's inputs, so that results from different code or data are never mixed unnoticed."""

from __future__ import annotations

import hashlib
import os
import time
from array import array
from collections.abc import Container, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from isorun.core.records import Fingerprint
from isorun.errors import UsageError
from isorun.inputs import walk
from isorun.system import held_files
from isorun.system.file_journal import pending_writes

# An input up to this size and this many files is always read. Past either, it is read only if a file's
# name, size or times differ. The kernel sets the change time, so an edit cannot be hidden by backdating.
_ALWAYS_READ_BYTES = 64 << 20
_ALWAYS_READ_FILES = 1000
# File times advance in ticks, and a second edit within one tick would leave them as they are.
_TICK = 0.02
_SMALL_FILE = 1 << 20
_MAX_DATABASE = 256 << 20

# The fingerprints of the large inputs that this process has read, by path.
_read: dict[str, Fingerprint] = {}


class Listing(NamedTuple):
    files: list[str]
    # Each file's size, and the nanoseconds of its last writing and its last change.
    sizes: list[int]
    written: list[int]
    changed: list[int]

    def stamp(self, path: str) -> str:
        if walk.top_of(path) != path:
            return _hash(*self)[:32]
        lines = (f"{file}\0{size}\0{one}\0{two}\0" for file, size, one, two in zip(*self, strict=True))
        return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()[:32]


def _hash(names: list[str], *numbers: list[int]) -> str:
    packed = (array("d", each).tobytes() for each in numbers)
    return hashlib.sha256(b"".join((os.fsencode("\0".join(names)), *packed))).hexdigest()


def listing(path: str, without: Container[str] = ()) -> Listing:
    files, sizes, written, changed = found = Listing([], [], [], [])
    for file, facts in walk.files(path):
        if file not in without:
            files.append(file)
            sizes.append(facts.st_size)
            written.append(facts.st_mtime_ns)
            changed.append(facts.st_ctime_ns)
    for log, facts in pending_writes(path):
        # A reader, too, may set a log's change time.
        for column, value in zip(
            found, (log, facts.st_size, facts.st_mtime_ns, facts.st_mtime_ns), strict=True
        ):
            column.append(value)  # type: ignore[attr-defined]
    return found


def fingerprint(
    path: str, known: Fingerprint | None = None, without: Container[str] = (), found: Listing | None = None
) -> Fingerprint:
    """A file's digest is the SHA-256 of its content. A folder's covers its files' names too."""
    try:
        files, sizes, written, changed = found = found or listing(path, without)
        stamp = found.stamp(path)
        if len(files) <= _ALWAYS_READ_FILES and sum(sizes) <= _ALWAYS_READ_BYTES:
            return Fingerprint(path, _digest(path, files, sizes), stamp)
        if (top := walk.top_of(path)) != path:
            # Reading all of these again would cost as much as the job that read them.
            return Fingerprint(path, _hash([file.removeprefix(top) for file in files], sizes, written), stamp)
        for earlier in (known, _read.get(path)):
            if earlier and earlier.stamp == stamp:
                return earlier
        if abs(time.time() - max(changed) / 1e9) < _TICK:
            time.sleep(_TICK)
        _read[path] = Fingerprint(path, _digest(path, files, sizes), stamp)
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename or path}: {error.strerror}. Check the path.") from None
    return _read[path]


def _digest(path: str, files: list[str], sizes: list[int]) -> str:
    if files == [path, f"{path}-wal"] and sum(sizes) <= _MAX_DATABASE:
        # These are the bytes that the file will have once its waiting rows have moved into it.
        import sqlite3

        address = f"{Path(path).absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
            return hashlib.sha256(database.serialize()).hexdigest()
    whole, skipped = hashlib.sha256(), len(os.path.join(walk.top_of(path), ""))
    open_here = held_files.held()
    for file, size in zip(files, sizes, strict=True):
        with held_files.reading(file, open_here) as source:
            small = size <= _SMALL_FILE
            digest = hashlib.sha256(source.read()) if small else hashlib.file_digest(source, "sha256")
        if file == path and len(files) == 1:
            return digest.hexdigest()
        whole.update(os.fsencode(file[skipped:]) + b"\0" + digest.digest())
    return whole.hexdigest()


def fingerprint_all(inputs: Mapping[str, str], known: Mapping[str, Fingerprint]) -> dict[str, Fingerprint]:
    """`inputs` are paths by role, such as "data", so that moving a project changes nothing."""
    return {role: fingerprint(path, known.get(role)) for role, path in inputs.items()}


def differences(before: dict[str, Fingerprint], after: dict[str, Fingerprint]) -> list[str]:
    """The paths of the inputs that changed, appeared or went."""
    return [
        (after.get(role) or before[role]).path
        for role in {**before, **after}
        if role not in before or role not in after or before[role].digest != after[role].digest
    ]


def stamp(path: str, without: Container[str] = ()) -> str:
    """Changes when a file's name, size or times do. It reads no file."""
    return listing(path, without).stamp(path)
