"""Pickles arrays, tensors and frames so that their memory is shared where it was, and nowhere else."""

from __future__ import annotations

import importlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import pairwise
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


def as_view(array: Any, whole: Any) -> Reduced:
    """`whole` is contiguous, and holds all of `array`."""
    start = array.ctypes.data - whole.ctypes.data
    return view, (whole, array.shape, array.dtype, start, array.strides, array.flags.writeable)


def view(whole: Any, shape: Any, dtype: Any, start: int, strides: Any, writeable: bool) -> Any:
    made = sys.modules["numpy"].ndarray(shape, dtype, whole.ravel("K"), start, strides)
    if not writeable:
        made.flags.writeable = False
    return made


def overlapping(arrays: Iterable[Any]) -> dict[int, Reduced]:
    """How to pickle those arrays that overlap another, by their ids: as views of the array that has both."""
    families = defaultdict(list)
    for array in arrays:
        families[id(root_of(array))].append(array)
    found: dict[int, Reduced] = {}
    for family in (family for family in families.values() if len(family) > 1):
        whole, spans = root_of(family[0]), sorted(map(_span, family))
        touch = any(start < end for (_, end), (start, _) in pairwise(spans))
        if touch and can_be_viewed(whole) and whole.flags.forc:
            found |= {id(array): as_view(array, whole) for array in family if array is not whole}
    return found


def _span(array: Any) -> tuple[int, int]:
    reaches = [(length - 1) * step for length, step in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data
    return start + sum(min(0, n) for n in reaches), start + sum(max(0, n) for n in reaches) + array.itemsize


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


def is_tensor(thing: Any) -> bool:
    return issubclass(type(thing), getattr(sys.modules.get("torch"), "Tensor", ()))


def plain_tensor(thing: Any) -> Reduced | None:
    """As a NumPy array, which can be mapped from a file, and with the gradient, which PyTorch leaves out."""
    torch = sys.modules["torch"]
    if type(thing) in (torch.Tensor, torch.nn.Parameter) and not vars(thing):
        with suppress(TypeError, RuntimeError):  # NumPy has no such device, layout or type.
            facts = (type(thing) is torch.nn.Parameter, thing.requires_grad, gradient(thing))
            return tensor, (thing.detach().numpy(), *facts)
    return None


def gradient(thing: Any) -> Any:
    return thing.grad if thing.is_leaf else None


def tensor(array: Any, is_parameter: bool, requires_grad: bool, grad: Any) -> Any:
    torch = importlib.import_module("torch")
    made = torch.from_numpy(array)
    made = torch.nn.Parameter(made, requires_grad) if is_parameter else made.requires_grad_(requires_grad)
    made.grad = grad
    return made
