"""Pickles arrays and frames so that their memory is shared where it was, and nowhere else."""

from __future__ import annotations

import importlib
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

Reduced = tuple[Any, ...]


def is_array(thing: Any) -> bool:
    return (numpy := sys.modules.get("numpy")) is not None and issubclass(type(thing), numpy.ndarray)


def root_of(array: Any) -> Any:
    while is_array(array.base):
        array = array.base
    return array


def can_be_viewed(array: Any) -> bool:
    return type(array) is sys.modules["numpy"].ndarray and array.size > 0 and not array.dtype.hasobject


def span(array: Any) -> tuple[int, int]:
    """The addresses from its lowest byte to past its highest."""
    reaches = [(length - 1) * step for length, step in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data
    return start + sum(min(0, n) for n in reaches), start + sum(max(0, n) for n in reaches) + array.itemsize


def memory(start: int, end: int, owner: Any) -> Any:
    """The bytes between two addresses, which `owner` keeps in being."""
    layout = {"data": (start, False), "shape": (end - start,), "typestr": "|u1", "version": 3}
    return importlib.import_module("numpy").asarray(SimpleNamespace(owner=owner, __array_interface__=layout))


def memory_of(thing: Any) -> Any:
    """A flat array over all that an array, or a PyTorch tensor on the CPU, spans."""
    if is_array(thing):
        return thing.ravel("K") if thing.flags.forc else memory(*span(thing), thing)
    items = 1 + sum((length - 1) * step for length, step in zip(thing.shape, thing.stride(), strict=True))
    return memory(thing.data_ptr(), thing.data_ptr() + items * thing.element_size(), thing.untyped_storage())


def _as_view(array: Any, whole: Any, start: int) -> Reduced:
    """The memory of `whole` begins at `start`, and holds all of `array`."""
    offset = array.ctypes.data - start
    return view, (whole, array.shape, array.dtype, offset, array.strides, array.flags.writeable)


def view(whole: Any, shape: Any, dtype: Any, start: int, strides: Any, writeable: bool) -> Any:
    made = importlib.import_module("numpy").ndarray(shape, dtype, memory_of(whole), start, strides)
    if not writeable:
        made.flags.writeable = False
    return made


def _as_slice(array: Any, whole: Any) -> Reduced | None:
    """By indices, as `whole` is a compact copy of an array with gaps. None if that would be no view of it."""
    numpy = sys.modules["numpy"]

    def index(address: int) -> Any:
        return numpy.array(numpy.unravel_index((address - whole.ctypes.data) // whole.itemsize, whole.shape))

    first, axes = index(array.ctypes.data), zip(array.shape, array.strides, strict=True)
    steps = numpy.array([index(array.ctypes.data + step * (n > 1)) - first for n, step in axes], int)
    steps = steps.reshape(array.ndim, whole.ndim)
    reaches = (steps.T * (numpy.array(array.shape) - 1)).T
    low, high = first + reaches.clip(max=0).sum(0), first + reaches.clip(min=0).sum(0)
    if array.dtype != whole.dtype or (low < 0).any() or (high >= whole.shape).any():
        return None
    return sliced, (whole, array.shape, first, steps, array.flags.writeable)


def sliced(whole: Any, shape: Any, first: Any, steps: Any, writeable: bool) -> Any:
    start = whole.ctypes.data - span(whole)[0] + int(first @ whole.strides)
    return view(whole, shape, whole.dtype, start, tuple(steps @ whole.strides), writeable)


def overlapping(arrays: Iterable[Any]) -> dict[int, Reduced]:
    """How to pickle those arrays that overlap another, by their ids: as views of one that has them all."""
    families: list[tuple[int, int, list[Any]]] = []
    for (start, end), array in sorted(((span(each), each) for each in arrays), key=lambda pair: pair[0]):
        first, last, family = families.pop() if families and start < families[-1][1] else (start, end, [])
        family.append(array)
        families.append((first, max(last, end), family))
    found: dict[int, Reduced] = {}
    for start, end, family in families:
        if len(family) > 1 and can_be_viewed(
            whole := max(map(root_of, family), key=lambda root: root.nbytes)
        ):
            low, high = span(whole)
            if not (whole.flags.forc and whole.flags.writeable and low <= start and end <= high):
                whole, low = memory(start, end, family), start
            found |= {id(array): _as_view(array, whole, low) for array in family if array is not whole}
    return found


class SharedMemory:
    """In a child: where the caller's arrays and tensors lie, so that a new view of one stays a view."""

    def __init__(self, things: Iterable[tuple[Any, bool]]) -> None:
        """Each comes with whether it is a compact copy of an array with gaps."""
        self._places: list[tuple[int, int, Any, bool, Any]] = []
        # A tensor may be given other memory, and its own must then not be used again.
        found = (
            (thing, compact, thing if is_array(thing) else memory_of(thing)) for thing, compact in things
        )
        places = [(*span(held), thing, compact, held) for thing, compact, held in found]
        for place in sorted(places, key=lambda at: (at[0], -at[1], not at[4].flags.writeable)):
            if not self._places or place[1] > self._places[-1][1]:
                self._places.append(place)

    def reduce(self, array: Any) -> Reduced | None:
        start, end = span(array)
        if after := bisect_right(self._places, start, key=lambda place: place[0]):
            low, high, whole, compact, held = self._places[after - 1]
            if end <= high and span(held) == (low, high):
                return _as_slice(array, whole) if compact else _as_view(array, whole, low)
        return None


def pandas_part(thing: Any, unshared: Callable[[Any], Any]) -> Reduced | None:
    """Pickle the inside of a frame with views in place of its arrays, which no other object then holds.

    Frames share arrays until one of them is written to, so a change must never be made in those.
    """
    pandas = sys.modules["pandas"]
    if issubclass(type(thing), pandas.core.generic.NDFrame):
        state = thing.__getstate__()
        return object.__new__, (type(thing),), {**state, "_mgr": thing.copy(deep=False)._mgr}
    is_inner = type(thing).__module__.startswith(("pandas.core.internals", "pandas.core.indexes"))
    if not (is_inner or issubclass(type(thing), pandas.api.extensions.ExtensionArray)):
        return None

    def replaced(value: Any, depth: int) -> Any:
        if is_array(value) or (is_inner and issubclass(type(value), pandas.api.extensions.ExtensionArray)):
            return unshared(value.view())
        if depth and type(value) in (tuple, list):
            return type(value)(replaced(item, depth - 1) for item in value)
        if depth and type(value) is dict:
            return {name: replaced(item, depth - 1) for name, item in value.items() if name != "_cache"}
        return value

    reduced: Reduced = replaced(thing.__reduce_ex__(5), 3)
    return reduced
