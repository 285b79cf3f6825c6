"""All that the function of `job.cache` can see, so that jobs share an entry only where that is the same."""

from __future__ import annotations

import hashlib
import logging
import os
import random
import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from isorun.job.cache_draws import PREFIX, Draws, state_of, streams_by_library
from isorun.job.params import WatchedParams
from isorun.pickling import inspect
from isorun.pickling.digests import Digester
from isorun.system.modules import namespace

_PLAIN = (str, bytes, int, float, complex, range, slice, type(None), PurePath, np.generic, np.dtype)
_MAX_MAPPED = 64 << 20
_CHUNK = 1 << 16
_MAX_VALUES = 200_000
# What tells jobs apart, beside their parameters.
_OF_A_JOB = ("fold", "repeat", "seed", "trial", "dir")
_OF_A_FOLD = _OF_A_JOB[:3]
_READ_THE_COMMAND = {"argv", "parse_args", "environ", "getenv"}
_LIBRARIES = (
    os.path.dirname(os.__file__) + "/",
    os.path.dirname(os.path.dirname(__file__)) + "/",
    "<frozen",
)


class CacheInputs:
    def __init__(self, job: Any, params: WatchedParams, is_script: bool, draws: Draws) -> None:
        """A script may take the parameters from its command line, and keeps its values in globals."""
        self._job, self._params, self._is_script, self.draws = job, params, is_script, draws

    def digests(self, names: Collection[str]) -> dict[str, str]:
        """Of those parameters, or of the job's own values for a name such as ".fold". One may be a secret."""
        values = dict(dict.items(self._params)) | {f".{name}": getattr(self._job, name) for name in _OF_A_JOB}
        if any(name.startswith(PREFIX) for name in names):
            values |= {PREFIX + library: state for library, state in self.draws.used().items()}
        return {name: hashlib.sha256(ascii(values.get(name)).encode()).hexdigest() for name in sorted(names)}

    def held_by(self, function: Callable[[], Any]) -> dict[str, str]:
        """What it holds. An object that cannot be looked into may come of all that the job has read."""
        reach = _Reach(function, self._job, self._params, self._is_script)
        self.draws.generators = reach.generators
        names = {f".{name}" for name in _OF_A_JOB if reach.has_job and name in reach.names}
        if reach.is_unclear or (reach.has_job and "split" in reach.names):
            names |= {f".{name}" for name in _OF_A_FOLD}
        if reach.is_unclear:
            names |= dict.keys(self._params) - (set() if self._is_script else self._params.unread)
        return self.digests(names) | {"": reach.digest.hexdigest()}

    def call(self, function: Callable[[], Any]) -> tuple[Any, dict[str, str], str]:
        """Return its result, the parameters and random streams that it read, and how it left those."""
        params, names = self._params, set(dict.keys(self._params))
        streams = self.digests([PREFIX + library for library in streams_by_library()])
        unread, params.unread = params.unread, set(names)
        try:
            value, drawn, left = self.draws.during(function)
            return value, self.digests(names - params.unread) | {each: streams[each] for each in drawn}, left
        finally:
            params.unread &= unread


