"""Notices when an unmodified script's jobs all write to one file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from isorun.store.folders import LEDGER_FILE

_JOBS_WATCHED = 8
_MAX_FILES = 2000
_NO_OUTPUTS = (".log", ".out", ".err", ".py", ".pyc", ".ipynb")


def _files(top: str) -> Iterator[str]:
    for parent, folders, names in os.walk(top):
        deep = parent.count(os.sep) - top.count(os.sep) >= 2
        folders[:] = [] if deep or LEDGER_FILE in names else [name for name in folders if name[0] != "."]
        if LEDGER_FILE not in names:
            yield from (os.path.join(parent, name) for name in names)


def _is_our_output(facts: os.stat_result) -> bool:
    with suppress(OSError):
        return any(os.path.samestat(facts, os.fstat(descriptor)) for descriptor in (1, 2))
    return False


class Overwrites:
    """Looks at the run's working folder after each of the first few jobs."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._looks = 0
        self._writers = 0
        self._written: dict[str, float] = {}

    def after_job(self, started: float) -> str | None:
        """A warning, if a file has been written twice, or more jobs have written than there are files."""
        self._looks += 1
        if self._looks > _JOBS_WATCHED:
            return None
        fresh = {}
        for path in islice(_files(self._folder), _MAX_FILES):
            with suppress(OSError):
                facts = os.stat(path)
                hidden = os.path.basename(path)[0] == "." or path.endswith(_NO_OUTPUTS)
                # The clock that stamps files runs up to a tick behind.
                if facts.st_mtime >= started - 0.01 and not hidden and not _is_our_output(facts):
                    fresh[path] = facts.st_mtime
        twice = [path for path, moment in fresh.items() if self._written.get(path, moment) != moment]
        self._written |= fresh
        self._writers += bool(fresh)
        shared = twice or (list(fresh) if len(self._written) < self._writers else [])
        if not shared:
            return None
        self._looks = _JOBS_WATCHED
        return (
            f"several jobs wrote {os.path.relpath(shared[0], self._folder)}, and may overwrite each other. "
            "Pass {dir} as the script's output folder, or give --link PATH for each of its inputs, "
            "which runs each job inside its own folder"
        )
