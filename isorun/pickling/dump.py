"""Pickles a function for a child, or a value for the caller. What the other side cannot import is copied."""

from __future__ import annotations

import functools
import importlib
import io
import json
import marshal
import os
import pickle
import re
import sys
import threading
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any, BinaryIO

import cloudpickle

from isorun.pickling import load

_CACHED = type(functools.cache(len))
_IN_MEMORY = (io.BytesIO, io.StringIO)
# cloudpickle keeps one list, for the whole process, of the modules to copy from.
_registry_lock = threading.RLock()


def _new_lock() -> None:
    global _registry_lock
    _registry_lock = threading.RLock()


os.register_at_fork(after_in_child=_new_lock)


def importable(name: str | None) -> bool:
    """Whether a new interpreter with this import path would find the module that is loaded as `name`."""
    top = (name or "").partition(".")[0]
    if top == "__main__" or top not in sys.modules:
        return False
    if top in sys.stdlib_module_names:
        return True
    specs = (finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    if (spec := next(filter(None, specs), None)) is None:
        return False
    loaded = vars(sys.modules[top]).get("__file__")
    return not (loaded and spec.origin) or os.path.realpath(loaded) == os.path.realpath(spec.origin)


def has_name(thing: Any) -> bool:
    """Whether its module holds the function or class under its own name."""
    found: Any = sys.modules.get(thing.__module__)
    for part in thing.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is thing


def is_keras_object(thing: object) -> bool:
    saveable = sys.modules.get("keras.src.saving.keras_saveable")
    return saveable is not None and isinstance(thing, saveable.KerasSaveable)


def keras_config(thing: Any) -> Any:
    return sys.modules["keras"].saving.serialize_keras_object(thing)


def is_tf_function(thing: object) -> bool:
    tensorflow = sys.modules.get("tensorflow.python.eager.polymorphic_function.polymorphic_function")
    return tensorflow is not None and type(thing) is tensorflow.Function


def special_reduce(thing: Any) -> tuple[Any, ...] | None:
    """Return a `__reduce__` tuple for an object that cloudpickle would send wrongly, else None."""
    for module, name in ((os, "environ"), (os, "environb"), (sys, "stdout"), (sys, "stderr")):
        if thing is getattr(module, name):
            return load.from_module, (module.__name__, name)
    if isinstance(thing, io.IOBase) and not isinstance(thing, _IN_MEMORY):
        raise pickle.PicklingError("an open file stays in its process")
    if isinstance(thing, _CACHED) and not (importable(thing.__module__) and has_name(thing)):
        return load.cached, (thing.__wrapped__, thing.cache_parameters())
    if type(thing).__name__ == "_DefaultDistributionStrategy":
        return load.default_strategy, ()
    if is_tf_function(thing):
        # Its traces stay behind, with the variables and the devices that they captured.
        options = {
            name: getattr(thing, f"_{name}") for name in ("autograph", "jit_compile", "reduce_retracing")
        }
        return load.tf_function, (
            thing.python_function,
            {**options, "input_signature": thing.input_signature},
        )
    return None


def _generator_module(thing: object) -> str | None:
    """The module whose global random generator `thing` is, if any.

    `from random import choice` and SciPy's distributions hold one. With a copy of it, every child
    would draw the same numbers, whatever its seed.
    """
    module = {"Random": "random", "RandomState": "numpy.random"}.get(type(thing).__name__)
    return module if module and module in sys.modules and thing is load.global_generator(module) else None


class Pickler(cloudpickle.Pickler):
    """cloudpickle, extended to Keras objects and to modules that the other process cannot import."""

    def __init__(
        self,
        file: BinaryIO,
        buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None,
    ) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffer_callback)
        # The classes and functions that were copied, and the modules that the others come from.
        self.copied: list[Any] = []
        self.modules: set[str] = set()
        self._importable: Callable[[str | None], bool] = functools.cache(importable)
        self._registered: list[ModuleType] = []

    def dump(self, value: object) -> None:
        with _registry_lock:
            try:
                super().dump(value)
            finally:
                while self._registered:
                    cloudpickle.unregister_pickle_by_value(self._registered.pop())

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, CodeType):
            # cloudpickle may drop the file's name, without which a traceback shows no lines.
            return marshal.loads, (marshal.dumps(thing),)
        if isinstance(thing, ModuleType):
            return self._module(thing)
        if isinstance(thing, type | FunctionType):
            self._record_module(thing.__module__)
            reduced = super().reducer_override(thing)
            if reduced is not NotImplemented:
                self.copied.append(thing)
            return reduced
        if module := _generator_module(thing):
            self.modules.add(module)
            return load.global_generator, (module,)
        if reduced := special_reduce(thing):
            self.modules.update({type(thing).__module__.partition(".")[0]} & {"tensorflow"})
            return reduced
        if is_keras_object(thing):
            return load.keras_object, (custom_objects(thing), *thing.__reduce__())
        if (
            callable(thing)
            and "__qualname__" in getattr(thing, "__dict__", ())
            and type(thing) is not staticmethod
        ):
            self._check_wrapper(thing)
        return NotImplemented

    def _record_module(self, name: str | None) -> None:
        if name and self._importable(name):
            self.modules.add(name)
        elif name in sys.modules and name != "__main__":
            module = sys.modules[name]
            known = cloudpickle.list_registry_pickle_by_value()
            if module.__name__ in sys.modules and module.__name__ not in known:
                cloudpickle.register_pickle_by_value(module)
                self._registered.append(module)

    def _module(self, module: ModuleType) -> Any:
        """Pickle a lazy module such as `tensorflow.keras` by name. cloudpickle does not know its class."""
        if module is sys.modules.get("__main__"):
            raise pickle.PicklingError("a child does not run the main program")
        self._record_module(module.__name__)
        if type(module) is not ModuleType and self._importable(module.__name__):
            return importlib.import_module, (module.__name__,)
        return NotImplemented

    def _check_wrapper(self, thing: Any) -> None:
        if self._importable(thing.__module__):
            self.modules.add(thing.__module__)
        elif isinstance(thing.__reduce_ex__(5), str):
            raise pickle.PicklingError("it is sent by its name alone, which a child cannot import")


def custom_objects(thing: Any) -> dict[str, Any]:
    """The user's classes and functions that a Keras object's saved form names."""
    words = set(re.findall(r'"([^"]+)"', json.dumps(keras_config(thing), default=str)))
    layers = thing._flatten_layers() if hasattr(thing, "_flatten_layers") else [thing]
    candidates = {
        **vars(sys.modules["__main__"]),
        **{type(layer).__name__: type(layer) for layer in layers},
        **sys.modules["keras"].saving.get_custom_objects(),
    }
    return {
        name: value
        for name, value in candidates.items()
        if name in words
        and isinstance(value, type | FunctionType)
        and name.endswith(value.__name__)
        and not value.__module__.startswith("keras.")
    }
