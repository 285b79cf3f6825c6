"""What each library saw as the template imported it, and whether a job's own import would see the same."""

from __future__ import annotations

import operator
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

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
    """A variable of a module or a class, with the items that it had if it is a container."""

    owner: Any
    name: str
    value: Any
    items: list[Any] | None

    @classmethod
    def of(cls, owner: Any, name: str, with_items: bool) -> Held:
        value = namespace(owner)[name]
        return cls(owner, name, value, _items(value) if with_items else None)

    def is_intact(self) -> bool:
        if namespace(self.owner).get(self.name, _ABSENT) is not self.value:
            return False
        if self.items is None:
            return True
        now = _items(self.value) or []
        return len(now) == len(self.items) and all(map(operator.is_, now, self.items))

    def __str__(self) -> str:
        return f"{self.owner.__name__}.{self.name}"


def _items(value: Any) -> list[Any] | None:
    if type(value) is dict:
        return [*value, *value.values()]
    return list(value) if type(value) in (list, set) else None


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
    # Whether an earlier job's import showed it, and no source file.
    learnt: bool = False
    # Only for a library that isorun does not know: what else its import depended on.
    lists_variables: bool = False
    cwd: str | None = None
    borrowed: list[Held] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    # And whether it left finalisers or loaded native code, either of which may act at the exit.
    needs_teardown: bool = False
    is_native: bool = False

    def difference(self, changed: Collection[str]) -> str | None:
        """What the job has done that this import would have noticed. It has set the variables `changed`."""
        for name in changed:
            was_read = name in self.variables or self.lists_variables
            if was_read and self.variables.get(name) != os.environ.get(name):
                return f"sets {name}"
        if self.cwd and self.cwd != os.getcwd():
            return "changes its folder"
        if held := next((held for held in self.borrowed if not held.is_intact()), None):
            return f"changes {held}"
        now = library_settings(self.packages) if self.settings else {}
        return next((f"changes {key}" for key, value in self.settings.items() if now.get(key) != value), None)


# Those that this process has yet to import for itself. The template fills it.
waiting: list[Library] = []
reached: list[Library] = []
# The packages that the template has learnt.
learnt: set[str] = set()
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


def add(library: Library) -> None:
    waiting.append(library)
    for name in library.modules:
        if type(spec := getattr(sys.modules.get(name), "__spec__", None)) is ModuleSpec:
            spec.__class__ = _Watched


def watch(on_import: Callable[[Library], None]) -> None:
    """In a job: call `on_import` where a new interpreter would import each library."""
    for library in waiting:
        # isorun has patched a few things itself by now.
        library.borrowed = [held for held in library.borrowed if held.is_intact()]
    _on_import.append(on_import)
