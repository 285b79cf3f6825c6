"""All that the function of `job.cache` can see, so that jobs share an entry only where that is the same."""

from __future__ import annotations

import hashlib
import logging
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from isorun.job.params import WatchedParams
from isorun.system.modules import namespace

_PLAIN = (str, bytes, int, float, complex, range, slice, type(None), PurePath, np.generic, np.dtype)
_MAX_BYTES = 64 << 20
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
    def __init__(self, job: Any, params: WatchedParams, is_script: bool) -> None:
        """A script may take the parameters from its command line, and keeps its values in globals."""
        self._job, self._params, self._is_script = job, params, is_script

    def digests(self, names: Iterable[str]) -> dict[str, str]:
        """Of those parameters, or of the job's own values for a name such as ".fold". One may be a secret."""
        values = dict(dict.items(self._params)) | {f".{name}": getattr(self._job, name) for name in _OF_A_JOB}
        return {name: hashlib.sha256(ascii(values.get(name)).encode()).hexdigest() for name in sorted(names)}

    def held_by(self, function: Callable[[], Any]) -> dict[str, str]:
        """What it holds. An object that cannot be looked into may come of all that the job has read."""
        reach = _Reach(function, self._job, self._params, self._is_script)
        names = {f".{name}" for name in _OF_A_JOB if reach.has_job and name in reach.names}
        if reach.is_unclear or (reach.has_job and "split" in reach.names):
            names |= {f".{name}" for name in _OF_A_FOLD}
        if reach.is_unclear:
            names |= dict.keys(self._params) - (set() if self._is_script else self._params.unread)
        return self.digests(names) | {"": reach.digest.hexdigest()}

    def call(self, function: Callable[[], Any]) -> tuple[Any, dict[str, str]]:
        """Return its result, and the parameters that it read."""
        params, names = self._params, set(dict.keys(self._params))
        unread, params.unread = params.unread, set(names)
        try:
            return function(), self.digests(names - params.unread)
        finally:
            params.unread &= unread


class _Reach:
    """A digest of the values that a function leads to."""

    def __init__(self, function: Any, job: Any, params: WatchedParams, is_script: bool) -> None:
        self._script = "__main__" if is_script else ""
        self.digest, self.names, self.has_job, self.is_unclear = hashlib.sha256(), set[str](), False, False
        self._modules: dict[str, ModuleType] = {}
        # Each value, and whether it may come of the job. What an import has made cannot.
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
            self.is_unclear |= is_jobs
        return [(part, is_jobs) for part in parts or ()]

    def _of_function(self, function: FunctionType, is_jobs: bool) -> Iterator[tuple[Any, bool]]:
        held = [function.__qualname__, function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # Not yet assigned.
                held.append(cell.cell_contents)
        yield from ((each, is_jobs) for each in held)
        if _is_users(function.__code__.co_filename):
            self.names |= (names := set(_names_in(function.__code__)))
            variables, in_script = function.__globals__, function.__module__ == self._script
            yield from ((variables[name], in_script) for name in sorted(names & variables.keys()))

    def _members(self, value: Any) -> Iterable[Any] | None:
        """None if they cannot be told."""
        if isinstance(value, np.ndarray):
            if value.nbytes > _MAX_BYTES:
                return None
            if not value.dtype.hasobject:
                self.digest.update(value.tobytes())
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
        if type(value).__module__.startswith(("pandas.", "sklearn.", "scipy.sparse.")):
            from isorun.pickling.digests import Digester

            with suppress(Exception):
                return [Digester().of(value)]
        if isinstance(value, logging.Logger | np.ufunc):
            return ()
        is_own = _is_users_class(type(value)) and hasattr(value, "__dict__")
        if is_own or isinstance(value, SimpleNamespace | Namespace):
            return type(value), vars(value)
        return [wrapped] if (wrapped := namespace(value).get("__wrapped__")) else None


def _is_users(path: str | None) -> bool:
    return bool(path and "-packages/" not in path and not path.startswith(_LIBRARIES))


def _is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return kind.__module__ == "__main__" or not module or _is_users(namespace(module).get("__file__"))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()
