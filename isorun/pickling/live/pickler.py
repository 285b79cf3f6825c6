"""The pickler for a running program. Unlike a stored function, its copy keeps what is shared, shared."""

from __future__ import annotations

import builtins
import dis
import functools
import pickle
import re
import sys
from abc import ABCMeta
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, BinaryIO

from isorun.pickling import dump, inspect, load
from isorun.pickling.live import arrays, keras_objects, references, scopes, stand_ins, tensors
from isorun.pickling.live.arrays import Reduced
from isorun.pickling.live.stand_ins import Bundle, Deferred, Missing
from isorun.system.modules import is_library

_READS = ("LOAD_GLOBAL", "LOAD_NAME", "DELETE_GLOBAL", "DELETE_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
# Code that names one of these may read any variable.
BY_TEXT = frozenset({"globals", "locals", "vars", "eval", "exec"})
_IPYTHONS = ("In", "Out", "exit", "quit", "get_ipython")
_FUNCTION_PARTS = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
_METHODS = (FunctionType, staticmethod, classmethod, property)
_CACHED = type(functools.cache(len))


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals that `code` reads, as `frame.query("a > @limit")` does too, and the attributes."""
    parts = list(inspect.codes(code))
    read = [step.argval for part in parts for step in dis.get_instructions(part) if step.opname in _READS]
    attributes = tuple(name for part in parts for name in part.co_names)
    if {"query", "eval"}.intersection(attributes):
        texts = (text for part in parts for text in part.co_consts if isinstance(text, str))
        read += (name for text in texts for name in re.findall(r"@(\w+)", text))
    return tuple(dict.fromkeys(read)), attributes


def can_import(name: str | None) -> bool:
    """Importing a module whose top level is still running would run this very call again."""
    spec = getattr(sys.modules.get(name or ""), "__dict__", {}).get("__spec__")
    return dump.importable(name) and not getattr(spec, "_initializing", False)


@dataclass
class Findings:
    """What the attempts at one pickle have learnt, which the next attempt uses."""

    importable: Callable[[str | None], bool] = field(default_factory=lambda: functools.cache(can_import))
    # By id: how to pickle a view of another array, and a part of a Keras model.
    aliases: dict[int, Reduced] = field(default_factory=dict)
    # By id: a Keras object with its saved form, and a tensor with its memory.
    saved: dict[int, tuple[Any, Any]] = field(default_factory=dict)


@dataclass
class Namespace:
    """Stands for a module's globals, since a pickler cannot be told what to do with a dict."""

    variables: dict[str, Any]
    # Whether the other process imports the module, and whether it is a library's, whose variables stay.
    imported: bool
    library: bool


@dataclass
class Assignment:
    """Sets variables when it is loaded."""

    owner: Any
    variables: dict[str, Any]

    def __reduce__(self) -> Reduced:
        return scopes.assign, (self.owner, self.variables)


class LivePickler(dump.Pickler):
    """Copies the user's functions, which then share namespaces and closures as their originals do."""

    # Whether a module that the other process imports gets this process's variables and functions.
    overlays = False

    def __init__(
        self,
        file: BinaryIO,
        findings: Findings,
        buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None,
    ) -> None:
        super().__init__(file, buffer_callback)
        self.findings, self._importable = findings, findings.importable
        self._is_library = functools.cache(functools.partial(in_library, findings.importable))
        self.namespaces: dict[int, Namespace] = {}
        self.arrays: list[Any] = []
        self._unshared: dict[int, Any] = {}
        self._keras: dict[int, Any] = {}
        self._ties = keras_objects.Ties()

    def found_aliases(self) -> bool:
        """After a dump: return whether it must be repeated, to keep some objects parts of others."""
        parts = keras_objects.parts_of(self._keras.values())
        new = arrays.overlapping(self.arrays)
        met = [*self._keras.values(), *filter(keras_objects.is_variable, self._met())] if parts else []
        if any(id(vars(thing)) in parts for thing in met):
            new |= parts
        self.findings.aliases |= new
        return bool(new)

    def forget(self) -> None:
        """Let go of what was pickled."""
        self.clear_memo()
        for known in (self.arrays, self._unshared, self._keras, self.copied):
            known.clear()
        self._ties = keras_objects.Ties()

    def _met(self) -> Iterator[Any]:
        return (thing for _, thing in self.memo.copy().values())

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if stand_ins.is_deferred(thing):
            return self._deferred(thing)
        if kind in (Missing, Assignment, Bundle):
            return NotImplemented
        if kind is Namespace:
            return self._namespace_itself(thing)
        if kind is CellType:
            return self._cell(thing)
        if kind is FunctionType:
            return self._function(thing)
        if issubclass(kind, ModuleType):
            return self._live_module(thing)
        if issubclass(kind, type):
            return self._class(thing)
        if kind is _CACHED and self.overlays and not self._is_library(thing.__module__):
            return load.cached, (thing.__wrapped__, thing.cache_parameters())
        return self._data(thing) or super().reducer_override(thing)

    def _data(self, thing: Any) -> Reduced | None:
        aliases = self.findings.aliases
        if arrays.is_array(thing):
            if id(thing) in self._unshared or not arrays.can_be_viewed(thing):
                return None
            if id(thing) not in aliases:
                self.arrays.append(thing)
            return aliases.get(id(thing))
        if keras_objects.is_keras(thing) or keras_objects.is_variable(thing):
            self.modules.add("keras")
            return aliases.get(id(vars(thing))) or (
                None if keras_objects.is_variable(thing) else self._saved(thing)
            )
        if tensors.is_tensor(thing):
            self.modules.add("torch")
            return self._tensor(thing) if tensors.is_plain(thing) else None
        if tensors.is_storage(thing):
            return tensors.reduce_storage(thing)
        if "pandas" in sys.modules and any(k.__module__.startswith("pandas") for k in type(thing).__mro__):
            return arrays.pandas_part(thing, lambda view: self._unshared.setdefault(id(view), view))
        return None

    def _tensor(self, thing: Any) -> Reduced:
        if id(thing) not in self.findings.saved:
            self.findings.saved[id(thing)] = thing, tensors.memory_of(thing)
        return tensors.reduce(thing, self.findings.saved[id(thing)][1])

    def _saved(self, thing: Any) -> Reduced:
        if (twin := self._keras.get(id(vars(thing)), thing)) is not thing:
            return references.same, (twin,)  # A `Deferred` that has turned into it.
        if id(thing) not in self.findings.saved:
            self.findings.saved[id(thing)] = thing, keras_objects.save(thing)
        self._keras[id(vars(thing))] = thing
        return keras_objects.reduce(thing, self.findings.saved[id(thing)][1], self._ties)

    def _deferred(self, thing: Deferred) -> Reduced:
        return references.same, (stand_ins.loaded(thing),)

    def variables(self, namespace: Namespace | None, values: dict[str, Any], needed: bool) -> dict[str, Any]:
        """What to send for these variables of a namespace, or of an imported class."""
        return values

    def namespace(self, variables: dict[str, Any]) -> Namespace:
        if id(variables) not in self.namespaces:
            name = variables.get("__name__")
            imported = getattr(sys.modules.get(name or ""), "__dict__", None) is variables
            imported = imported and self._importable(name)
            self.namespaces[id(variables)] = Namespace(
                variables, imported, imported and self._is_library(name)
            )
        return self.namespaces[id(variables)]

    def _namespace_itself(self, namespace: Namespace) -> Reduced:
        name = str(namespace.variables.get("__name__"))
        if namespace.imported:
            self.modules.add(name)
            return scopes.imported, (name,)
        listed = self.overlays and getattr(sys.modules.get(name), "__dict__", None) is namespace.variables
        return scopes.fresh, (name, namespace.variables.get("__package__"), listed)

    def _carries(self, namespace: Namespace) -> bool:
        return not namespace.library and (self.overlays or not namespace.imported)

    def _everything(self, namespace: Namespace) -> dict[str, Any]:
        is_main = namespace.variables.get("__name__") == "__main__"
        return {
            name: value
            for name, value in namespace.variables.copy().items()
            if not (name.startswith("_" if is_main else "__") or (is_main and name in _IPYTHONS))
        }

    def _live_module(self, module: ModuleType) -> Any:
        if type(module) is not ModuleType or not self._carries(namespace := self.namespace(vars(module))):
            return super().reducer_override(module)
        if self._is_library(module.__name__):
            return super().reducer_override(module)
        own: dict[str, Any] = {
            name: vars(module)[name] for name in ("__file__", "__path__") if name in vars(module)
        }
        values = self.variables(namespace, self._everything(namespace), False)
        values |= {} if namespace.imported or module.__name__ == "__main__" else own
        return scopes.module_of, (namespace,), values, None, None, scopes.assign

    def _class(self, kind: type) -> Any:
        name = kind.__module__
        if name == "builtins" or self._is_library(name):
            return super().reducer_override(kind)
        if not (self._importable(name) and dump.has_name(kind)):
            return _whole_class(kind, super().reducer_override(kind))
        self.modules.add(name)
        if not self.overlays:
            return NotImplemented
        self.copied.append(kind)
        values = self.variables(None, class_variables(kind), False)
        return scopes.named, (name, kind.__qualname__), values, None, None, scopes.assign

    def by_name(self, function: FunctionType) -> bool:
        """Whether the other process is to import this function, which it can."""
        return not self.overlays or self._is_library(function.__module__)

    def _function(self, function: FunctionType) -> Any:
        named = self._importable(function.__module__) and dump.has_name(function)
        if named and self.by_name(function):
            self.modules.add(function.__module__)
            return NotImplemented
        self.copied.append(function)
        parts = {name: getattr(function, name) for name in _FUNCTION_PARTS}
        parts["__dict__"] = dict(vars(function))
        with suppress(Exception):  # From Python 3.14 they are evaluated here.
            parts["__annotations__"] = dict(function.__annotations__)
        arguments = (function.__code__, self.namespace(function.__globals__), self.cells(function))
        return scopes.function, arguments, (parts, self.used_by(function)), None, None, scopes.finish_function

    def cells(self, function: FunctionType) -> tuple[CellType, ...]:
        return function.__closure__ or ()

    def _cell(self, cell: CellType) -> Reduced:
        if contents := scopes.contents_of(cell):
            return scopes.cell, (), contents, None, None, scopes.fill_cell
        return scopes.cell, ()

    def globals_of(self, function: FunctionType, names: list[str]) -> list[str]:
        """Those of these globals that go with the function."""
        return names

    def used_by(self, function: FunctionType) -> list[Any]:
        """What must be loaded before the function can run."""
        namespace, (read, attributes) = self.namespace(function.__globals__), names_in(function.__code__)
        if not self._carries(namespace):
            return []
        present = namespace.variables
        names = [name for name in read if name in present and not _is_builtin(name, present[name])]
        # Plain pickle, as in a pool of the child's, finds a function under its name.
        names += [function.__name__] if present.get(function.__name__) is function else []
        values = {name: present[name] for name in self.globals_of(function, names)}
        held = [
            *values.values(),
            *(x for cell in function.__closure__ or () for x in scopes.contents_of(cell)),
        ]
        used: list[Any] = [Assignment(namespace, self.variables(namespace, values, True))]
        if BY_TEXT.intersection(read):
            rest = self._everything(namespace)
            rest = {name: rest[name] for name in self.globals_of(function, list(rest)) if name not in values}
            used.append(Assignment(namespace, self.variables(namespace, rest, False)))
        # Modules that it imports itself get the caller's variables too.
        wanted = (name for name in inspect.imports(function) if name in sys.modules)
        packages = (name.rsplit(".", n)[0] for name in wanted for n in range(name.count(".") + 1))
        used += (sys.modules[name] for name in packages if self.overlays and not self._is_library(name))
        return used + _submodules([value for value in held if type(value) is ModuleType], attributes)


def in_library(importable: Callable[[str | None], bool], name: str | None) -> bool:
    if not (name and importable(name)):
        return False
    path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if path is None and (top := sys.modules.get(name.partition(".")[0])):
        path = next((f"{folder}/__init__.py" for folder in vars(top).get("__path__", ())), None)
    return not (path and path.endswith(".py")) or is_library(name, path)


def _whole_class(kind: type, reduced: Any) -> Any:
    """cloudpickle leaves out a class's slots and full name, which only its creation sets, and sorts it."""
    if reduced is not NotImplemented and reduced[0].__name__ == "_make_skeleton_class":
        slots = {"__slots__": names} if (names := vars(kind).get("__slots__")) else {}
        reduced[1][3].update(slots, __qualname__=kind.__qualname__)
        values = reduced[2][0]
        values.update({name: values.pop(name) for name in vars(kind) if name in values})
    return reduced


def class_variables(kind: type) -> dict[str, Any]:
    """A class's methods and data, without what Python or a metaclass made for it."""
    return {
        name: value
        for name, value in vars(kind).items()
        if not name.startswith("__annotate")
        and (
            type(value) in _METHODS
            or (
                type(kind) in (type, ABCMeta)
                and not name.startswith(("__", "_abc_"))
                and not hasattr(type(value), "__get__")
            )
        )
    }


def _is_builtin(name: str, value: Any) -> bool:
    """IPython wraps `open`."""
    wrapped = vars(value).get("__wrapped__") if type(value) is FunctionType else None
    return name == "__builtins__" or (wrapped is not None and wrapped is getattr(builtins, name, None))


def _submodules(packages: list[ModuleType], attributes: tuple[str, ...]) -> list[ModuleType]:
    """After `import sklearn.metrics`, code reaches that module through the variable `sklearn` alone."""
    found = list(packages)
    for package in found:
        parts = (sys.modules.get(f"{package.__name__}.{name}") for name in attributes)
        found += (part for part in parts if part is not None and not any(part is each for each in found))
    return found[len(packages) :]
