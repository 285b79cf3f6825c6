"""Records the files that a job reads and writes: those that Python opens, and those that `native` names."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from isorun.child.files.project import MAX_ALIKE, Project, kind
from isorun.child.files.saves import Saves
from isorun.child.files.searches import Searches
from isorun.child.files.served import Served
from isorun.child.files.telling import OPENED, REVISED
from isorun.core import file_kinds
from isorun.core.scripts import is_script
from isorun.system import file_journal
from isorun.system.file_journal import Seen

_MAX_LISTED = 2000
_WRITING = os.O_WRONLY | os.O_RDWR
_FILE_NAME = re.compile(r"[^*?\n]{1,1000}\.[A-Za-z]\w{0,9}")


def _whole(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


class Uses:
    def __init__(self, project: Project, served: Served, saves: Saves) -> None:
        self._project, self._served, self._saves = project, served, saves
        self._read: dict[str, set[Seen]] = {}
        self._connected: set[str] = set()
        self._searches = Searches(project.job.cwd)
        # By kind of file, whether the reading of a path is of no more interest.
        self._settled: dict[str, Callable[[str], object]] = {}
        self._many: set[tuple[str, str]] = set()
        self._folders_read: set[str] = set()

    def install(self) -> None:
        handlers: dict[str, Callable[..., object]] = {
            "open": self._opening,
            "os.remove": lambda path, folder: self._removing(_whole(path)) if folder == -1 else None,
            "shutil.rmtree": lambda path, *_: self._removing(_whole(path)),
            "os.chdir": lambda _: self._settled.clear(),
            "os.listdir": self._listing,
            "os.scandir": self._listing,
            "glob.glob/2": lambda pattern, _, root, *__: self._searching(root or ".", pattern),
            "pathlib.Path.glob": self._searching,
            "pathlib.Path.rglob": lambda root, pattern: self._searching(root, f"**/{pattern}"),
            "os.walk": lambda top, *_: self._searching(top, "**/*"),
            REVISED: self._revising,
            "os.system": lambda command: self._starting(["sh", command]),
            "subprocess.Popen": lambda _, command, cwd, __: self._starting(command, cwd),
            OPENED: self._connecting,
            "os.rename": lambda source, target, *_: self._renaming(_whole(source), _whole(target)),
            "cpython.run_file": lambda path: self._served.run_script(_whole(path)),
        }
        settled, thread = self._settled.get, self._project.thread

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open":
                path = arguments[0]
                if type(path) is str and not arguments[2] & _WRITING:
                    # The first is `kind` for a name with a suffix, without the cost of a call.
                    covers = settled(path[: path.rfind("/") + 1] + path[path.rfind(".") :])
                    covers = covers or settled(kind(path))
                    if covers is bool or (covers and covers(path)):
                        return
            elif event not in handlers:
                return
            if thread.is_busy or isinstance(arguments[0], int):
                return
            if event in ("os.rename", "cpython.run_file"):  # What these raise is meant for the caller.
                handlers[event](*arguments)
                return
            with suppress(OSError, ValueError, TypeError):  # The call has its own words for a bad argument.
                handlers[event](*arguments)

        sys.addaudithook(hook)

    def _opening(self, path: Any, _: str | None, flags: int) -> None:
        if flags & _WRITING:
            self._writing(os.fsdecode(path), bool(flags & os.O_APPEND))
        else:
            self._reading(os.fsdecode(path))

    def _listing(self, folder: Any) -> None:
        self._searches.listing(_whole(folder or "."))

    def _searching(self, root: Any, pattern: Any) -> None:
        self._searches.searching(_whole(os.path.join(os.fsdecode(root), os.fsdecode(pattern))))

    def _connecting(self, name: str, file: str) -> None:
        """`name` is that file, or a folder of such files."""
        path, file = os.path.abspath(name), os.path.abspath(file)
        if path not in self._connected and os.path.isfile(file) and self._project.watches(file):
            self._connected.add(path)
            self._project.note(file_journal.CONNECTED, path)

    def _reading(self, given: str) -> None:
        path, project = os.path.abspath(given), self._project
        if path in project.written:
            return
        if path in project.served:
            # Such files may as well be rows of data.
            if path.endswith(".json") and (search := self._searches.of(path)) and search.is_by_name:
                project.note(file_journal.LISTED, path, search)
            return
        if not project.watches(path):
            if not any(folder.startswith(os.path.dirname(path) + "/") for folder in project.folders):
                self._settled[kind(given)] = bool
            return
        if not stat.S_ISREG((facts := os.stat(path)).st_mode) or Seen.of(facts) in self._read.get(path, ()):
            return
        (folder, file), suffix = os.path.split(path), os.path.splitext(path)[1]
        name = search.name if (search := self._searches.of(path)) else f"*{suffix}"
        is_narrow = name != f"*{suffix}"
        self._folders_read.add(folder)
        project.alike[group := f"{folder}/{name}" if is_narrow else kind(path)] += 1
        # One folder of images for each class is usual, and the first speaks for its siblings.
        siblings = os.path.dirname(folder), suffix
        if project.alike[group] > MAX_ALIKE or len(self._read) >= _MAX_LISTED or siblings in self._many:
            pattern = f"{glob.escape(given.removesuffix(file))}{name}"
            self._settled[kind(given)] = re.compile(fnmatch.translate(pattern)).match if is_narrow else bool
            if siblings[0].startswith(project.folders) and f"{siblings[0]}/" not in project.folders:
                self._many.add(siblings)
            count = len(fnmatch.filter(os.listdir(folder), name)) if search else 0
            project.note(file_journal.MANY, path, [name, count])
        else:
            self._read.setdefault(path, set()).add(Seen.of(facts))
            project.note(file_journal.READ, path, Seen.of(facts))
            if search and not file_kinds.is_named_as_model(path):  # Jobs list their checkpoints.
                project.note(file_journal.LISTED, path, search)

    def _writing(self, given: str, appends: bool = False) -> None:
        path, project = os.path.abspath(given), self._project
        if path in project.written or path.startswith(project.ours) or "/__pycache__/" in path:
            return
        if project.is_near(path) or project.watches(path):
            project.written.add(path)
            project.note(file_journal.WROTE, path, os.path.lexists(path))
            self._served.withdraw(path, appends)

    def _removing(self, path: str) -> None:
        if path in self._project.written:
            return
        holds_any = os.path.isdir(path) and any(
            f"{each}/".startswith(f"{path}/") for each in self._folders_read
        )
        if holds_any or os.path.dirname(path) in self._folders_read:
            self._revising(path)

    def _revising(self, path: str, changed: float = 0) -> None:
        self._read.pop(path, None)
        if self._project.watches(path):
            self._project.note(file_journal.REVISED, path, changed)

    def _renaming(self, source: str, target: str) -> None:
        self._saves.renaming(source, target)
        self._writing(target)
        self._removing(source)

    def _starting(self, command: Any, cwd: Any = None) -> None:
        """What another program opens is unseen, so its scripts count as read, and new files as its work."""
        parts = [command] if isinstance(command, str | bytes | os.PathLike) else command
        words = [word.strip("'\";") for part in parts for word in os.fsdecode(part).split()]
        self._project.has_shell |= any(os.path.basename(word) in ("sh", "bash", "sed") for word in words[:1])
        for word in words:
            if is_script(word) and not word.endswith(".py") and os.path.isfile(word):
                self._project.has_shell = True
                self._reading(word)
        for word in filter(_FILE_NAME.fullmatch, {*words, *map(os.fsdecode, parts)}):
            path = _whole(os.path.join(os.fsdecode(cwd or "."), word.rpartition("=")[2]))
            is_new = not any(map(os.path.lexists, (path, self._project.tree + path)))
            if is_new and os.path.isdir(os.path.dirname(path)):
                self._writing(path)
