"""Rebuilds functions with the variables that they share: those of modules, classes and closures."""

from __future__ import annotations

import builtins
import importlib
import sys
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from isorun.pickling.live.stand_ins import Missing

# The module of each namespace that was made or imported here, by the namespace's id.
modules: dict[int, ModuleType] = {}
_replaced: list[ModuleType] = []


class Kept:
    """A variable that cannot be pickled, in a module that the child imports. The child keeps its own."""

    def __init__(self, kind: str, reason: str, parts: dict[Any, Any]) -> None:
        """`parts` are the caller's items or attributes, for a dict or an object of the user's."""
        self.kind, self.reason, self.parts = kind, reason, parts
        self.value: Any = None


def imported(name: str) -> dict[str, Any]:
    module = importlib.import_module(name)
    modules[id(vars(module))] = module
    return vars(module)


def fresh(name: str, package: str | None, listed: bool) -> dict[str, Any]:
    """A namespace for code that cannot be imported, such as the main script's."""
    module = ModuleType(name)
    vars(module).update(__package__=package, __builtins__=builtins)
    modules[id(vars(module))] = module
    if listed:
        _replaced.append(sys.modules.get(name, module))
        sys.modules[name] = module
    return vars(module)


def module_of(namespace: dict[str, Any]) -> ModuleType:
    return modules.get(id(namespace)) or sys.modules[namespace["__name__"]]


def named(module: str, name: str) -> Any:
    found: Any = importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def function(code: CodeType, namespace: dict[str, Any], cells: tuple[CellType, ...]) -> FunctionType:
    return FunctionType(code, namespace, closure=cells)


def finish_function(made: Any, state: tuple[dict[str, Any], list[Any]]) -> None:
    for name, value in state[0].items():
        setattr(made, name, value)


def cell() -> CellType:
    return CellType()


def fill_cell(made: CellType, contents: tuple[Any, ...]) -> None:
    """No contents empty the cell."""
    if contents:
        made.cell_contents = contents[0]
    else:
        del made.cell_contents


def contents_of(made: CellType) -> tuple[Any, ...]:
    try:
        return (made.cell_contents,)
    except ValueError:
        return ()


def assign(owner: Any, variables: dict[Any, Any]) -> None:
    """Set the variables of a namespace, a module or a class."""
    present = owner if isinstance(owner, dict) else vars(owner)
    for name, value in variables.items():
        if type(value) is Kept:
            value = _kept(value, present.get(name))
        if isinstance(owner, type):
            type.__setattr__(owner, name, value)
        else:
            present[name] = value


def _kept(kept: Kept, own: Any) -> Any:
    if kept.value is None:
        if kept.kind not in ("", type(own).__qualname__):
            return Missing(kept.reason)
        kept.value = own
        if kept.parts:
            assign(own, kept.parts)
    return kept.value


def ignore(*_: Any) -> None:
    """For state that does its work by being loaded."""
