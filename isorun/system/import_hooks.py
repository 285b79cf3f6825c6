"""Runs code when a framework is imported or first used, in forked children and new interpreters alike."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(actions: dict[str, Callable[[Any], None]]) -> None:
    """Call each action with its module: now if that is loaded, and otherwise right after its import."""
    waiting = {}
    for name, action in actions.items():
        if name in sys.modules:
            action(sys.modules[name])
        else:
            waiting[name] = action
    if waiting:
        sys.meta_path.insert(0, _Finder(waiting))


class _Finder:
    def __init__(self, actions: dict[str, Callable[[Any], None]]) -> None:
        self._actions = actions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (action := self._actions.pop(name, None)) is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._actions[name] = action
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            action(module)

        loader.exec_module = execute_and_act
        return spec


def around_first_call(
    owner: Any, name: str, before: Callable[[], None], after: Callable[[], None] = lambda: None
) -> None:
    """Run `before` and `after` around the first call of `owner.name`, then restore the original."""
    original = getattr(owner, name)

    def first(*arguments: Any, **keywords: Any) -> Any:
        if getattr(owner, name) is not first:  # Someone kept a reference.
            return original(*arguments, **keywords)
        setattr(owner, name, original)
        before()
        result = original(*arguments, **keywords)
        after()
        return result

    setattr(owner, name, first)
