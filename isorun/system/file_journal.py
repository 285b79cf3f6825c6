"""The list of the project's files that an attempt used. Any of its processes may add to it."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any, NamedTuple

FILE = "files.jsonl"

# A stored file was served. For a module, its name follows.
KEPT = "kept"
# A file was opened for reading. Its `Seen` follows.
READ = "read"
# Too many files of one folder and suffix were read to list them. The path is the last one's.
# Their name follows, such as part-*.csv, and how many the folder held if the job had listed it.
MANY = "many"
# A file was read from a folder that the job had listed. Its `Search` follows.
LISTED = "listed"
# A file such as a database was opened, to read it or to write it. Or a library was given a folder.
CONNECTED = "connected"
# A file was written. Whether it existed follows.
WROTE = "wrote"
# The job removed a file or folder that it may have read, or changed a database but none of its rows.
# When that database had last changed before follows, and otherwise 0.
REVISED = "revised"
# A file that may be a model was saved outside the job's folder.
SAVED = "saved"
# A node has collected such files. The path is one that other jobs saved too, or empty. The folders of the
# jobs whose model was lost follow.
COLLECTED = "collected"
# The top-level names of the imported modules. There is no path.
IMPORTED = "imported"


class Seen(NamedTuple):
    size: int
    changed: float
    inode: int

    @classmethod
    def of(cls, facts: os.stat_result) -> Seen:
        return cls(facts.st_size, facts.st_ctime, facts.st_ino)


class Search(NamedTuple):
    # Such as part-*.csv.
    name: str
    # If it went through subfolders, how many levels above the file's folder it began.
    levels: int | None
    # Whether the job asked for that name, and did not merely list the folder.
    is_by_name: bool


def pending_writes(path: str) -> list[tuple[str, os.stat_result]]:
    """The log in which the newest rows of a SQLite or DuckDB database wait, while a program has it open."""
    for log in (f"{path}-wal", f"{path}.wal"):
        with suppress(OSError):
            if (facts := os.stat(log)).st_size:
                return [(log, facts)]
    return []


def append(folder: str, kind: str, path: str, detail: Any = None) -> None:
    with suppress(OSError):
        descriptor = os.open(f"{folder}/{FILE}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        try:
            os.write(descriptor, json.dumps([kind, path, detail]).encode() + b"\n")
        finally:
            os.close(descriptor)


class Journal:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.kept: dict[str, str | None] = {}
        self.read: dict[str, list[Seen]] = {}
        self.wrote: dict[str, bool] = {}
        self.many: dict[str, tuple[str, int]] = {}
        self.listed: dict[str, Search] = {}
        self.revised: dict[str, float] = {}
        self.connected: list[str] = []
        self.saved: list[str] = []
        self.collected: tuple[str | None, list[str]] | None = None
        self.imported: set[str] = set()
        with suppress(OSError), open(f"{folder}/{FILE}", "rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):  # A kill may have cut the last line short.
                    self._add(*json.loads(line.decode()))

    def _add(self, kind: str, path: str, detail: Any) -> None:
        if kind == KEPT:
            self.kept[path] = detail or self.kept.get(path)
        elif kind == READ:
            self.read.setdefault(path, []).append(Seen(*detail))
        elif kind == WROTE:
            self.wrote.setdefault(path, detail)
        elif kind == CONNECTED:
            self.connected.append(path)
        elif kind == LISTED:
            self.listed[path] = Search(*detail)
        elif kind == REVISED:
            self.revised.setdefault(path, detail)
            self.read.pop(path, None)
        elif kind == COLLECTED:
            self.collected = path or None, detail
        elif kind == IMPORTED:
            self.imported.update(detail)
        elif kind == MANY:
            name, count = detail
            self.many[path] = name, count
        elif kind == SAVED:
            self.saved.append(path)
