"""Loads what `dump` wrote. Stored pickles name the functions here, so they must never be renamed."""

from __future__ import annotations

import functools
import importlib
import linecache
import os
import pickle
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from isorun.core import function_file
from isorun.pickling import old_names
from isorun.system import bytecode


class Loaded(NamedTuple):
    value: Any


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


def load(path: str) -> Loaded:
    """In a child: load the caller's function."""
    os.environ.update(function_file.read_label(path).variables)
    bytecode.notice_edits()
    with open(path, "rb") as file:
        unpickler = _StoredUnpickler(file)
        value = unpickler.load()
        install(unpickler.load())
    return Loaded(value)


def install(extras: dict[str, Any]) -> None:
    """Make the source lines of the copied functions known, and their registered Keras objects."""
    for name, lines in extras["sources"].items():
        linecache.cache[name] = (0, None, lines, name)
    if extras["registered"]:
        importlib.import_module("keras").saving.get_custom_objects().update(extras["registered"])
    for copy in extras["copies"]:
        # Plain pickle, as in joblib.dump or a pool, looks for a notebook's classes and functions there.
        if copy.__module__ == "__main__" and copy.__qualname__.isidentifier():
            setattr(sys.modules["__main__"], copy.__qualname__, copy)


def from_module(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def global_generator(module: str) -> Any:
    return getattr(importlib.import_module(module).random, "__self__", None)


def cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def tf_function(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return importlib.import_module("tensorflow").function(function, **options)


def default_strategy() -> Any:
    return importlib.import_module("tensorflow").distribute.get_strategy()


def keras_object(custom: dict[str, Any], rebuild: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    with importlib.import_module("keras").saving.custom_object_scope(custom):
        return rebuild(*arguments)
