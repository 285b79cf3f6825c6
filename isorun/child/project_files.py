"""In each Python process of a job: serves the run's stored files, and records which others the job uses.

An audit hook sees every file that Python opens, and those of which `native_files` tells it.
"""

from __future__ import annotations

import atexit
import io
import json
import os
import stat
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any, NamedTuple

from isorun.child import native_files, preloaded
from isorun.core import file_kinds
from isorun.core.scripts import is_script
from isorun.system import file_journal, fixed_outputs, modules, stored_code
from isorun.system.file_journal import Seen

if TYPE_CHECKING:
    from isorun.core.protocol import Spec

_VARIABLE = "ISORUN_JOB_FILES"
# Files are listed one by one up to this many of one folder and suffix, and this many in all.
_MAX_ALIKE = 20
_MAX_LISTED = 2000
_EVENTS = frozenset(
    (
        "os.rename",
        "os.chdir",
        "os.listdir",
        "os.scandir",
        "os.system",
        "subprocess.Popen",
        "cpython.run_file",
        "sqlite3.connect",
        native_files.OPENED,
    )
)
_WRITING = os.O_WRONLY | os.O_RDWR
# The clock that stamps files runs up to a tick behind.
_TICK = 0.01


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


_watchers: list[_Watcher] = []


def watch(spec: Spec) -> None:
    os.environ.pop(_VARIABLE, None)
    if not spec.files:
        return
    watching = Watching(
        **spec.files,
        folder=spec.folder,
        dir=spec.dir,
        cache=spec.cache_dir,
        cwd=spec.cwd,
        data=spec.data,
        node_root=spec.node_root,
        shell=spec.worker is None,
        started=time.time() - _TICK,
    )
    startup, path = os.path.join(os.path.dirname(__file__), "startup"), os.environ.get("PYTHONPATH")
    os.environ[_VARIABLE] = json.dumps(watching)
    os.environ["PYTHONPATH"] = f"{startup}{os.pathsep}{path}" if path else startup
    _watchers[:] = [_Watcher(watching)]


def join() -> None:
    """Called as any Python starts that the job has started."""
    _watchers[:] = [_Watcher(Watching(*json.loads(os.environ[_VARIABLE]))._replace(all_modules=False))]
    atexit.register(finish)


def finish() -> None:
    for watcher in _watchers:
        watcher.list_modules()


