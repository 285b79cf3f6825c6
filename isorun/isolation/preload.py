"""Chooses what the template imports for a call, so that its child need import nothing slow."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import replace
from types import FunctionType, ModuleType

from isorun.config import source_scan
from isorun.core.settings import Settings
from isorun.pickling import inspect
from isorun.pickling.send import Sent
from isorun.system.modules import PRELOADABLE

# Libraries that are safe to import before a fork, each with what a child that uses it goes on to import.
_SAFE = {
    "joblib": ["joblib"],
    "keras_tuner": ["keras", "keras_tuner", "tensorboard.plugins.hparams.api"],
    "optuna": ["optuna"],
    "scikeras": ["keras", "sklearn", "scikeras.wrappers"],
}
_OURS = ["isorun.child.tasks.pooled_call", "isorun.isolation.in_child"]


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
    """Add what other packages, such as LightGBM, have imported in this process."""
    found = set(modules)
    seen = {"", "__main__", "isorun", *PRELOADABLE, *_SAFE, *sys.stdlib_module_names}
    while packages := _tops(found) - seen:
        seen |= packages
        for name, module in sys.modules.copy().items():
            if name.partition(".")[0] in packages and type(module) is ModuleType:
                for value in list(vars(module).values()):
                    if type(value) is ModuleType:
                        found.add(value.__name__)
                    elif issubclass(type(value), type | FunctionType):
                        found.add(str(getattr(value, "__module__", "")))
    return found
