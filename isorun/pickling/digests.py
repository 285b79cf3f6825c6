"""Digests of a function's code and values that are the same in every process.

A pickle's bytes are not: they hold a cell's file name, random class ids, sets in hash order, and the
time at which a Keras model was saved.
"""

from __future__ import annotations

import functools
import hashlib
import io
import json
import marshal
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

from isorun.pickling import dump, inspect, old_names

_PLAIN = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})
# The last version that writes equal values alike, whichever of them are one object.
_MARSHAL = 2
# Python adds these to a class as it is used, or derives them from its place in the file.
_INCIDENTAL = frozenset(
    {"__dict__", "__weakref__", "__slotnames__", "__annotations__", "__firstlineno__", "_abc_impl"}
    | {"__annotate__", "__annotate_func__", "__annotations_cache__"}
)
_CODE_PARTS = ("co_code", "co_exceptiontable", "co_consts", "co_names", "co_varnames", "co_freevars")


def by_name(function: Any) -> dict[str, str]:
    """A digest for each name that the function uses, so that a change can be told by its name."""
    digester, found = Digester(), dict[str, bytes]()
    for name, value in inspect.named_values(inspect.name_of(function), function):
        if isinstance(value, FunctionType) and inspect.is_copied(value):
            value = value.__code__
        if not isinstance(value, functools.partial | MethodType):  # Their parts are listed on their own.
            found[name] = combined([found.get(name, b""), digester.of_any_depth(value)])
    return {name: digest.hex() for name, digest in found.items()}


def combined(parts: Iterable[Any]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.digest()


class Digester:
    def __init__(self) -> None:
        # Each value is held, so that its id is not reused.
        self._known: dict[int, tuple[Any, bytes]] = {}

    def of_any_depth(self, value: Any) -> bytes:
        """If `value` is too deep to walk, hash its pickle. That can see a false change, but misses none."""
        try:
            return self.of(value)
        except RecursionError:
            self._known.clear()
            dump.Pickler(file := io.BytesIO()).dump(value)
            return combined([file.getvalue()])

    def of(self, value: Any) -> bytes:
        if type(value) is bytes:
            return combined([value])
        if type(value) in _PLAIN or (type(value) in (list, tuple) and _PLAIN.issuperset(map(type, value))):
            return combined([marshal.dumps(value, _MARSHAL)])
        if id(value) not in self._known:
            self._known[id(value)] = (value, b"cycle")
            self._known[id(value)] = (value, combined([type(value).__name__.encode(), *self._parts(value)]))
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Iterable[Any]:
        numpy = sys.modules.get("numpy")
        if type(value) in (list, tuple):
            return map(self.of, value)
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        if numpy and type(value) in (numpy.ndarray, numpy.memmap):
            return self._array(value, numpy)
        return [self.of(_comparable(value))]

    def _array(self, array: Any, numpy: Any) -> Iterator[Any]:
        yield f"{array.dtype}{array.shape}".encode()
        if array.dtype.names:  # The padding between fields holds anything.
            yield from (self.of(array[name]) for name in array.dtype.names)
        elif array.dtype.kind in "OT":
            yield self.of(array.ravel().tolist())
        elif array.nbytes:
            yield numpy.ascontiguousarray(array).reshape(-1).view("u1").data


def _comparable(value: Any) -> Any:
    """Return simpler values that are equal whenever two objects of this type behave the same."""
    if type(value) is dict:
        return list(value), list(value.values())
    if isinstance(value, bytearray):
        return bytes(value)
    if isinstance(value, ModuleType):
        return value.__name__ if dump.importable(value.__name__) else _public(vars(value))
    if isinstance(value, CodeType):
        return [getattr(value, part) for part in _CODE_PARTS]
    if isinstance(value, FunctionType | type):
        return _definition(value)
    if dump.is_keras_object(value):
        return _keras(value)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        with suppress(TypeError):  # Cells that cannot be hashed.
            frame = pandas.DataFrame(value)
            rows = pandas.util.hash_pandas_object(frame).to_numpy()
            return list(map(str, frame.columns)), list(map(str, frame.dtypes)), rows
    return _reduced(value)


def _public(namespace: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in namespace.items() if not name.startswith("__")}


def _definition(thing: FunctionType | type) -> Any:
    if not inspect.is_copied(thing) or thing.__module__ == "builtins":
        return old_names.digest_name(thing.__module__), thing.__qualname__
    if isinstance(thing, FunctionType):
        return thing.__code__, inspect.members(thing)
    own = {name: value for name, value in vars(thing).items() if name not in _INCIDENTAL}
    return thing.__name__, thing.__bases__, own


def _keras(thing: Any) -> Any:
    """Replace layer names by positions, since Keras numbers them by how many layers the process made."""
    text = re.sub(r'(, )?"shared_object_id": \d+', "", json.dumps(dump.keras_config(thing), default=str))
    names = {name: index for index, name in enumerate(dict.fromkeys(re.findall(r'"name": ("[^"]*")', text)))}
    text = re.sub(r'"[^"]*"', lambda word: str(names.get(word[0], word[0])), text)
    optimizer = getattr(thing, "optimizer", None)
    variables = [
        *getattr(thing, "weights", getattr(thing, "variables", ())),
        *getattr(optimizer, "variables", ()),
    ]
    return text, list(dump.custom_objects(thing).values()), [variable.numpy() for variable in variables]


def _reduced(value: Any) -> Any:
    """Return the parts that pickle would rebuild `value` from."""
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = dump.special_reduce(value) or (reducer(value) if reducer else value.__reduce_ex__(4))
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
