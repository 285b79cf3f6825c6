"""The changes that a run's fingerprints cannot show, found from how its attempts saw the files."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from itertools import filterfalse

from isorun.core import file_kinds
from isorun.inputs import walk
from isorun.inputs.fingerprints import Listing
from isorun.inputs.reads import is_within
from isorun.system.file_journal import Journal, Seen, pending_writes

# The clock that stamps files runs up to a tick behind.
TICK = 0.01


def seen(path: str) -> Seen | None:
    try:
        return Seen.of(os.stat(path))
    except OSError:
        return None


def touches(input_path: str, paths: Collection[str]) -> bool:
    return is_within(input_path, paths) or any(walk.matches(input_path, path) for path in paths)


def is_own(input_path: str, used: Journal) -> bool:
    """Whether the attempt itself has changed the input."""
    return input_path in used.wrote or touches(input_path, used.revised)


class Sightings:
    def __init__(
        self, used: Journal, running: Mapping[str, float], revised: Collection[str], opened: float
    ) -> None:
        """`revised` is by the attempts that have ended meanwhile. `opened` is when the run was opened."""
        self._used, self._running, self._revised, self._opened = used, running, revised, opened

    @cached_property
    def others(self) -> list[Journal]:
        return [Journal(folder) for folder in list(self._running) if folder != self._used.folder]

    def _is_anothers(self, path: str) -> bool:
        return is_within(path, self._revised) or any(is_own(path, each) for each in self.others)

    def before_revising(self, taken: Mapping[str, float]) -> Iterator[str]:
        """Databases that changed between their fingerprint, `taken` then, and the attempt's revising."""
        for path, changed in self._used.revised.items():
            if changed > taken.get(path, changed) and not self._is_anothers(path):
                yield path

    def since_reading(self, known: Collection[str], is_new: Callable[[str], bool]) -> Iterator[str]:
        used = self._used
        paths = used.read.keys() - used.kept.keys()
        if any(path not in known and is_new(path) for path in paths):
            # The fingerprints are about to be taken, and must hold for the attempts that began earlier too.
            paths.update(
                path for each in self.others for path in each.read.keys() - each.kept.keys() - {*known}
            )
        for path in sorted(paths):
            if path in used.wrote or is_within(path, used.revised.keys() - {path}):
                continue
            times, now = used.read.get(path, []), seen(path)
            if path in used.revised:
                differs = bool(times) and times[0] != now and (path in known or is_new(path))
            elif path in known:
                # It may have been changed, read and changed back.
                differs = path not in used.connected and any(now and each.size != now.size for each in times)
            else:
                differs = is_new(path) and self._is_unlike_at_first(path, now)
            if differs and not self._is_anothers(path):
                yield path

    def _is_unlike_at_first(self, path: str, now: Seen | None) -> bool:
        firsts = (each.read[path][0] for each in (self._used, *self.others) if path in each.read)
        first = min(firsts, key=lambda each: each.changed)
        has_new_rows = any(log.st_mtime >= self._opened for _, log in pending_writes(path))
        return first.changed < self._opened - TICK and (first != now or has_new_rows)

    def since_listing(self) -> Iterator[str]:
        """The patterns that have lost a file."""
        journals = (self._used, *self.others) if self._used.many else ()
        for path, (name, count) in (item for each in journals for item in each.many.items()):
            facts = seen(folder := os.path.dirname(path)) if count else None
            if not count or (facts and facts.changed < self._opened - TICK):
                continue
            if len(fnmatch.filter(os.listdir(folder), name) if facts else ()) < count:
                revised = [
                    *self._revised,
                    *(path for each in journals for path in each.revised),
                ]
                yield from () if touches(f"{folder}/{name}", revised) else [f"{folder}/{name}"]

    def strays(self, found: Listing, started: float, written: Collection[str]) -> list[str]:
        """The files that came or changed, among older ones, while the first jobs to use them ran."""
        if min(found.changed, default=0) / 1e9 >= self._opened:
            return []
        since = (min([started, *list(self._running.values())]) + TICK) * 1e9
        fresh = {path for path, changed in zip(found.files, found.changed, strict=True) if changed >= since}
        outputs = (each.wrote for each in (self.others if fresh else ()))
        # A library may have saved a model unseen.
        return sorted(filterfalse(file_kinds.is_named_as_model, fresh.difference(written, *outputs)))[:100]
