"""Makes a call's changes in the caller's objects. A named loop's stored passes refer to these by name."""

from __future__ import annotations

import copyreg
from collections import OrderedDict, deque
from contextlib import suppress
from types import CellType
from typing import Any

from isorun.pickling.live import scopes, stand_ins

# Set on a class that is written in C.
_IMMUTABLE_TYPE = 1 << 8


def base_of(thing: Any) -> Any:
    """The built-in class whose methods change `thing` without running any code of a subclass."""
    return next(kind for kind in (OrderedDict, dict, set, list, deque) if issubclass(type(thing), kind))


def attributes_of(thing: Any) -> dict[str, Any]:
    found = dict(getattr(thing, "__dict__", ()))
    for name in copyreg._slotnames(type(thing)):  # type: ignore[attr-defined]
        with suppress(AttributeError):
            found[name] = object.__getattribute__(thing, name)
    return found


def set_items(target: Any, assigned: dict[Any, Any], removed: list[Any]) -> None:
    base = base_of(target)
    for key in removed:
        base.pop(target, key, None)
    for key, value in assigned.items():
        base.__setitem__(target, key, value)


def set_attributes(target: Any, assigned: dict[str, Any], removed: list[str]) -> None:
    owner = type if issubclass(type(target), type) else object
    slots = copyreg._slotnames(type(target))  # type: ignore[attr-defined]
    for name in removed:
        with suppress(AttributeError):
            owner.__delattr__(target, name)
    for name, value in assigned.items():
        if owner is type or name in slots:
            owner.__setattr__(target, name, value)
        else:
            vars(target)[name] = value


def set_cell(target: CellType, assigned: dict[int, Any], _: list[int]) -> None:
    scopes.fill_cell(target, tuple(assigned.values()))


def refill(target: Any, items: list[Any], afresh: bool) -> None:
    base = base_of(target)
    if afresh:
        base.clear(target)
    (base.update if base is set else base.extend)(target, items)


def set_slice(target: Any, new: Any) -> None:
    target[:] = new


def set_array(target: Any, new: Any) -> None:
    if target.shape != new.shape:
        target.resize(new.shape)  # NumPy refuses if that would move memory which others use.
    if target.dtype != new.dtype:
        refuse(target, "its type of number is another")
    target[...] = new


def set_variable(target: Any, value: Any) -> None:
    target.assign(value)


def set_state(target: Any, state: Any, removed: list[str]) -> None:
    set_attributes(target, {}, removed)
    if hasattr(target, "__setstate__"):
        target.__setstate__(state)
    else:
        set_attributes(target, {**(state[0] or {}), **state[1]}, [])


def take_over(target: Any, new: Any) -> None:
    """Only an object that keeps everything in its attributes can turn into another."""
    native = (kind for kind in type(target).__mro__[:-1] if kind.__flags__ & _IMMUTABLE_TYPE)
    if type(new) is not type(target) or (any(native) and not isinstance(target, BaseException)):
        refuse(target, "it cannot be changed in place")
    assigned = attributes_of(new)
    set_attributes(target, assigned, [name for name in attributes_of(target) if name not in assigned])


def point_anew(target: Any, new: Any) -> None:
    if not stand_ins.is_waiting(target):
        refuse(target, "this process used it meanwhile")
    state = stand_ins.state_of(new)
    stand_ins.point_at(target, (state["bundle"], state["index"]))


def point_others_anew(bundle: stand_ins.Bundle, new: dict[int, Any]) -> None:
    for member in list(bundle.members.values()):
        if (index := stand_ins.state_of(member)["index"]) in new:
            point_anew(member, new[index])


def refuse(_: Any, reason: str) -> None:
    raise ValueError(reason)
