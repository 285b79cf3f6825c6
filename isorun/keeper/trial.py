"""Tries imports in a throwaway copy of the template, to find those that each job must make for itself."""

from __future__ import annotations

import builtins
import gc
import importlib.util
import json
import locale
import logging
import os
import pickle
import random
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from glob import glob
from importlib.machinery import PathFinder
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from isorun.child import fast_exit, preloaded
from isorun.child.contents import Contents
from isorun.child.fork_safety import TemplateState
from isorun.child.preloaded import Held, Library
from isorun.core import import_variables
from isorun.core.messages import Lesson
from isorun.system import modules, process_tree
from isorun.system.modules import namespace, top

_Contents = list[tuple[Any, dict[str, Any]]]
_LONGEST_IMPORT = 120
_INSTALLED = (f"{sys.prefix}/", f"{sys.base_prefix}/", f"{Path(__file__).parents[1]}/")
# Their answers differ from one job to the next.
_WHEN = {"getpid", "getppid", "datetime.now", "datetime.utcnow", "datetime.today", "date.today"}
_WHEN |= {"localtime", "gmtime", "strftime", "ctime"}
_WHEN |= {clock + unit for clock in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")}


class Verdict(NamedTuple):
    name: str
    # Why the template must not import it, as in "starts a thread".
    objection: str | None
    seconds: float = 0
    uses_folder: bool = False
    needs_teardown: bool = False
    is_native: bool = False
    # The files and folders that it looked at, and the top-level modules that it asked for.
    paths: Sequence[str] = ()
    asked: Sequence[str] = ()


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
        self._paths, self._asked = set[str](), set[str]()
        self._unknown = state.unknown
        self._held: dict[str, Contents] = {}
        self._argv = vars(sys).pop("argv")
        vars(sys)["__getattr__"] = self._missing_from_sys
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

    def _missing_from_sys(self, name: str) -> list[str]:
        if name != "argv":
            raise AttributeError(f"module 'sys' has no attribute {name!r}")
        if self._is_unknown:
            self._objections.append("reads the command line")
        argv: list[str] = self._argv
        return argv

    def _profile(self, frame: FrameType, event: str, function: Any) -> None:
        is_asking = event == "c_call" and function.__qualname__ in _WHEN
        if is_asking and not modules.is_known(str(frame.f_globals.get("__name__"))):
            self._objections.append("notes the time or its process")

    def _looks_at(self, path: object, ending: str = "", **_: object) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            name = os.fsdecode(path) + ending
            self._uses_folder |= not os.path.isabs(name)
            if not (name.startswith((*_INSTALLED, "/proc/", "/sys/", "/dev/")) or "-packages/" in name):
                self._paths.add(name)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        is_looking = self._is_unknown and event in ("open", "os.listdir", "os.scandir")
        if is_looking and not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
            self._looks_at(arguments[0] or ".", "" if event == "open" else "/")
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
        self._asked.add(top(name))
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
        for package in self._unknown - self._held.keys() if is_unknown else ():
            self._held[package] = Contents(package, self._unknown)
        self._paths, self._asked = set(), set()
        self._loaded = set(sys.modules)
        gc.freeze()
        native = fast_exit.libraries_loaded()
        self._is_unknown = is_unknown
        try:
            sys.setprofile(self._profile if is_unknown else None)
            library = self._load(name)
        except BaseException as error:
            return Verdict(name, next(iter(self._objections), f"raises {type(error).__name__}"))
        finally:
            sys.setprofile(None)
            self._is_unknown = False
        objections, seconds = self._objections, time.process_time() - began
        if (
            getattr(namespace(sys.modules.get(name)).get("__spec__"), "origin", None)
            != self._lesson.modules[name]
        ):
            objections.append("finds another file outside a job")
        objections += (f"reads {each}, which the job sets" for each in self._read(library))
        objections += (f"keeps {kind}" for kind, now in _resources().items() if now - resources[kind])
        if self._state.checked().problem:
            objections.append("starts a framework or a device")
        if is_unknown:
            after = _process_state()
            objections += (f"changes {what}" for what, value in before.items() if after[what] != value)
            held = (each for contents in self._contents.values() for each in _replaced(contents))
            objections += (f"changes {each}" for each in held if _has_changed(each))
            objections += (f"changes {each}" for each, was in self._held.items() if not was.is_intact())
            objections += ["reads the whole environment"] if library.lists_variables else []
            self._unknown |= {each for each in library.loaded if "." not in each} - sys.stdlib_module_names
            self._held = {each: was for each, was in self._held.items() if each not in library.packages}
        teardown = is_unknown and fast_exit.has_finalisers(self._state.packages)
        is_native = is_unknown and native != fast_exit.libraries_loaded()
        objection, asked = next(iter(objections), None), [*self._asked, *self._contents]
        return Verdict(
            name, objection, seconds, self._uses_folder, teardown, is_native, [*self._paths], asked
        )

    def _read(self, library: Library) -> Iterator[str]:
        new = {name for name in library.loaded if "." not in name}
        yield from (name for name in self._lesson.variables if name in library.variables)
        yield from (name for name in self._lesson.set_by_job if new & import_variables.readers(name))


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
    os.umask(mask := os.umask(0))
    return {
        "the command line": vars(sys).get("argv"),
        "a setting of the process": (sys.getrecursionlimit(), mask, locale.setlocale(locale.LC_ALL)),
        "which warnings are errors": [each for each in warnings.filters if each[0] == "error"],
        "PyTorch's threads": torch and torch.get_num_threads(),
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
                yield Held(owner, name, before[name])
