"""A store's queue: a file for each run that waits or trains, named so that they sort in order.

There is no daemon. Each entry has a process of its own, which holds the entry's lock. So an entry whose
process has died is passed over, and blocks no other.
"""

from __future__ import annotations

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from isorun.store.folders import Store
from isorun.system import atomic, lock

FOLDER = ".queue"
LOG_FILE = "queue.log"


class Entry(NamedTuple):
    path: Path
    name: str
    # What the command said that the run's settings do not hold.
    folds: list[int]
    on_finish: str | None

    @property
    def lock(self) -> Path:
        return self.path.with_suffix(".lock")

    @property
    def is_alive(self) -> bool:
        return lock.is_held(self.lock)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self.lock.unlink(missing_ok=True)


def add(store: Store, name: str, folds: list[int], on_finish: str | None) -> Entry:
    (folder := store.path / FOLDER).mkdir(mode=0o700, exist_ok=True)
    # Later than every other, also if the clock has been set back.
    number = max([time.time_ns(), *(int(entry.path.stem) + 1 for entry in read_all(store))])
    entry = Entry(folder / f"{number:020}.json", name, folds, on_finish)
    atomic.write_text(entry.path, json.dumps(entry[1:]))
    return entry


def read_all(store: Store) -> list[Entry]:
    entries = []
    for path in sorted((store.path / FOLDER).glob("[0-9]*.json")):
        with suppress(OSError, ValueError, TypeError):
            entries.append(Entry(path, *json.loads(path.read_bytes())))
    return entries


def find(store: Store, name: str) -> Entry | None:
    return next((entry for entry in read_all(store) if entry.name == name), None)
