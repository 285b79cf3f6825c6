"""Prepares a function for a child process, and names the value at fault if it cannot be pickled."""

from __future__ import annotations

import inspect
import linecache
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any, BinaryIO, NamedTuple

from isorun.core import function_file, import_variables
from isorun.core.text import one_line
from isorun.core.worker_ref import WorkerRef
from isorun.errors import StoreError, UsageError
from isorun.pickling import assigned, digests
from isorun.pickling import inspect as contents
from isorun.pickling.dump import Pickler
from isorun.system.modules import module_file

_BACKEND_VARIABLES = ("KERAS_BACKEND", "TF_USE_LEGACY_KERAS", "JAX_ENABLE_X64")


class Sent(NamedTuple):
    settings: dict[str, Any]
    # The modules that the child will or may import.
    modules: frozenset[str] = frozenset()


def worker(function: Callable[..., Any], scratch: Path) -> Sent:
    """Refer to a training function by name if a child can import it, and else pickle it into `scratch`."""
    name = _check_arguments(function, 1, "one argument, the job")
    folders = contents.import_path()
    if reference := _reference(function, folders):
        sent = Sent({"worker": reference, "import_path": folders, "preload": []})
    else:
        sent = _write(function, [(name, function)], scratch, lambda: digests.by_name(function))
    assigned.refuse(function, sent.modules, folders)
    return sent


def predictor(function: Callable[..., Any], scratch: Path) -> Sent:
    """Pickle a function `predict(model_dir, data)` into `scratch`."""
    name = _check_arguments(function, 2, "two arguments, a fold's folder and the data")
    return _write(function, [(name, function)], scratch, dict)


def _check_arguments(function: Callable[..., Any], count: int, what: str) -> str:
    """Return the function's name."""
    name = _check_function(function)
    try:
        inspect.signature(function, follow_wrapped=False).bind(*[None] * count)
    except TypeError as error:
        raise UsageError(
            f"{name} must take {what} ({error}). Bind any others with functools.partial."
        ) from None
    except ValueError:
        pass
    return name


def named_parts(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[tuple[str, Any]]:
    """List a call's parts under the names that the user knows. Refuse what is no plain function."""
    return [
        (_check_function(function), function),
        *((f"argument {number}", value) for number, value in enumerate(arguments, 1)),
        *keywords.items(),
    ]


def _check_function(function: object) -> str:
    if not callable(function):
        raise UsageError(f"Give a function, not a {type(function).__name__}: pass it without calling it.")
    name = contents.name_of(function)
    tests = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in tests):
        raise UsageError(f"{name} is a generator or a coroutine. Give a plain function that returns.")
    return name


def _reference(function: object, folders: list[str]) -> str | None:
    if not isinstance(function, FunctionType) or contents.is_copied(function):
        return None
    module, name = function.__module__, function.__qualname__
    path = module_file(module, [os.getcwd(), *folders])
    if not path or "." in name or path != getattr(sys.modules[module], "__file__", None):
        return None
    return str(WorkerRef.named(module if sys.modules[module].__package__ else path, name))


def _suggests(function: FunctionType) -> bool:
    names = {"suggest_int", "suggest_float", "suggest_categorical", "hp"}
    return any(names.intersection(code.co_names) for code in contents.codes(function.__code__))


def sets_variables(thing: object) -> bool:
    codes = contents.codes(thing.__code__) if isinstance(thing, FunctionType) else ()
    return any(
        {"environ", "putenv"}.intersection(code.co_names)
        and any(isinstance(text, str) and import_variables.readers(text) for text in code.co_consts)
        for code in codes
    )


def _write(
    value: object,
    named: list[tuple[str, Any]],
    scratch: Path,
    digest: Callable[[], dict[str, str]],
) -> Sent:
    """Pickle `value`. `named` lists its parts under the user's names, function first, for error messages."""
    path = scratch / function_file.FILE
    try:
        scratch.mkdir(exist_ok=True)
        with private_file(path) as file:
            pickler = Pickler(file)
            pickler.dump(value)
            copies = list(pickler.copied)
            functions = [copy for copy in copies if isinstance(copy, FunctionType)]
            pickler.dump({"copies": copies, "sources": _sources(functions), "registered": registered(copies)})
            return finish(file, path, named[0], copies, pickler.modules, digest())
    except OSError as error:
        raise _find_unsendable(named) or StoreError(
            f"Cannot write {path}: {error.strerror}. Free some space, or point TMPDIR at a larger disk."
        ) from None
    except Exception as error:
        raise _find_unsendable(named) or _unsendable(named[0][0], error) from None


def private_file(path: Path) -> BinaryIO:
    """Only its owner may read it, since a function can close over anything."""
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def finish(
    file: BinaryIO,
    path: Path,
    named: tuple[str, Any],
    copies: list[Any],
    used: set[str],
    held: dict[str, str],
) -> Sent:
    """End the file of a function with its label. `used` are the modules that its pickles name."""
    (name, function), folders = named, contents.import_path()
    functions = [copy for copy in copies if isinstance(copy, FunctionType)]
    modules = used.union(*map(contents.imports, functions))
    variables = {name: os.environ[name] for name in _BACKEND_VARIABLES if name in os.environ}
    own, is_named = contents.own_modules(modules, folders), getattr(function, "__qualname__", None) == name
    function_file.Label(name, held, own, variables, is_named, any(map(_suggests, functions))).append_to(file)
    preload = contents.frameworks(modules, folders)
    return Sent(
        {"worker": str(WorkerRef.pickled(path)), "import_path": folders, "preload": preload},
        frozenset(modules),
    )


def _sources(functions: Iterable[FunctionType]) -> dict[str, list[str]]:
    """The functions' own lines of the cells that define them, for tracebacks and for AutoGraph."""
    sources: dict[str, list[str]] = {}
    for code in (function.__code__ for function in functions):
        if not os.path.exists(code.co_filename) and (lines := linecache.getlines(code.co_filename)):
            ends = (end or 0 for part in contents.codes(code) for _, end, _, _ in part.co_positions())
            own = slice(code.co_firstlineno - 1, max(ends))
            sources.setdefault(code.co_filename, ["\n"] * len(lines))[own] = lines[own]
    return sources


def registered(copies: list[Any]) -> dict[str, Any]:
    """Find the copies that `register_keras_serializable` registered. Unpickling runs no decorators."""
    with suppress(KeyError, AttributeError):
        known = sys.modules["keras"].saving.get_custom_objects()
        return {name: thing for name, thing in known.items() if any(thing is copy for copy in copies)}
    return {}


def _find_unsendable(named: list[tuple[str, Any]]) -> UsageError | None:
    """Return an error that names the innermost value that cannot be pickled, if there is one."""
    values = [pair for name, value in named for pair in contents.named_values(name, value)]
    values.reverse()
    with open(os.devnull, "wb") as nowhere:
        for name, value in sorted(values, key=lambda pair: isinstance(pair[1], FunctionType)):
            try:
                Pickler(nowhere).dump(value)
            except Exception as error:
                return _unsendable(f"{name} (a {type(value).__name__})", error)
    return None


def _unsendable(what: str, error: Exception) -> UsageError:
    return UsageError(
        f"{what} cannot be sent to a child process: {one_line(str(error)).rstrip('.')}. "
        "Create it inside the function, or pass what it is made from, such as a path or an array."
    )
