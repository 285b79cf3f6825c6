"""Opens a ledger's SQLite file so that a reader never blocks the writer, on any file system."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from isorun.errors import StoreError

_NETWORK = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse", "9p", "afs", "panfs", "wekafs")
_COPY_TRIES = 100
RESTORE = "Restore it from a backup. The models beside it are untouched."


def on_network(path: Path) -> bool:
    """Whether `path` is on a file system that lacks the shared memory of SQLite's write-ahead log."""
    with suppress(OSError):
        device = os.stat(path).st_dev
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return line.partition(" - ")[2].startswith(_NETWORK)
    return False


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into advice."""
    try:
        yield
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", "")
        if code in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE"):
            advice = "The disk is full, or refuses writes. Free some space, then resume."
        elif code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            advice = f"The file is damaged. {RESTORE}"
        else:
            advice = "Check the folder's permissions and its disk's free space."
        raise StoreError(f"Cannot use {path}: {error}. {advice}") from None


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn the errors from reading a record that isorun cannot have written into advice."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise StoreError(
            f"{path} is damaged ({type(error).__name__}: {str(error)[:100]}). {RESTORE}"
        ) from None


def open_for_writing(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    connection.execute(f"PRAGMA journal_mode = {'DELETE' if on_network(path.parent) else 'WAL'}")
    connection.execute("PRAGMA synchronous = FULL")
    return connection


def open_for_reading(path: Path) -> sqlite3.Connection:
    """Open the file inside a transaction, so that all reads see one moment."""
    if on_network(path.parent) and (copy := _copy_between_writes(path)):
        connection = sqlite3.connect(":memory:")
        connection.deserialize(copy)
        return connection
    try:
        return _begin(f"{path.as_uri()}?mode=rw")
    except sqlite3.OperationalError:
        # A read-only or full disk has no place for the log's index.
        with suppress(OSError):
            if os.path.getsize(f"{path}-wal"):
                return _begin(f"{path.as_uri()}?mode=ro")
        return _begin(f"{path.as_uri()}?immutable=1")


def _begin(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None)
    try:
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _copy_between_writes(path: Path) -> bytes | None:
    """Read the file's bytes without a lock, which would block the writer on a network file system.

    The copy is whole if no journal exists before or after it, and the header's change counter stood still.
    """
    journal = Path(f"{path}-journal")
    for _ in range(_COPY_TRIES):
        if not journal.exists():
            data = path.read_bytes()
            if data[18:19] != b"\x01":
                return None
            if not journal.exists():
                with open(path, "rb") as file:
                    if file.read(100) == data[:100]:
                        return data
        time.sleep(0.01)
    return None
