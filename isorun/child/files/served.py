"""Gives a job the run's stored files, and stores those that it is the first to use."""

from __future__ import annotations

import io
import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import Any

from isorun.child import preloaded
from isorun.child.files.project import MAX_ALIKE, Project, kind
from isorun.child.files.saves import Saves
from isorun.core import file_kinds
from isorun.errors import WorkerError
from isorun.system import file_journal, modules
from isorun.system.stored_code import StoredCode, read


class Served(StoredCode):
    def __init__(self, project: Project, saves: Saves) -> None:
        job, root = project.job, project.job.node_root
        moved = (root, "") if job.cwd == root + job.stored_cwd else (job.cwd, job.stored_cwd)
        super().__init__(project.tree, moved, job.data)
        self._project, self._job, self._saves, self._saved = project, job, saves, saves.paths
        self._imported: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        self._imported.add(name.partition(".")[0])
        return super().find_spec(name, path, target)

    def list_modules(self) -> None:
        names = {name for name in list(sys.modules) if "." not in name} if self._job.all_modules else set()
        names = (names - preloaded.learnt) | preloaded.used()
        names |= {name for name in self._imported if name in sys.modules}
        if names := names - sys.stdlib_module_names:
            self._project.note(file_journal.IMPORTED, "", sorted(names))

    def opening(self, path: str, mode: str) -> Any:
        return self._saves.opener(path, mode) or super().opening(path, mode)

    def copy_of(self, path: str, module: str | None = None) -> str | None:
        project = self._project
        if path in project.written or project.thread.is_busy:
            return None
        for worker, tree in (self._job.members or {}).items():
            if self.original(path).startswith(worker):
                self.tree = self._job.node_root + tree
        with project.unheard():
            copy = super().copy_of(path) or self._keep(path, module)
            if copy and project.has_shell and self._is_fresh(path) and read(copy) != read(path):
                # The job's own shell may have written it. The run stops, as nothing shows who did.
                project.served.discard(path)
                return None
            if copy and path not in project.served:
                project.served.add(path)
                project.note(file_journal.KEPT, path, module)
            return copy

    def may_be_edited(self, path: str) -> bool:
        return not self._job.tree and "-packages/" not in path and self._project.is_near(path)

    def _is_fresh(self, path: str) -> bool:
        with suppress(OSError):
            return os.stat(path).st_ctime >= self._job.started
        return False

    def _keep(self, path: str, module: str | None) -> str | None:
        """Store a file that no job has used yet. If two jobs do so at once, the first copy stands."""
        project = self._project
        if not (self._job.tree and self._job.learns) or f"{path}/".startswith(self._data):
            return None
        if module is None:
            wanted = project.holds(path) and project.alike[kind(path)] < MAX_ALIKE
        else:
            wanted = not (
                modules.is_library(module, path) or path.startswith(project.ours) or "/.cache/" in path
            )
        copy = self.tree + self.original(path)
        with suppress(OSError):
            if not wanted or not stat.S_ISREG((facts := os.stat(path)).st_mode) or self._is_fresh(path):
                return None
            if module is None and facts.st_size > file_kinds.MAX_CONFIGURATION:
                return None
            if os.path.exists(copy + ".written") or (text := read(path)) is None:
                return None
            if module is None and file_kinds.may_hold_credentials(path, facts.st_mode, text):
                return None
            project.alike[kind(path)] += module is None
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            draft, mode = f"{self._job.folder}/.keeping-{os.urandom(4).hex()}", facts.st_mode & 0o777
            with io.FileIO(draft, "x", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if file.write(text) != len(text):
                    return None
            try:
                os.link(draft, copy)
            except OSError:
                if not os.path.exists(copy):
                    os.rename(draft, copy)
            with suppress(FileNotFoundError):
                os.unlink(draft)
            return copy
        return None

    def withdraw(self, path: str, appends: bool) -> None:
        """The file is an output after all, and later jobs must see it as it is."""
        if not (self._job.tree and self._job.learns and file_kinds.is_configuration(path)):
            return
        project, copy = self._project, self.tree + self.original(path)
        with suppress(OSError), project.unheard():
            is_stale = path in project.served and not appends and read(path) not in (None, read(copy))
            os.rename(copy, copy + ".written")
            if is_stale:
                raise WorkerError(
                    f"The job read the run's stored copy of {path}, and would now overwrite what was saved "
                    "there since. Resume with --retry-failed, and it will read the file itself."
                )

    def run_script(self, path: str) -> None:
        """Python is about to read the script by itself. If that has changed, run the stored one instead."""
        source = (copy := self.copy_of(path)) and read(copy)
        if isinstance(source, bytes):
            self._remember_lines(path, source)
            if source != read(path):
                vars(main := sys.modules["__main__"]).update(__file__=path, __cached__=None)
                exec(compile(source, path, "exec", dont_inherit=True), vars(main))
                raise SystemExit
