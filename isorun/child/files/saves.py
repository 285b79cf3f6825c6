"""Keeps a job's hold on a model that it saves outside its folder, where other jobs may save theirs."""

from __future__ import annotations

import os
from collections.abc import Callable

from isorun.child.files.project import Project
from isorun.core import file_kinds
from isorun.system import file_journal, fixed_outputs


class Saves:
    def __init__(self, project: Project) -> None:
        self._project, self._job = project, project.job
        self._owners = fixed_outputs.Owners(self._job.cache, self._job.cwd)
        self.paths: set[str] = set()

    def opener(self, path: str, mode: str) -> Callable[[str, int], int] | None:
        if "w" in mode and self._is_output(whole := os.path.abspath(path)):
            return lambda _, flags: self._save(whole, flags)
        if self.paths and "w" not in mode and self._was_taken(whole := os.path.abspath(path)):
            return lambda _, flags: os.open(self._own(whole), flags, 0o666)
        return None

    def renaming(self, source: str, target: str) -> None:
        if self._was_taken(source):
            raise OSError(
                f"Another job has saved its own {source} meanwhile. Save into the job's own folder."
            )
        if os.path.isfile(source) and self._is_output(target):
            self._save(target, None)

    def _own(self, path: str) -> str:
        return fixed_outputs.place_in(self._job.dir, path, self._job.cwd)

    def _is_output(self, path: str) -> bool:
        if not self._job.learns or self._project.thread.is_busy or path.startswith(self._project.ours):
            return False
        relative = path.removeprefix(self._job.cwd)
        if file_kinds.is_passing(relative) or "/." in relative or "-packages/" in path:
            return False
        if not (file_kinds.may_be_model if relative != path else file_kinds.is_named_as_model)(path):
            return False
        # A file of that name in the job's own folder must not be replaced.
        return path in self.paths or not os.path.lexists(self._own(path))

    def _was_taken(self, path: str) -> bool:
        return (
            path in self.paths and self._owners.of(path) != self._job.dir and os.path.exists(self._own(path))
        )

    def _save(self, path: str, flags: int | None) -> int:
        """Take the path over and, with `flags`, open it before another job can."""
        with self._project.unheard(), self._owners.locked():
            self._owners.take(path, self._job.dir)
            if path not in self.paths:
                self.paths.add(path)
                self._project.note(file_journal.SAVED, path)
            return -1 if flags is None else os.open(path, flags, 0o666)
