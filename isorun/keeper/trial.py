"""Tries imports in a throwaway copy of the template, to find those that each job must make for itself."""

from __future__ import annotations

import builtins
import gc
import importlib.util
import json
import logging
import os
import pickle
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from glob import glob
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from isorun.child import fast_exit, preloaded
from isorun.child.fork_safety import TemplateState
from isorun.child.preloaded import Held, Library
from isorun.core import import_variables
from isorun.core.messages import Lesson
from isorun.system import modules, process_tree
from isorun.system.modules import namespace, top

_Contents = list[tuple[Any, dict[str, Any]]]
_LONGEST_IMPORT = 120
_INSTALLED = (f"{sys.prefix}/", f"{sys.base_prefix}/", f"{Path(__file__).parents[1]}/")


class Verdict(NamedTuple):
    name: str
    # Why the template must not import it, as in "starts a thread".
    objection: str | None
    seconds: float = 0
    uses_folder: bool = False
    needs_teardown: bool = False
    is_native: bool = False


@contextmanager
def verdicts(
    names: list[str], lesson: Lesson, state: TemplateState, load: Callable[[str], Library]
) -> Iterator[Iterator[Verdict]]:
    """A verdict for each of `names` that no earlier one imports, up to the first objection."""
    (ours, theirs), template = os.pipe(), os.getpid()
    if not (pid := os.fork()):
        try:
            os.setsid()
            process_tree.die_with(template)
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            trial = _Trial(lesson, state, load)
            for name in (name for name in names if name not in sys.modules):
                os.write(theirs, f"{name}\n".encode())
                signal.alarm(_LONGEST_IMPORT)
                os.write(theirs, json.dumps(verdict := trial.judge(name)).encode() + b"\n")
                if verdict.objection:
                    break
        finally:
            os._exit(0)
    os.close(theirs)

    def read(lines: Iterator[str]) -> Iterator[Verdict]:
        for name in lines:
            line = next(lines, None)
            yield Verdict(*json.loads(line)) if line else Verdict(name.strip(), "ends its process")

    try:
        with open(ours) as lines:
            yield read(lines)
    finally:
        process_tree.send([pid, *process_tree.descendants(pid)], signal.SIGKILL)
        os.waitpid(pid, 0)


class _Trial:
    """Its hooks are never removed, as this process is thrown away."""

    def __init__(self, lesson: Lesson, state: TemplateState, load: Callable[[str], Library]) -> None:
        self._lesson, self._state, self._load = lesson, state, load
        self._folder = os.path.join(os.getcwd(), "")
        self._objections: list[str] = []
        self._is_unknown = self._uses_folder = False
        self._unknown = preloaded.learnt - state.packages
        # The packages that the import in hand has asked for, as they were when it first did.
        self._contents: dict[str, _Contents] = {}
        self._loaded: set[str] = set()
        sys.meta_path.insert(0, self)
        self._spy(builtins, "__import__", self._importing)
        self._spy(importlib, "import_module", self._importing)
        sys.addaudithook(self._audit)
        self._spy(os, "urandom", self._draws)
        self._spy(random, "_urandom", self._draws)
        self._spy(random.Random, "seed", self._seeds)
        for owner, name in ((os, "getpid"), (time, "time"), (time, "time_ns")):
            self._spy(owner, name, self._asks_when)
        self._spy(os, "getcwd", partial(self._looks_at, ""))
        self._spy(os, "stat", self._looks_at)

    def _spy(self, owner: Any, name: str, notice: Callable[..., object]) -> None:
        original = getattr(owner, name)

        def spied(*arguments: Any, **keywords: Any) -> Any:
            if self._is_unknown:
                notice(*arguments, **keywords)
            return original(*arguments, **keywords)

        setattr(owner, name, spied)

    def _importing(self, name: str, *_: object, **__: object) -> None:
        if (package := top(name)) in self._loaded and package not in self._contents:
            self._contents[package] = _contents(package)

    def _draws(self, *_: object) -> None:
        self._objections.append("draws a random seed")

    def _seeds(self, generator: object, a: object = None, version: int = 2) -> None:
        if a is None:
            self._draws()

    def _asks_when(self) -> None:
        if sys._getframe(2).f_code.co_name == "<module>":
            self._objections.append("notes the time or its process")

    def _looks_at(self, path: object, **_: object) -> None:
        self._uses_folder |= isinstance(path, str | os.PathLike) and not os.path.isabs(path)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and type(path := arguments[0]) is not int and not arguments[2] & os.O_ACCMODE:
            path = os.path.join(self._folder, os.fsdecode(path))
            is_near = path.startswith(self._folder) and "/." not in os.path.dirname(
                path[len(self._folder) - 1 :]
            )
            if self._is_unknown and is_near and not (path.startswith(_INSTALLED) or "-packages/" in path):
                self._objections.append(f"reads {path}")

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Stop an import before it runs any of the user's code, or brings in another framework."""
        spec = None if path else PathFinder.find_spec(name)
        if name in self._lesson.own or (spec and spec.origin and not modules.is_installed(name, spec.origin)):
            self._objections.append(f"imports your {name}")
        elif name in self._state.refused or (spec and name in modules.FAMILIES):
            # Many libraries only ask whether a framework is installed.
            if "_find_and_load_unlocked" not in (sys._getframe(level).f_code.co_name for level in (1, 2)):
                return
            self._objections.append(f"imports {name}")
        else:
            return
        raise ImportError(name)

    def judge(self, name: str) -> Verdict:
        self._objections, self._uses_folder = [], False
        began, is_unknown = time.process_time(), not modules.is_known(name)
        if "." not in name:
            found = importlib.util.find_spec(name)
            if getattr(found, "origin", None) != self._lesson.modules[name]:
                return Verdict(name, "lies in a folder that the job adds")
        resources, before = _resources(), _process_state() if is_unknown else {}
        self._contents = {name: _contents(name) for name in ("sys", "builtins") if is_unknown}
        unknown = self._modules_of(self._unknown) if is_unknown else []
        held = [Held.of(module, key, True) for module in unknown for key in namespace(module)]
        self._loaded = set(sys.modules)
        gc.freeze()
        native = fast_exit.libraries_loaded()
        self._is_unknown = is_unknown
        try:
            library = self._load(name)
        except BaseException as error:
            return Verdict(name, next(iter(self._objections), f"raises {type(error).__name__}"))
        finally:
            self._is_unknown = False
        objections, seconds = self._objections, time.process_time() - began
        if (
            getattr(namespace(sys.modules.get(name)).get("__spec__"), "origin", None)
            != self._lesson.modules[name]
        ):
            objections.append("finds another file outside a job")
        objections += (f"reads {each}, which the job sets" for each in self._read(library, is_unknown))
        objections += (f"keeps {kind}" for kind, now in _resources().items() if now - resources[kind])
        if self._state.checked().problem:
            objections.append("starts a framework or a device")
        if is_unknown:
            after = _process_state()
            objections += (f"changes {what}" for what, value in before.items() if after[what] != value)
            held += (each for contents in self._contents.values() for each in _replaced(contents))
            objections += (f"changes {each}" for each in held if _has_changed(each))
            self._unknown |= {each for each in library.loaded if "." not in each}
        teardown = is_unknown and fast_exit.has_finalisers(self._state.packages)
        is_native = is_unknown and native != fast_exit.libraries_loaded()
        return Verdict(name, next(iter(objections), None), seconds, self._uses_folder, teardown, is_native)

    def _read(self, library: Library, is_unknown: bool) -> Iterator[str]:
        new = {name for name in library.loaded if "." not in name}
        yield from (name for name in self._lesson.variables if name in library.variables)
        for name in self._lesson.set_by_job:
            if (is_unknown and library.lists_variables) or new & import_variables.readers(name):
                yield name

    @staticmethod
    def _modules_of(packages: set[str]) -> list[ModuleType]:
        packages = packages - sys.stdlib_module_names
        return [each for name, each in list(sys.modules.items()) if top(name) in packages] if packages else []


