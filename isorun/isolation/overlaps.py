"""Notices when calls that several threads make at once change the same thing, so that one would be lost."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from typing import Any

from isorun.pickling.live.changes import Change

lock = threading.RLock()
_running: set[Watch] = set()
os.register_at_fork(after_in_child=_running.clear)


class Watch:
    """Hears of the other calls' changes while its own call runs."""

    def __init__(self) -> None:
        # By the id of each object that was changed: the `keys` of its changes.
        self._heard: dict[int, list[tuple[Any, ...] | None]] = defaultdict(list)
        with lock:
            self.began_alone = not _running
            _running.add(self)

    def end(self) -> None:
        with lock:
            _running.discard(self)

    def clashes(self, change: Change) -> bool:
        return any(
            keys is None or change.keys is None or not set(keys).isdisjoint(change.keys)
            for keys in self._heard.get(id(change.target), ())
        )

    def tell_others(self, change: Change) -> None:
        for other in _running - {self}:
            other._heard[id(change.target)].append(change.keys)
