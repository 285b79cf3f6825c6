"""Digests of a call's variables that are the same in every process."""

from __future__ import annotations

from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

from isorun.pickling.digests import Digester, combined
from isorun.pickling.live.pickler import can_import, in_library
from isorun.pickling.live.stand_ins import is_waiting, loaded, state_of


def of_variables(variables: Iterable[tuple[str, Any]], ignored: Iterable[Any]) -> dict[str, str]:
    """A digest for each name in a call. What a function or a module holds has names of its own there."""
    digester, found = _LiveDigester(), dict[str, bytes]()
    digester._known = {id(thing): (thing, b"") for thing in ignored}
    for name, value in variables:
        found[name] = combined([found.get(name, b""), digester.of_any_depth(value)])
    return {name: digest.hex() for name, digest in found.items()}


class _LiveDigester(Digester):
    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) is FunctionType and not in_library(can_import, value.__module__):
            return [self.of([value.__code__, value.__defaults__, value.__kwdefaults__, vars(value)])]
        if is_waiting(value):
            state = state_of(value)
            return [state["bundle"].digest(), self.of(state["index"])]
        if type(value) is ModuleType:
            return [value.__name__.encode()]
        return super()._parts(loaded(value))
