"""Hashes of a run's inputs, so that results from different code or data are never mixed unnoticed."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Container, Mapping
from itertools import chain
from typing import NamedTuple

from isorun.core.records import Fingerprint
from isorun.errors import UsageError
from isorun.inputs import walk

# An input up to this size and this many files is always read. Past either, it is read only if a file's
# name, size or times differ. The kernel sets the change time, so an edit cannot be hidden by backdating.
_ALWAYS_READ_BYTES = 64 << 20
_ALWAYS_READ_FILES = 1000
# File times advance in ticks, and a second edit within one tick would leave them as they are.
_TICK = 0.02
_SMALL_FILE = 1 << 20

# The fingerprints of the large inputs that this process has read, by path.
_read: dict[str, Fingerprint] = {}


class _Listing(NamedTuple):
    # Each file with its size.
    files: list[tuple[str, int]]
    # A hash of the files' names, sizes and times.
    stamp: str
    last_change: float
    # When each file was last written.
    times: list[int]


def _list(path: str, without: Container[str] = ()) -> _Listing:
    files, lines, times, last_change = [], [], [], 0.0
    for file, facts in chain(walk.files(path), walk.pending_writes(path)):
        if file in without:
            continue
        files.append((file, facts.st_size))
        times.append(facts.st_mtime_ns)
        lines.append(f"{file}\0{facts.st_size}\0{facts.st_mtime_ns}\0{facts.st_ctime_ns}\0")
        if facts.st_ctime > last_change:
            last_change = facts.st_ctime
    return _Listing(files, hashlib.sha256(os.fsencode("".join(lines))).hexdigest()[:32], last_change, times)


def fingerprint(path: str, known: Fingerprint | None = None, without: Container[str] = ()) -> Fingerprint:
    """A file's digest is the SHA-256 of its content. A folder's covers its files' names too."""
    try:
        files, stamp, last_change, times = _list(path, without)
        if len(files) <= _ALWAYS_READ_FILES and sum(size for _, size in files) <= _ALWAYS_READ_BYTES:
            return Fingerprint(path, _digest(path, files), stamp)
        if (top := walk.top_of(path)) != path:
            # Reading all of these again would cost as much as the job that read them.
            listed = "".join(
                f"{file[len(top) :]}\0{size}\0{when}\0"
                for (file, size), when in zip(files, times, strict=True)
            )
            return Fingerprint(path, hashlib.sha256(os.fsencode(listed)).hexdigest(), stamp)
        for earlier in (known, _read.get(path)):
            if earlier and earlier.stamp == stamp:
                return earlier
        if abs(time.time() - last_change) < _TICK:
            time.sleep(_TICK)
        _read[path] = Fingerprint(path, _digest(path, files), stamp)
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename or path}: {error.strerror}. Check the path.") from None
    return _read[path]


def _digest(path: str, files: list[tuple[str, int]]) -> str:
    whole, skipped = hashlib.sha256(), len(os.path.join(walk.top_of(path), ""))
    for file, size in files:
        with open(file, "rb", buffering=0) as source:
            small = size <= _SMALL_FILE
            digest = hashlib.sha256(source.readall()) if small else hashlib.file_digest(source, "sha256")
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
    return _list(path, without).stamp
