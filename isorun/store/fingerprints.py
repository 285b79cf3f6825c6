"""Hashes of a run's inputs, so that results from different code or data are never mixed unnoticed."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from isorun.core.records import Fingerprint
from isorun.errors import UsageError
from isorun.store.folders import LEDGER_FILE

# Up to this size content is always read. Above it, unchanged sizes and times are trusted.
_ALWAYS_HASHED = 64 << 20


def _files(path: str) -> Iterator[str]:
    """A file, or a folder's files: links followed, and hidden entries, bytecode and runs left out."""
    if not os.path.isdir(path):
        yield path
        return
    seen = set()
    for parent, folders, names in os.walk(path, followlinks=True):
        if LEDGER_FILE in names or (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
        members = (os.path.join(parent, name) for name in sorted(names) if name[0] != ".")
        yield from filter(os.path.isfile, members)


def stamp(path: str) -> tuple[str, int]:
    """A hash of names, sizes and times, and the total size."""
    digest, size = hashlib.sha256(), 0
    for file in _files(path):
        facts = os.stat(file)
        size += facts.st_size
        digest.update(os.fsencode(f"{file}\0{facts.st_size}\0{facts.st_mtime_ns}\0{facts.st_ctime_ns}\0"))
    return digest.hexdigest()[:32], size


def fingerprint(path: str, known: Fingerprint | None = None) -> Fingerprint:
    """A file's digest is the SHA-256 of its content. A folder's covers its files' names too."""
    try:
        current, size = stamp(path)
        if known and known.stamp == current and size > _ALWAYS_HASHED:
            return known
        whole = hashlib.sha256()
        for file in _files(path):
            if not os.path.isfile(file):
                raise UsageError(f"{file} is a pipe or a device, and can be read only once. Give a file.")
            with open(file, "rb") as source:
                digest = hashlib.file_digest(source, "sha256")
            if file == path:
                return Fingerprint(path, digest.hexdigest(), current)
            whole.update(os.fsencode(Path(file).relative_to(path)) + b"\0" + digest.digest())
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename or path}: {error.strerror}. Check the path.") from None
    return Fingerprint(path, whole.hexdigest(), current)


def fingerprint_all(inputs: dict[str, str], known: dict[str, Fingerprint]) -> dict[str, Fingerprint]:
    """`inputs` are paths by role, such as "data", so that moving a project changes nothing."""
    return {role: fingerprint(path, known.get(role)) for role, path in inputs.items()}


def differences(before: dict[str, Fingerprint], after: dict[str, Fingerprint]) -> list[str]:
    """The paths of the inputs that changed, appeared or went."""
    return [
        (after.get(role) or before[role]).path
        for role in {**before, **after}
        if role not in before or role not in after or before[role].digest != after[role].digest
    ]


def touched(prints: dict[str, Fingerprint]) -> Iterator[str]:
    """The roles of the single files whose size or time is no longer what it was. Cheap."""
    for role, known in prints.items():
        try:
            if known.stamp and not os.path.isdir(known.path) and stamp(known.path)[0] != known.stamp:
                yield role
        except OSError:
            yield role
