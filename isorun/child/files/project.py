"""Which files are of interest to a job's process, and what it has done with them so far."""

from __future__ import annotations

import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import isorun
from isorun.core import file_kinds
from isorun.system import file_journal, modules

# Files are stored or listed one by one up to this many of one folder and suffix.
MAX_ALIKE = 20


class Watching(NamedTuple):
    """`Spec.files` holds the first group, in the driver's paths."""

    # The stored files, if there are any, and the working folder that they were stored from.
    tree: str | None
    stored_cwd: str
    # The folders and files whose use is recorded.
    project: list[str]
    # Whether it adds to the stored files, as a run's own training jobs do.
    learns: bool

    folder: str
    dir: str
    cache: str
    cwd: str
    data: str | None
    node_root: str
    # Whether other programs run beside Python, which may write files unseen.
    shell: bool
    started: float
    # Whether to list the modules that were loaded before the job began, too. These are in `Spec.files`.
    all_modules: bool = False
    # Stored modules whose use the run knows of already. In `Spec.files`.
    known: Sequence[str] = ()
    # For an ensemble: the stored files for the process that loads each member's worker, by its folder.
    members: dict[str, str] | None = None


class _Thread(threading.local):
    # Whether what it opens now is isorun's own doing.
    is_busy = False


class Project:
    def __init__(self, job: Watching) -> None:
        self.job, self.has_shell, self.thread = job, job.shell, _Thread()
        self.tree = job.node_root + (job.tree or os.devnull)
        self.folders = tuple(os.path.join(job.node_root + folder, "") for folder in job.project)
        self.ours = (os.path.dirname(job.cache) + "/", f"{self.tree}/", f"{sys.prefix}/lib/", "/dev/")
        self._pythons = (f"{sys.prefix}/", f"{sys.base_prefix}/", os.path.dirname(isorun.__file__) + "/")
        self.served = {job.node_root + path for path in job.known}
        self.written: set[str] = set()
        # How many files were stored or read, by `kind`.
        self.alike: Counter[str] = Counter()

    @contextmanager
    def unheard(self) -> Iterator[None]:
        was_busy, self.thread.is_busy = self.thread.is_busy, True
        try:
            yield
        finally:
            self.thread.is_busy = was_busy

    def note(self, what: str, path: str, detail: Any = None) -> None:
        file_journal.append(self.job.folder, what, path.removeprefix(self.job.node_root), detail)

    def is_near(self, path: str) -> bool:
        return f"{path}/".startswith(self.folders)

    def holds(self, path: str) -> bool:
        """Whether this is a file of the project, and neither a log, a cache nor part of a library."""
        if path.startswith(self.ours) or "-packages/" in path:
            return False
        folders = [folder for folder in self.folders if f"{path}/".startswith(folder)]
        if not folders or file_kinds.is_passing(path[len(max(folders, key=len)) - 1 :]):
            return False
        # A library may have been installed into the project, as with pip's --target.
        homes = (each for each in sys.path if each and path.startswith(f"{each}/"))
        return not any(
            path[len(home) + 1 :].partition("/")[0].removesuffix(".py") in modules.installed_in(home)
            for home in homes
        )

    def watches(self, path: str) -> bool:
        if self.is_near(path):
            return self.holds(path)
        is_library = path.startswith((*self.ours, *self._pythons)) or "-packages/" in path
        return self.job.learns and not is_library and file_kinds.is_data_elsewhere(path)


def kind(path: str) -> str:
    """A path's folder and suffix."""
    name, dot = path.rfind("/") + 1, path.rfind(".")
    return path[:name] + path[dot:] if dot >= name else path[:name]
