"""Watches the user's modules that a call is the first to import, since the caller has no copy to compare."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from isorun.pickling.live.stand_ins import Missing
from isorun.system.modules import PRELOADABLE, is_library


class NewModules:
    """An import hook. A module that is as its import left it is never imported by the caller."""

    def __init__(self, mark: Callable[[Any], object]) -> None:
        self._mark = mark
        self._marks: dict[str, dict[str, object]] = {}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (top := name.partition(".")[0]) in PRELOADABLE or top in sys.stdlib_module_names:
            return None
        rest = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in rest if hasattr(finder, "find_spec"))
        spec: ModuleSpec | None = next(filter(None, specs), None)
        if spec and spec.origin and spec.origin.endswith(".py") and _is_the_users(name, spec.origin):
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_mark(module: ModuleType) -> None:
                execute(module)
                self._marks[name] = {key: self._mark(value) for key, value in _data(module).items()}

            loader.exec_module = execute_and_mark
        return spec

    def changed(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each module's name, with the variables that differ from those after its import."""
        for name, marks in list(self._marks.items()):
            data = _data(sys.modules[name]) if name in sys.modules else {}
            if new := {key: value for key, value in data.items() if marks.get(key, b"") != self._mark(value)}:
                yield name, new


def _is_the_users(name: str, path: str) -> bool:
    """Libraries write code of their own into caches, and import it."""
    return not is_library(name, path) and "/.cache/" not in path


def _data(module: ModuleType) -> dict[str, Any]:
    code = (ModuleType, FunctionType, type)
    return {k: v for k, v in vars(module).items() if not (k.startswith("__") or issubclass(type(v), code))}


def assign(name: str, variables: dict[str, Any]) -> None:
    """In the caller. What could not come back stays as the import makes it."""
    vars(importlib.import_module(name)).update({k: v for k, v in variables.items() if type(v) is not Missing})
