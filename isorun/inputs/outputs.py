"""Copies a model that a job saved outside its folder into that folder, before another job can replace it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from isorun.core import file_kinds
from isorun.inputs import reads
from isorun.store.folders import LEDGER_FILE, MANIFEST_FILE
from isorun.system import atomic, fixed_outputs

# The project is no longer searched once this many jobs have saved nothing there.
_JOBS_WATCHED = 8
_MAX_ENTRIES = 20_000
_MAX_IN_FOLDER = 2000
_TICK = 0.01


class Collected(NamedTuple):
    # A path to which an earlier job also saved.
    shared: str | None = None
    # The folders of the jobs that ran at once and saved there unseen, so that the file may be any one's.
    lost: Sequence[str] = ()


class Outputs:
    def __init__(self, cwd: str, cache: str, inputs: Sequence[str], searches: bool) -> None:
        """With `searches`, `cwd` is looked through for what was written unseen, apart from `inputs`."""
        # The folders into which a file has been copied.
        self.filled: set[str] = set()
        self._cwd, self._inputs, self._searches = cwd, inputs, searches
        self._owners = fixed_outputs.Owners(cache, cwd)
        # The run and its store. A node has no ledger to know them by.
        self._ours = (run := os.path.dirname(cache), os.path.dirname(run))
        self._idle_searches = 0
        self._announced: set[str] = set()
        self._found: set[str] = set()
        # The jobs that had company, and the files that appeared meanwhile.
        self._together: list[str] = []
        self._among_them: set[str] = set()

    def release(self, job_dir: str, saved: Sequence[str]) -> None:
        """The attempt has ended, and its files at these paths are of no more use."""
        for path in saved:
            with suppress(OSError), self._owners.locked():
                if self._owners.of(path) == job_dir:
                    self._owners.release(path)

    def collect(self, job_dir: str, saved: Sequence[str], started: float, had_company: bool) -> Collected:
        """`saved` are the paths that Python opened for a job that has succeeded. Raises OSError."""
        has_model = any(map(file_kinds.may_be_model, islice(_files(job_dir), _MAX_IN_FOLDER)))
        models = [path for path in saved if file_kinds.is_named_as_model(path) or not has_model]
        shared = next((path for path in models if path in self._announced), None)
        self._announced.update(models)
        for path in saved:
            with self._owners.locked():
                if self._owners.of(path) == job_dir:
                    if path in models:
                        self._copy(path, job_dir)
                    self._owners.release(path)
        if has_model or saved or not self._searches or self._idle_searches >= _JOBS_WATCHED:
            return Collected(shared)
        fresh = [path for path in self._written_since(started - _TICK) if not self._owners.of(path)]
        self._idle_searches += not (fresh or self._found)
        shared = next((path for path in fresh if path in self._found), None)
        self._found.update(fresh)
        if not had_company:
            for path in fresh:
                self._copy(path, job_dir)
            return Collected(shared)
        self._together += [job_dir] if fresh else []
        self._among_them.update(fresh)
        # Jobs that each save under a name of their own leave at least one new file for each.
        if fresh and (len(self._among_them) < len(self._together)):
            return Collected(fresh[0], self._together)
        return Collected()

    def _written_since(self, moment: float) -> Iterator[str]:
        for path in filter(file_kinds.is_named_as_model, islice(_files(self._cwd, self._ours), _MAX_ENTRIES)):
            with suppress(OSError):
                if os.stat(path).st_mtime >= moment and not reads.is_within(path, self._inputs):
                    yield path

    def _copy(self, path: str, job_dir: str) -> None:
        if os.path.isfile(path):
            os.makedirs(
                os.path.dirname(place := fixed_outputs.place_in(job_dir, path, self._cwd)), exist_ok=True
            )
            with atomic.replacing(place) as draft:
                shutil.copy2(path, draft)
            self.filled.add(job_dir)


def _files(top: str, without: Sequence[str] = ()) -> Iterator[str]:
    """Nearest first, and outside runs, published models, environments, logs and caches."""
    waiting = [top]
    for folder in islice(waiting, _MAX_IN_FOLDER):
        with suppress(OSError), os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in islice(listing, _MAX_IN_FOLDER) if entry.name[0] != "."}
            if folder == top or entries.keys().isdisjoint(
                (LEDGER_FILE, MANIFEST_FILE, "pyvenv.cfg", "conda-meta")
            ):
                for name, entry in entries.items():
                    if not entry.is_dir(follow_symlinks=False):
                        yield entry.path
                    elif entry.path in without:
                        continue
                    elif name == "lightning_logs" or not file_kinds.is_passing(f"/{name}/"):
                        waiting.append(entry.path)
