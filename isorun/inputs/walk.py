"""Lists the files of an input, so that everything which looks at a folder sees the same ones."""

from __future__ import annotations

import fnmatch
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from isorun.errors import UsageError
from isorun.store.folders import LEDGER_FILE


def files(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """A file, or a folder's files: links followed, and hidden entries, bytecode and runs left out.

    A pattern such as parts/day-*.csv or images/**/*.jpg stands for those of a folder's files.
    """
    if pattern := _pattern(path):
        return _below(*pattern)
    if not os.path.isdir(path):
        if not stat.S_ISREG((facts := os.stat(path)).st_mode):
            raise UsageError(f"{path} is a pipe or a device, and can be read only once. Give a file.")
        return iter([(path, facts)])
    return _below(path, None, True)


def _below(top: str, pattern: str | None, is_deep: bool) -> Iterator[tuple[str, os.stat_result]]:
    seen = set()
    for parent, folders, names in os.walk(top, followlinks=True):
        if LEDGER_FILE in names or (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_deep and name[0] != "." and name != "__pycache__")
        prefix = os.path.join(parent, "")
        names = names if pattern is None else _matching(names, pattern)
        # The folder may have gone. Its descriptor saves the kernel a walk along each file's path.
        with suppress(FileNotFoundError, NotADirectoryError), ExitStack() as stack:
            stack.callback(os.close, folder := os.open(parent, os.O_RDONLY))
            for name in sorted(names):
                try:
                    if name[0] != "." and stat.S_ISREG((facts := os.stat(name, dir_fd=folder)).st_mode):
                        yield prefix + name, facts
                except OSError:
                    continue  # A broken link.


def _matching(names: list[str], pattern: str) -> list[str]:
    """A lone * stands for the files that have no suffix."""
    return [name for name in names if "." not in name] if pattern == "*" else fnmatch.filter(names, pattern)


def _pattern(path: str) -> tuple[str, str, bool] | None:
    """A pattern's folder, its last part, and whether it covers subfolders."""
    folder, name = os.path.split(path)
    if "*" not in name or os.path.lexists(path):
        return None
    return folder.removesuffix("/**"), name, folder.endswith("/**")


def top_of(path: str) -> str:
    """The folder of a pattern, and any other path as it is."""
    return (_pattern(path) or [path])[0]


def exists(path: str) -> bool:
    return os.path.exists(top_of(path))


def matches(pattern: str, path: str) -> bool:
    if (parts := _pattern(pattern)) is None or not _matching([os.path.basename(path)], parts[1]):
        return False
    return path.startswith(f"{parts[0]}/") if parts[2] else os.path.dirname(path) == parts[0]
