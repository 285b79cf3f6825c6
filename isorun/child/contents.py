"""Notes all that a package holds, to tell later whether any of it has changed."""

from __future__ import annotations

import builtins
import gc
import operator
import sys
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from isorun.system.modules import namespace, top

_CONTAINERS = (dict, list, set, tuple, deque, SimpleNamespace)


class Contents:
    """Its modules' variables, and within them containers, and the classes and objects of `packages`."""

    def __init__(self, package: str, packages: Collection[str]) -> None:
        self._modules = [namespace(each) for name, each in list(sys.modules.items()) if top(name) == package]
        self._parts: list[Any] = []
        seen = {*map(id, self._modules), id(sys.modules), id(sys.path), id(vars(builtins))}
        values = [value for variables in self._modules for value in variables.values()]
        for value in values:
            if id(value) in seen:
                continue
            seen.add(id(value))
            kind = value if issubclass(type(value), type) else type(value)
            home = top(str(namespace(kind).get("__module__")))
            if kind is value:
                values += gc.get_referents(namespace(value)) if home in packages else ()
            elif issubclass(kind, _CONTAINERS) or home in packages or home == "argparse":
                with suppress(Exception):  # A proxy may have nothing behind it.
                    namespace(value)  # Python makes an object's dictionary only once it is asked for.
                self._parts.append(value)
                values += gc.get_referents(value)
        self.note()

    def note(self) -> None:
        self._variables = [list(variables.values()) for variables in self._modules]
        self._items = gc.get_referents(*self._parts)

    def is_intact(self) -> bool:
        """A module may gain variables, as it does when a part of it is imported."""
        items = gc.get_referents(*self._parts)
        pairs = [
            (items, self._items),
            *zip((m.values() for m in self._modules), self._variables, strict=True),
        ]
        return len(items) == len(self._items) and all(
            len(now) >= len(before) and all(map(operator.is_, now, before)) for now, before in pairs
        )