class _Reach:
    """A digest of the values that a function leads to."""

    def __init__(self, function: Any, job: Any, params: WatchedParams, is_script: bool) -> None:
        self._script = "__main__" if is_script else ""
        self.digest, self.names, self.has_job, self.is_unclear = hashlib.sha256(), set[str](), False, False
        self._modules: dict[str, ModuleType] = {}
        self.generators: list[Any] = []
        # Each value, and whether the job has made it. If an import has, the job may only have changed it.
        waiting, seen = [(function, True)], dict[int, Any]()
        followed: set[tuple[str, str]] = set()
        while waiting and len(seen) < _MAX_VALUES:
            value, is_jobs = waiting.pop()
            if isinstance(value, _PLAIN):
                self.digest.update(ascii(value).encode() + b"\0")
            elif value is job or value is params:
                self.has_job = True
            elif id(value) not in seen:
                seen[id(value)] = value
                self.digest.update(f"{type(value).__name__}\0".encode())
                waiting += self._parts(value, is_jobs)
            for module, name in self._module_variables() if not waiting else ():
                if (module, name) not in followed:
                    followed.add((module, name))
                    waiting.append((vars(self._modules[module])[name], module == self._script))
        self.has_job |= "current_job" in self.names
        self.is_unclear |= bool(waiting or (is_script and self.names & _READ_THE_COMMAND))

    def _module_variables(self) -> list[tuple[str, str]]:
        return sorted((at, name) for at, each in self._modules.items() for name in self.names & {*vars(each)})

    def _parts(self, value: Any, is_jobs: bool) -> list[tuple[Any, bool]]:
        if isinstance(value, FunctionType):
            return list(self._of_function(value, is_jobs))
        if (parts := self._members(value)) is None:
            parts = None if is_jobs else _pickled(value)
            self.is_unclear |= parts is None
        return [(part, is_jobs) for part in parts or ()]

    def _of_function(self, function: FunctionType, is_jobs: bool) -> Iterator[tuple[Any, bool]]:
        held = [function.__qualname__, function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # Not yet assigned.
                held.append(cell.cell_contents)
        yield from ((each, is_jobs) for each in held)
        if _is_users(function.__code__.co_filename):
            codes = list(inspect.codes(function.__code__))
            names = {name for code in codes for name in code.co_names}
            texts = {each for code in codes for each in code.co_consts if type(each) is str}
            self.names |= names | (texts if "getattr" in names else set())
            self.digest.update(Digester().of(function.__code__))
            yield [(name, os.environ[name]) for name in sorted(texts) if _is_variable(name)], False
            imported = (sys.modules.get(name) for name in inspect.imports(function))
            yield [each for each in imported if _is_users(namespace(each).get("__file__"))], False
            variables, in_script = function.__globals__, function.__module__ == self._script
            yield from ((variables[name], in_script) for name in sorted(names & variables.keys()))

    def _members(self, value: Any) -> Iterable[Any] | None:
        """None if they cannot be told."""
        if isinstance(value, np.ndarray):
            if isinstance(value, np.memmap) and value.nbytes > _MAX_MAPPED:
                return None
            for start in () if value.dtype.hasobject else range(0, value.size, _CHUNK):
                self.digest.update(value.flat[start : start + _CHUNK].tobytes())
            return value.shape, value.dtype, value.ravel().tolist() if value.dtype.hasobject else None
        if isinstance(value, list | tuple | set | frozenset | dict) and len(value) > _MAX_VALUES:
            return None
        if isinstance(value, dict):
            return [*dict.keys(value), *dict.values(value)]
        if isinstance(value, list | tuple | set | frozenset):
            return [len(value), *value]
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType | BuiltinMethodType):
            return value.__name__, value.__self__, getattr(value, "__func__", None)
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if isinstance(value, ModuleType):
            self._modules |= {value.__name__: value} if _is_users(namespace(value).get("__file__")) else {}
            return [value.__name__]
        if isinstance(value, type):
            own: Mapping[str, Any] = vars(value) if _is_users_class(value) else {}
            parts = (each for name, each in own.items() if name[0] != "_" or isinstance(each, FunctionType))
            return value.__qualname__, value.__bases__, *parts
        if f"{type(value).__module__}.".startswith(("pandas.", "sklearn.", "scipy.sparse.")):
            return _pickled(value)
        if isinstance(value, np.random.Generator | np.random.RandomState) or type(value) is random.Random:
            if value in (np.random.mtrand._rand, random._inst):
                return ()
            self.generators.append(value)
            return [state_of(value)]
        if isinstance(value, logging.Logger | np.ufunc):
            return ()
        is_own = _is_users_class(type(value)) and hasattr(value, "__dict__")
        if is_own or isinstance(value, SimpleNamespace | Namespace):
            return type(value), vars(value)
        return [wrapped] if (wrapped := namespace(value).get("__wrapped__")) else None


def _pickled(value: Any) -> list[bytes] | None:
    with suppress(Exception):
        return [Digester().of(value)]
    return None


def _is_variable(text: str) -> bool:
    return text.isascii() and text in os.environ


def _is_users(path: str | None) -> bool:
    return bool(path and "-packages/" not in path and not path.startswith(_LIBRARIES))


def _is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return kind.__module__ == "__main__" or not module or _is_users(namespace(module).get("__file__"))
