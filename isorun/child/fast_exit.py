"""Ends a forked child without the interpreter's teardown, which takes half a second with TensorFlow loaded.

Teardown is skipped only when it could not write anything. Threads are joined and exit handlers run as
usual. If the job left an open file, a finaliser or a new extension module, the exit is a normal one.
"""

from __future__ import annotations

import atexit
import ctypes
import fcntl
import gc
import io
import itertools
import os
import stat
import sys
import threading
import types
import weakref
from contextlib import suppress
from typing import Any, NoReturn

from isorun.child import preloaded
from isorun.system.process_tree import libc

# The finalisers of these modules only free memory or close descriptors, which are checked separately.
_PLAIN_MODULES = frozenset({"_io", "io", "_socket", "socket", "posix", "_ctypes", "isorun"})
_WRITERS = frozenset({io.TextIOWrapper, io.BufferedWriter})
_Visitor = ctypes.PYFUNCTYPE(ctypes.c_int)
_GENERATORS = {types.GeneratorType: "gi", types.CoroutineType: "cr", types.AsyncGeneratorType: "ag"}


def open_descriptors() -> set[int]:
    """Return the files, pipes and sockets that are open for writing."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            mode = os.fstat(descriptor).st_mode
            writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            if writable and (stat.S_ISREG(mode) or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
                found.add(descriptor)
    return found


def libraries_loaded() -> int | None:
    """Return how many shared libraries this process has loaded, if the loader can tell."""
    visits = itertools.count()
    if hasattr(libc, "dl_iterate_phdr"):
        libc.dl_iterate_phdr(_Visitor(lambda: 0 * next(visits)), None)  # 0 goes on.
    return next(visits) or None


def exit_child(exit_code: int, ours: set[int], packages: frozenset[str], libraries: int | None) -> NoReturn:
    """Exit. `ours` are isorun's own descriptors; `packages` and `libraries` are what the template loaded."""
    threading._shutdown()  # type: ignore[attr-defined]
    postponed = _postpone_unregistering()
    atexit._run_exitfuncs()
    learnt = preloaded.reached
    is_native = any(each.is_native for each in learnt) or libraries is None or libraries != libraries_loaded()
    in_full = open_descriptors() - ours or any(e.needs_teardown for e in learnt) or has_finalisers(packages)
    for finaliser in postponed if in_full or is_native else ():
        with suppress(Exception):
            _, function, arguments, _ = finaliser.detach()
            function(*arguments)
    if in_full:
        preloaded.forget()
        sys.exit(exit_code)
    # The job may have made more writers for the descriptors that it was given.
    writers = [each for each in gc.get_objects() if type(each) in _WRITERS]
    for stream in (sys.stdout, sys.stderr, *writers, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    if is_native:
        libc.exit(exit_code)  # A library that the job loaded may have native exit handlers.
    libc.fflush(None)
    os._exit(exit_code)


def _postpone_unregistering() -> list[Any]:
    """PyTorch unregisters thousands of operators at exit, which only native exit handlers could notice."""
    unregister, found = getattr(sys.modules.get("torch.library"), "_del_library", None), []
    for finaliser in reversed(list(weakref.finalize._registry)) if unregister else ():  # type: ignore[attr-defined]
        if (call := finaliser.peek()) and call[1] is unregister:
            finaliser.atexit = False
            found.append(finaliser)
    return found


def has_finalisers(packages: frozenset[str]) -> bool:
    """Look for finalisers that the job created. The template's objects are frozen, so gc skips them."""
    trusted = _PLAIN_MODULES | (packages - sys.stdlib_module_names)
    objects = gc.get_objects()
    kinds = set(map(type, objects))
    for kind in kinds - _GENERATORS.keys():
        owner = next((base for base in kind.__mro__ if "__del__" in vars(base)), None)
        if owner is not None and not {_package(owner.__module__), _package(kind.__module__)} <= trusted:
            return True
    if kinds & _GENERATORS.keys():
        for generator in (item for item in objects if type(item) in _GENERATORS):
            frame = getattr(generator, _GENERATORS[type(generator)] + "_frame")
            if frame and _package(frame.f_globals.get("__name__")) not in trusted:
                return True
    return any(
        _package(vars(item).get("__name__")) not in trusted | sys.stdlib_module_names
        for item in (objects if types.ModuleType in kinds else ())
        if type(item) is types.ModuleType and str(vars(item).get("__file__")).endswith(".so")
    )


def _package(module: object) -> str:
    return str(module).partition(".")[0]