def _has_changed(held: Held) -> bool:
    return not (held.name.startswith("__") and isinstance(held.owner, ModuleType)) and not held.is_intact()


def _resources() -> dict[str, set[Any]]:
    """What a fork would lose, or share between jobs."""
    if len(os.listdir("/proc/self/task")) > 1:  # OpenBLAS ends its threads at a fork, and starts them anew.
        os.waitpid(os.fork() or os._exit(0), 0)
    threads = set()
    for path in glob("/proc/self/task/*/comm"):
        with suppress(OSError):
            threads |= set() if Path(path).read_text().startswith("jemalloc") else {path}
    return {
        "a thread": threads | set(threading.enumerate()),
        "a file or socket open": set(os.listdir("/dev/fd")),
        "a process": set(process_tree.children(os.getpid())),
    }


def _process_state() -> dict[str, Any]:
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    return {
        "Python's random numbers": random.getstate(),
        "NumPy's random numbers": numpy and pickle.dumps(numpy.get_state()),
        "PyTorch's random numbers": torch and torch.get_rng_state().tolist(),
        "the environment": dict(os.environ),
        "the import path": list(sys.path),
        "the folder": os.getcwd(),
        "a signal's handler": [signal.getsignal(number) for number in signal.valid_signals()],
        "the logging": (logging.root.level, list(logging.root.handlers)),
        **preloaded.library_settings(sys.modules.keys()),
    }


def _contents(package: str) -> _Contents:
    """Each of its modules and their classes, with a copy of its variables."""
    found: dict[int, tuple[Any, dict[str, Any]]] = {}
    for module in [module for name, module in list(sys.modules.items()) if top(name) == package]:
        found[id(module)] = module, (variables := dict(namespace(module)))
        for value in variables.values():
            if issubclass(type(value), type) and id(value) not in found:
                found[id(value)] = value, dict(namespace(value))
    return list(found.values())


def _replaced(contents: _Contents) -> Iterator[Held]:
    """Leaves out caches: what was None, and the standard library's plain values."""
    for owner, before in contents:
        now = namespace(owner)
        for name in [name for name, value in before.items() if now.get(name, value) is not value]:
            home = top(str(before.get("__name__") or before.get("__module__")))
            is_plain = home in sys.stdlib_module_names and owner is not sys and not callable(before[name])
            if before[name] is not None and not is_plain:
                yield Held(owner, name, before[name], None)
