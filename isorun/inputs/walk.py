"""Lists the files of an input, so that everything which looks at a folder sees the same ones."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator

from isorun.errors import UsageError
from isorun.store.folders import LEDGER_FILE


def files(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """A file, or a folder's files: links followed, and hidden entries, bytecode and runs left out."""
    if not os.path.isdir(path):
        if not stat.S_ISREG((facts := os.stat(path)).st_mode):
            raise UsageError(f"{path} is a pipe or a device, and can be read only once. Give a file.")
        yield path, facts
        return
    seen = set()
    for parent, folders, names in os.walk(path, followlinks=True):
        if LEDGER_FILE in names or (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
        prefix = os.path.join(parent, "")
        for name in sorted(names):
            try:
                if name[0] != "." and stat.S_ISREG((facts := os.stat(prefix + name)).st_mode):
                    yield prefix + name, facts
            except OSError:
                continue  # A broken link.
