"""What each library saw as the template imported it, and whether a job's own import would see the same."""

from __future__ import annotations

import os
import re
import stat
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from itertools import islice
from types import ModuleType
from typing import Any, NamedTuple

from isorun.child.contents import Contents
from isorun.core.import_variables import readers
from isorun.system.modules import namespace, top

# isorun sets these of JAX's for each job.
_OURS = re.compile("platform|cache")
# Settings that no module's variable holds. Reading them changes nothing and starts nothing.
_SETTINGS: dict[str, Callable[[Any], object]] = {
    "numpy": lambda numpy: (numpy.geterr(), numpy.get_printoptions()),
    "pandas._config.config": lambda config: config._global_config,
    "sklearn": lambda sklearn: sklearn.get_config(),
    "matplotlib": lambda matplotlib: dict(dict.items(matplotlib.rcParams)),
    "jax": lambda jax: {key: value for key, value in jax.config.values.items() if not _OURS.search(key)},
    "keras": lambda keras: (keras.config.floatx(), keras.config.image_data_format()),
    "keras.src.backend.common.global_state": lambda state: state.get_global_attribute("dtype_policy"),
    "torch": lambda torch: (
        (torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_float32_matmul_precision()),
        (torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark),
    ),
}
_ABSENT = object()


class Held(NamedTuple):
    """A variable of a module or a class."""

    owner: Any
    name: str
    value: Any

    def is_intact(self) -> bool:
        return namespace(self.owner).get(self.name, _ABSENT) is self.value

    def __str__(self) -> str:
        return f"{self.owner.__name__}.{self.name}"


def stamp(path: str) -> object:
    """It changes with a file. A folder's entries count if the path ends in a slash."""
    with suppress(OSError, ValueError):
        if path.endswith("/"):
            return set(os.listdir(path))
        found = os.stat(path)
        return stat.S_ISDIR(found.st_mode) or (found.st_ino, found.st_size, found.st_ctime_ns)
    return None


def library_settings(packages: Collection[str]) -> dict[str, Any]:
    found: dict[str, str] = defaultdict(str)
    for name in (name for name in _SETTINGS if top(name) in packages and name in sys.modules):
        with suppress(AttributeError):
            found[f"a setting of {top(name)}"] += repr(_SETTINGS[name](sys.modules[name]))
    return dict(found)


@dataclass(eq=False)
class Library:
    name: str
    # A job that imports one of these has imported the library.
    modules: list[str]
    # The modules that its import loaded, the packages that it used, and the variables that it read.
    loaded: list[str] = field(default_factory=list)
    packages: set[str] = field(default_factory=set)
    variables: dict[str, str | None] = field(default_factory=dict)
    lists_variables: bool = False
    # Whether an earlier job's import showed it, and no source file.
    learnt: bool = False
    # If so, the import path, and what became of each top-level name that it asked for.
    path: frozenset[str] = frozenset()
    found: dict[str, object] = field(default_factory=dict)
    # Only for a library that isorun does not know: what else its import depended on.
    cwd: str | None = None
    files: dict[str, object] = field(default_factory=dict)
    borrowed: list[Held] = field(default_factory=list)
    # The names in its top-level code, and how many variables the modules that it used had.
    names: set[str] = field(default_factory=set)
    sizes: dict[str, int] = field(default_factory=dict)
    # The earlier unknown packages that it used. Anything in them may be a setting.
    uses: set[str] = field(default_factory=set)
    settings: dict[str, Any] = field(default_factory=dict)
    # And whether it left finalisers or loaded native code, either of which may act at the exit.
    needs_teardown: bool = False
    is_native: bool = False

    def note_imports(self, asked: Collection[str]) -> None:
        names = (name for name in (*self.packages, *asked) if not name.startswith("__"))
        self.path, self.found = frozenset(sys.path), {name: sys.modules.get(name, _ABSENT) for name in names}

    def difference(self, changed: Collection[str]) -> str | None:
        """What the job has done that this import would have noticed. It has set the variables `changed`."""
        for name in changed:
            is_listed = self.learnt and readers(name).intersection(self.loaded)
            if is_listed or (name in self.variables and self.variables[name] != os.environ.get(name)):
                return f"sets {name}"
        if self.cwd and self.cwd != os.getcwd():
            return "changes its folder"
        if what := next(self._changes(), None):
            return f"changes {what}"
        now = library_settings(self.packages) if self.settings else {}
        return next((f"changes {key}" for key, value in self.settings.items() if now.get(key) != value), None)

    def _changes(self) -> Iterator[object]:
        added = [folder for folder in sys.path if folder not in self.path]
        for name, module in self.found.items():
            now = sys.modules.get(name, _ABSENT)
            if now is not module and not (module is _ABSENT and _spec(now)):
                yield f"the module {name}"
            is_added = _origin(PathFinder.find_spec(name, added))
            if is_added and _origin(PathFinder.find_spec(name)) != _origin(_spec(module)):
                yield f"where {name} is found"
        yield from (path for path, before in self.files.items() if stamp(path) != before)
        yield from (held for held in self.borrowed if not held.is_intact())
        for source, size in self.sizes.items():
            for name, value in list(islice(namespace(sys.modules.get(source)).items(), size, None)):
                if name in self.names and not issubclass(type(value), ModuleType):
                    yield f"{source}.{name}"
        yield from (f"a value in {package}" for package in self.uses if not contents[package].is_intact())


def _spec(module: object) -> object:
    return namespace(module).get("__spec__")


def _origin(spec: object) -> object:
    return getattr(spec, "origin", None)


# Those that this process has yet to import for itself. The template fills it.
waiting: list[Library] = []
reached: list[Library] = []
# The packages that the template has learnt.
learnt: set[str] = set()
# What those of them hold that a later library uses.
contents: dict[str, Contents] = {}
_on_import: list[Callable[[Library], None]] = []


class _Watched(ModuleSpec):
    """Python asks a loaded module's spec for `_initializing` whenever that module is imported again."""

    @property
    def _initializing(self) -> bool:
        if _on_import:
            self.__class__ = ModuleSpec  # type: ignore[assignment]
            _reached([library for library in waiting if self.name in library.modules])
        return bool(vars(self).get("_initializing"))

    @_initializing.setter
    def _initializing(self, value: bool) -> None:
        vars(self)["_initializing"] = value


def _reached(libraries: list[Library]) -> None:
    for library in libraries:
        if library in waiting:
            waiting.remove(library)
            reached.append(library)
            _on_import[0](library)
            _reached([each for each in waiting if each.name in library.packages & learnt])


def used() -> set[str]:
    """The learnt packages that this job would have imported."""
    return learnt.intersection(name for library in reached for name in library.packages)


def forget() -> None:
    """Let go of the modules. Teardown empties those that are still held, before finalisers can use them."""
    for library in (*waiting, *reached):
        library.found, library.borrowed = {}, []
    contents.clear()


def add(library: Library) -> None:
    waiting.append(library)
    for name in library.modules:
        if type(spec := getattr(sys.modules.get(name), "__spec__", None)) is ModuleSpec:
            spec.__class__ = _Watched


def watch(on_import: Callable[[Library], None]) -> None:
    """In a job: call `on_import` where a new interpreter would import each library."""
    # isorun has patched a few things itself by now.
    for each in contents.values():
        each.note()
    for library in waiting:
        library.sizes = {source: len(namespace(sys.modules.get(source))) for source in library.sizes}
        library.borrowed = [held for held in library.borrowed if held.is_intact()]
    _on_import.append(on_import)
