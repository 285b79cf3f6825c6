"""What a function holds: the values that its code names, and the modules that it will import."""

from __future__ import annotations

import dis
import functools
import os
import site
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

from isorun.pickling import dump
from isorun.system.modules import (
    NEEDED_BY_JOB,
    PRELOADABLE,
    import_folder,
    installed_in,
    is_library,
    module_file,
)

# These import their parts only on request. The others are whole once their top level is imported.
_IN_PARTS = frozenset({"scipy", "sklearn", "PIL"})


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def is_copied(thing: Any) -> bool:
    """Whether a function or class travels whole, and not as a name to import."""
    return not (dump.importable(thing.__module__) and dump.has_name(thing))


def codes(code: CodeType) -> Iterator[CodeType]:
    """`code` and all that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes(constant)


def members(function: FunctionType) -> list[tuple[str, Any]]:
    """The globals that its code reads, the variables that it closes over, and its defaults."""
    code = function.__code__
    steps = (step for part in codes(code) for step in dis.get_instructions(part))
    names = dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    found = [
        (name, function.__globals__[name])
        for name in names
        if name in function.__globals__ and not name.startswith("__")
    ]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            found.append((name, cell.cell_contents))
    parameters = code.co_varnames[: code.co_argcount]
    found += zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False)
    return [*found, *(function.__kwdefaults__ or {}).items(), *vars(function).items()]


def named_values(name: str, value: Any) -> list[tuple[str, Any]]:
    """`value`, and what it holds under a name of the user's, through any number of helper functions."""
    found, opened = [(name, value)], set[int]()
    for name, value in found:
        if id(value) in opened:
            continue
        opened.add(id(value))
        if isinstance(value, FunctionType) and is_copied(value):
            found += members(value)
        elif isinstance(value, functools.partial):
            arguments = [(f"the arguments of {name}", value.args)] if value.args else []
            found += [(name, value.func), *arguments, *value.keywords.items()]
        elif isinstance(value, MethodType):
            found += [(name, value.__func__), (f"the object of {name}", value.__self__)]
    return found


def imports(function: FunctionType) -> tuple[str, ...]:
    """The modules that its body may import, itself or through its job."""
    return _imports(function.__code__)


@functools.lru_cache(maxsize=4096)
def _imports(code: CodeType) -> tuple[str, ...]:
    return tuple(_imported_by(code))


def _imported_by(outer: CodeType) -> Iterator[str]:
    for code in codes(outer):
        module = ""
        for before, step in pairwise(dis.get_instructions(code)):
            if step.opname == "IMPORT_NAME":
                yield (module := step.argval)
            elif step.opname == "IMPORT_FROM":
                yield f"{module}.{step.argval}"
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in NEEDED_BY_JOB:
                owner = before.argval[-1] if isinstance(before.argval, tuple) and before.argval else None
                if "job" in (before.argval, owner):
                    yield NEEDED_BY_JOB[step.argval]


def frameworks(modules: Iterable[str], folders: list[str]) -> list[str]:
    """What a template should import for a function that uses `modules`."""
    wanted = set()
    for top, *rest in (name.split(".") for name in modules):
        if top in PRELOADABLE:
            wanted.add(top)
            if top in _IN_PARTS and rest and not rest[0].startswith("_"):
                wanted.add(f"{top}.{rest[0]}")
    names = sorted(name for name in wanted if not _is_replaced(name.split(".")[0], folders))
    return names + (["isorun.job.frameworks.keras.callbacks"] if {"keras", "tensorflow"} & set(names) else [])


def _is_replaced(library: str, folders: list[str]) -> bool:
    """Whether `folders` hold something of that name, other than the library that a template would import.

    A template finds it there too if PYTHONPATH or a .pth file names the folder, as a cluster's modules do.
    """
    if not (path := module_file(library, folders, False)):
        return False
    if library not in installed_in(import_folder(library, path)):
        return True
    return path != module_file(library, _starting_path(os.environ.get("PYTHONPATH")), False)


@functools.lru_cache(maxsize=4)
def _starting_path(variable: str | None) -> list[str]:
    """The import path of a new interpreter, while PYTHONPATH is `variable`."""
    script = "import os, sys; sys.stdout.buffer.write(os.fsencode('\\0'.join(['', *sys.path, ''])))"
    output = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True).stdout
    return os.fsdecode(output).split("\0")[1:-1]


@functools.lru_cache(maxsize=256)
def _is_installed(path: str) -> bool:
    homes = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    return any(Path(path).is_relative_to(home) for home in homes)


def import_path() -> list[str]:
    """The folders that a child must search first, to import what this process does."""
    entries = (os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))
    folders = [path for path in dict.fromkeys(entries) if os.path.exists(path)]
    wanted, passed = set(), set()
    for folder in folders:
        if _is_installed(folder):
            passed.add(folder)
        elif not passed:
            wanted.add(folder)
        elif not (installed_in(folder) and folder in _starting_path(os.environ.get("PYTHONPATH"))):
            # It was appended here, so a library that it would hide in a child must stay ahead of it.
            wanted |= {folder, *passed.intersection(_loaded_instead(folder))}
    return [folder for folder in folders if folder in wanted]


def _loaded_instead(folder: str) -> Iterator[str]:
    """Where this process found the modules that `folder` has too."""
    with suppress(OSError):
        for name in {entry.partition(".")[0] for entry in os.listdir(folder)} & sys.modules.keys():
            if (path := getattr(sys.modules[name], "__file__", None)) and module_file(name, [folder], False):
                yield import_folder(name, path)


def own_modules(modules: Iterable[str], folders: list[str]) -> dict[str, str]:
    """The files of those `modules` that the user may edit, each with the folder that it is imported from."""
    found = {}
    for name in sorted(modules):
        if name and (path := module_file(name, folders)) and not is_library(name, path):
            found[path] = import_folder(name, path)
    return found
