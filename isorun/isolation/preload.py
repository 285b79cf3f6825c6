"""Chooses what the template imports for a call, so that its child need import nothing slow."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import FunctionType, ModuleType

from isorun.core.settings import Settings
from isorun.inputs import source_scan
from isorun.pickling import inspect
from isorun.pickling.send import Sent
from isorun.system.modules import PRELOADABLE, is_library

# Libraries that are safe to import before a fork, each with what a child that uses it goes on to import.
_SAFE = {
    "joblib": ["joblib"],
    "keras_tuner": ["keras", "keras_tuner", "tensorboard.plugins.hparams.api"],
    "optuna": ["optuna"],
    "scikeras": ["keras", "sklearn", "scikeras.wrappers"],
}
_OURS = ["isorun.child.tasks.call", "isorun.isolation.in_child"]


class Preloads:
    """Remembers its answers, since a pool's calls mostly use the same modules."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._known: dict[frozenset[str], list[str]] = {}

    def for_call(self, sent: Sent) -> list[str]:
        if sent.modules not in self._known:
            used = _with_dependencies(sent.modules)
            extra = [name for top in sorted(_tops(used) & _SAFE.keys()) for name in _SAFE[top]]
            frameworks = inspect.frameworks([*used, *extra], sent.settings["import_path"])
            # The user's own modules may import a framework inside a function.
            settings = replace(self._settings, **{**sent.settings, "preload": frameworks})
            names = [*source_scan.inspect(settings).preload, *extra]
            names += ["numpy.random"] if names else []
            self._known[sent.modules] = list(dict.fromkeys([*names, *_OURS]))
        return self._known[sent.modules]


def _tops(modules: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for name in modules}


def _with_dependencies(modules: Iterable[str]) -> set[str]:
    """Add what other modules, such as LightGBM's, have imported in this process."""
    found, seen = set(modules), set[str]()
    closed = {"", "__main__", "isorun", *PRELOADABLE, *_SAFE, *sys.stdlib_module_names}
    while names := {name for name in found - seen if name.partition(".")[0] not in closed}:
        seen |= names
        for name in names:
            found.update(_used_by(name))
    return found


def _used_by(name: str) -> Iterator[str]:
    """A module's package, and the modules from which it holds something.

    A package also holds each part that anyone has imported. In the user's own package those are left
    out, or a function that needs no TensorFlow would get its memory from an unrelated module.
    """
    yield name.rpartition(".")[0]
    if type(module := sys.modules.get(name)) is not ModuleType:
        return
    values = vars(module).copy()
    whole = is_library(name, values.get("__file__") or "")
    for value in values.values():
        if type(value) is ModuleType:
            if whole or value.__name__.rpartition(".")[0] != name:
                yield value.__name__
        elif issubclass(type(value), type | FunctionType):
            yield str(getattr(value, "__module__", ""))
