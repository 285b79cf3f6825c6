"""Loads what `dump` wrote. Stored pickles name the functions here, so they must never be renamed."""

from __future__ import annotations

import functools
import importlib
import linecache
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any, BinaryIO, NamedTuple

from isorun.core import function_file
from isorun.pickling import old_names
from isorun.system import bytecode


class Loaded(NamedTuple):
    value: Any
    # The classes and functions that came as copies, in the sender's order.
    copies: list[Any]


class _StoredUnpickler(pickle.Unpickler):
    """Also loads the pickles of format 1, which name modules that have moved."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle") and name == "subimport":
            return _import_module
        return super().find_class(old_names.current_module(module, name), name)


def _import_module(name: str) -> ModuleType:
    """cloudpickle lists the loaded parts of a package that a function names, isorun's among them."""
    try:
        return importlib.import_module(old_names.CURRENT.get(name, name))
    except ModuleNotFoundError:
        if not name.startswith("isorun."):
            raise
        return sys.modules["isorun"]


def load(path: str, buffers: Iterable[Any] = ()) -> Loaded:
    """In a child: load the caller's function, with its source lines and its registered Keras objects."""
    os.environ.update(function_file.read_label(path).variables)
    bytecode.notice_edits()
    with open(path, "rb") as file:
        unpickler = _StoredUnpickler(file, buffers=buffers)
        value, extras = unpickler.load(), unpickler.load()
    for name, lines in extras["sources"].items():
        linecache.cache[name] = (0, None, lines, name)
    if extras["registered"]:
        importlib.import_module("keras").saving.get_custom_objects().update(extras["registered"])
    for copy in extras["copies"]:
        # Plain pickle, as in joblib.dump or a pool, looks for a notebook's classes and functions there.
        if copy.__module__ == "__main__" and copy.__qualname__.isidentifier():
            setattr(sys.modules["__main__"], copy.__qualname__, copy)
    return Loaded(value, extras["copies"])


class ReplyUnpickler(pickle.Unpickler):
    """Loads a child's reply. A class that the child got as a copy comes back as the caller's original."""

    def __init__(self, file: BinaryIO, originals: Sequence[Any]) -> None:
        super().__init__(file)
        self._originals = originals

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, original.__name__):
            return self._originals.__getitem__
        return super().find_class(module, name)


def original(index: int) -> Any:
    raise pickle.UnpicklingError("only the caller has the original")


def from_module(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def global_generator(module: str) -> Any:
    return getattr(importlib.import_module(module).random, "__self__", None)


def cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def tf_function(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return importlib.import_module("tensorflow").function(function, **options)


def keras_object(custom: dict[str, Any], rebuild: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    with importlib.import_module("keras").saving.custom_object_scope(custom):
        return rebuild(*arguments)


def mapped_array(path: str, mode: str, offset: int, size: int, layout: tuple[Any, ...], kind: type) -> Any:
    """A view of `size` bytes of a file. `layout` is the view's shape, dtype, offset and strides."""
    numpy = importlib.import_module("numpy")
    shape, dtype, start, strides = layout
    whole = numpy.memmap(path, "u1", mode, offset, size)
    view = numpy.ndarray.__new__(kind, shape, dtype, whole, start, strides)
    if kind is numpy.memmap:
        vars(view).update(vars(whole))
    return view


def exception(kind: type[BaseException], arguments: tuple[Any, ...], state: dict[str, Any]) -> BaseException:
    """Rebuild an exception without `__init__`, whose parameters may differ from the exception's `args`."""
    error = kind.__new__(kind, *arguments)
    error.args = arguments
    vars(error).update(state)
    return error