class _Watcher(stored_code.StoredCode):
    def __init__(self, watching: Watching) -> None:
        root = watching.node_root
        moved = (
            (root, "") if watching.cwd == root + watching.stored_cwd else (watching.cwd, watching.stored_cwd)
        )
        super().__init__(root + (watching.tree or os.devnull), moved, watching.data)
        self._job, self._shell = watching, watching.shell
        self._project = [os.path.join(root + folder, "") for folder in watching.project]
        self._ours = (os.path.dirname(watching.cache) + "/", f"{self.tree}/", f"{sys.prefix}/lib/", "/dev/")
        self._owners = fixed_outputs.Owners(watching.cache, watching.cwd)
        self._served = {root + path for path in watching.known}
        self._written: set[str] = set()
        self._connected: set[str] = set()
        self._listed: set[str] = set()
        self._pythons = (
            f"{sys.prefix}/",
            f"{sys.base_prefix}/",
            os.path.dirname(os.path.dirname(__file__)) + "/",
        )
        self._read: set[tuple[str, Seen]] = set()
        self._alike: Counter[str] = Counter()
        # The kinds of file, as `_kind` names them, whose reading is of no more interest.
        self._settled: set[str] = set()
        self._many: set[tuple[str, str]] = set()
        self._imported: set[str] = set()
        self._busy = threading.local()
        self.install()
        settled, heard = self._settled, self._heard

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open":
                path = arguments[0]
                if (
                    type(path) is not str
                    or arguments[2] & _WRITING
                    or (
                        # This is `_kind` for a name with a suffix, without the cost of a call.
                        path[: path.rfind("/") + 1] + path[path.rfind(".") :] not in settled
                        and _kind(path) not in settled
                    )
                ):
                    heard(event, arguments)
            elif event in _EVENTS:
                heard(event, arguments)

        sys.addaudithook(hook)
        native_files.install()
        native_files.is_heard = True

    def _note(self, kind: str, path: str, detail: Any = None) -> None:
        file_journal.append(self._job.folder, kind, path.removeprefix(self._job.node_root), detail)

    def _in_project(self, path: str) -> bool:
        if path.startswith(self._ours) or "-packages/" in path:
            return False
        folders = [folder for folder in self._project if f"{path}/".startswith(folder)]
        if not folders or file_kinds.is_passing(path[len(max(folders, key=len)) - 1 :]):
            return False
        # A library may have been installed into the project, as with pip's --target.
        homes = (each for each in sys.path if each and path.startswith(f"{each}/"))
        return not any(
            path[len(home) + 1 :].partition("/")[0].removesuffix(".py") in modules.installed_in(home)
            for home in homes
        )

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
            self._note(file_journal.IMPORTED, "", sorted(names))

    def copy_of(self, path: str, module: str | None = None) -> str | None:
        if path in self._written or getattr(self._busy, "now", False):
            return None
        for worker, tree in (self._job.members or {}).items():
            if self.original(path).startswith(worker):
                self.tree = self._job.node_root + tree
        self._busy.now = True
        try:
            copy = super().copy_of(path) or self._keep(path, module)
            if (
                copy
                and self._shell
                and self._is_fresh(path)
                and stored_code.read(copy) != stored_code.read(path)
            ):
                # The job's own shell may have written it. The run stops, as nothing shows who did.
                self._served.discard(path)
                return None
            if copy and path not in self._served:
                self._served.add(path)
                self._note(file_journal.KEPT, path, module)
            return copy
        finally:
            self._busy.now = False

    def _is_fresh(self, path: str) -> bool:
        with suppress(OSError):
            return os.stat(path).st_ctime >= self._job.started
        return False

    def _keep(self, path: str, module: str | None) -> str | None:
        """Store a file that no job has used yet. If two jobs do so at once, the first copy stands."""
        if not (self._job.tree and self._job.learns) or f"{path}/".startswith(self._data):
            return None
        if module is None:
            wanted = self._in_project(path) and self._alike[_kind(path)] < _MAX_ALIKE
        else:
            wanted = not (
                modules.is_library(module, path) or path.startswith(self._ours) or "/.cache/" in path
            )
        copy = self.tree + self.original(path)
        with suppress(OSError):
            if not wanted or not stat.S_ISREG((facts := os.stat(path)).st_mode) or self._is_fresh(path):
                return None
            if module is None and facts.st_size > file_kinds.MAX_CONFIGURATION:
                return None
            if os.path.exists(copy + ".written") or (text := stored_code.read(path)) is None:
                return None
            if module is None and file_kinds.may_hold_credentials(path, facts.st_mode, text):
                return None
            self._alike[_kind(path)] += module is None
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

    def opening(self, path: str, mode: str) -> Any:
        if "w" in mode and self._is_output(whole := os.path.abspath(path)):
            return lambda _, flags: self._save(whole, flags)
        if self._saved and "w" not in mode and self._was_taken(whole := os.path.abspath(path)):
            own = fixed_outputs.place_in(self._job.dir, whole, self._job.cwd)
            return lambda _, flags: os.open(own, flags, 0o666)
        return super().opening(path, mode)

    def _is_output(self, path: str) -> bool:
        job = self._job
        if not job.learns or getattr(self._busy, "now", False) or path.startswith(self._ours):
            return False
        relative = path.removeprefix(job.cwd)
        if file_kinds.is_passing(relative) or "/." in relative or "-packages/" in path:
            return False
        if not (file_kinds.may_be_model if relative != path else file_kinds.is_named_as_model)(path):
            return False
        # A file of that name in the job's own folder must not be replaced.
        return path in self._saved or not os.path.lexists(fixed_outputs.place_in(job.dir, path, job.cwd))

    def _was_taken(self, path: str) -> bool:
        own = fixed_outputs.place_in(self._job.dir, path, self._job.cwd) if path in self._saved else None
        return bool(own and self._owners.of(path) != self._job.dir and os.path.exists(own))

    def _save(self, path: str, flags: int | None) -> int:
        """Take the path over and, with `flags`, open it before another job can."""
        busy, self._busy.now = getattr(self._busy, "now", False), True
        try:
            with self._owners.locked():
                self._owners.take(path, self._job.dir)
                if path not in self._saved:
                    self._saved.add(path)
                    self._note(file_journal.SAVED, path)
                return -1 if flags is None else os.open(path, flags, 0o666)
        finally:
            self._busy.now = busy

    def _heard(self, event: str, arguments: tuple[Any, ...]) -> None:
        if getattr(self._busy, "now", False) or isinstance(arguments[0], int):
            return
        if event == "cpython.run_file":
            self._run_stored(os.path.abspath(arguments[0]))
        elif event == "os.rename":
            self._renaming(*(os.path.abspath(os.fsdecode(path)) for path in arguments[:2]))
        elif event == "sqlite3.connect":
            name, _, options = os.fsdecode(arguments[0]).removeprefix("file:").partition("?")
            if "mode=ro" in options or "immutable=1" in options:
                self._heard("open", (name, "r", os.O_RDONLY))
            else:
                self._connecting(name, name)
        elif event == native_files.OPENED:
            self._connecting(*arguments)
        elif event in ("os.listdir", "os.scandir"):
            with suppress(OSError, TypeError):
                self._listed.add(os.path.abspath(os.fsdecode(arguments[0] or ".")))
        elif event == "os.chdir":
            self._settled.clear()
        elif event == "open":
            with suppress(OSError, ValueError, TypeError):
                given = os.fsdecode(arguments[0])
                (self._writing if arguments[2] & _WRITING else self._reading)(given)
        else:
            self._starting(arguments[1] if event == "subprocess.Popen" else ["sh", arguments[0]])

    def _is_watched(self, path: str) -> bool:
        if any(f"{path}/".startswith(folder) for folder in self._project):
            return self._in_project(path)
        is_library = path.startswith((*self._ours, *self._pythons)) or "-packages/" in path
        return self._job.learns and not is_library and file_kinds.is_data_elsewhere(path)

    def _connecting(self, name: str, file: str) -> None:
        """`name` is that file, or a folder of such files."""
        path, file = os.path.abspath(name), os.path.abspath(file)
        if path not in self._connected and os.path.isfile(file) and self._is_watched(file):
            self._connected.add(path)
            self._note(file_journal.CONNECTED, path)

    def _reading(self, given: str) -> None:
        path = os.path.abspath(given)
        if path in self._served or path in self._written:
            return
        if not self._is_watched(path):
            if not any(folder.startswith(os.path.dirname(path) + "/") for folder in self._project):
                self._settled.add(_kind(given))
        elif stat.S_ISREG((facts := os.stat(path)).st_mode) and (path, Seen.of(facts)) not in self._read:
            self._alike[_kind(path)] += 1
            # One folder of images for each class is usual, and the first speaks for its siblings.
            siblings = os.path.dirname(os.path.dirname(path)), os.path.splitext(path)[1]
            if (
                self._alike[_kind(path)] > _MAX_ALIKE
                or len(self._read) >= _MAX_LISTED
                or siblings in self._many
            ):
                self._settled.add(_kind(given))
                if siblings[0].startswith(tuple(self._project)) and f"{siblings[0]}/" not in self._project:
                    self._many.add(siblings)
                self._note(file_journal.MANY, path)
            else:
                self._read.add((path, Seen.of(facts)))
                self._note(file_journal.READ, path, Seen.of(facts))
                if self._was_listed(path):
                    self._note(file_journal.LISTED, path)

    def _was_listed(self, path: str) -> bool:
        """Python lists the folders that it imports from, and jobs list their checkpoints."""
        return (
            (folder := os.path.dirname(path)) in self._listed
            and folder not in map(os.path.abspath, (self._job.cwd, *sys.path))
            and not file_kinds.is_named_as_model(path)
        )

    def _writing(self, given: str) -> None:
        if (path := os.path.abspath(given)) in self._written or path.startswith(self._ours):
            return
        is_near = any(f"{path}/".startswith(folder) for folder in self._project)
        if not (is_near or self._is_watched(path)) or "/__pycache__/" in path:
            return
        self._written.add(path)
        self._note(file_journal.WROTE, path, os.path.lexists(path))
        if self._job.tree and self._job.learns and file_kinds.is_configuration(path):
            # It is an output after all, and later jobs must see it as it is.
            with suppress(OSError):
                os.rename(copy := self.tree + self.original(path), copy + ".written")

    def _renaming(self, source: str, target: str) -> None:
        if self._was_taken(source):
            raise OSError(
                f"Another job has saved its own {source} meanwhile. Save into the job's own folder."
            )
        self._writing(target)
        if os.path.isfile(source) and self._is_output(target):
            self._save(target, None)

    def _starting(self, command: Any) -> None:
        """Another program's reads are unseen, so the scripts that it is given count as read."""
        with suppress(OSError, ValueError, TypeError):
            parts = [command] if isinstance(command, str | bytes | os.PathLike) else command
            words = [word.strip("'\";") for part in parts for word in os.fsdecode(part).split()]
            self._shell |= any(os.path.basename(word) in ("sh", "bash", "sed") for word in words[:1])
            for word in words:
                if is_script(word) and not word.endswith(".py") and os.path.isfile(word):
                    self._shell = True
                    self._reading(word)

    def _run_stored(self, path: str) -> None:
        """Python is about to read the script by itself. If that has changed, run the stored one instead."""
        source = (copy := self.copy_of(path)) and stored_code.read(copy)
        if isinstance(source, bytes):
            self._remember_lines(path, source)
            if source != stored_code.read(path):
                vars(main := sys.modules["__main__"]).update(__file__=path, __cached__=None)
                exec(compile(source, path, "exec", dont_inherit=True), vars(main))
                raise SystemExit


def _kind(path: str) -> str:
    """A path's folder and suffix."""
    name, dot = path.rfind("/") + 1, path.rfind(".")
    return path[:name] + path[dot:] if dot >= name else path[:name]
