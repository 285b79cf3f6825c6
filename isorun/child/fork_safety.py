"""Detects when a forked child would behave differently from a new interpreter, so that it can exec."""

from __future__ import annotations

import ctypes
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from glob import glob
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import Any

from isorun.child import frameworks
from isorun.core import import_variables

_CUDA_WAIT = 120
_CUDA_NO_DEVICE = 100
# The modules that a change to os.environ passes through.
_ENVIRON_MODULES = (__name__, "os", "collections.abc", "_collections_abc", "isorun.child.devices")
_TPU_FILES = re.compile(r"libtpu_lockfile|^/dev/(?:accel|vfio/)\d")


@dataclass(frozen=True)
class TemplateState:
    """What a child inherits from its template."""

    # Top-level modules that it imported for the worker.
    packages: frozenset[str]
    # Why forking from this template is unsafe, if it is.
    problem: str | None

    @classmethod
    def after_importing(cls, modules: set[str], problem: str | None) -> TemplateState:
        return cls(frozenset(name for name in modules if "." not in name), problem)

    def checked(self) -> TemplateState:
        """Look for a framework runtime that has started. Its threads and devices do not survive a fork."""
        if self.problem or not self.packages:
            return self
        try:
            if started := frameworks.started_runtime():
                return replace(self, problem=f"{started}'s runtime started in the template")
        except frameworks.ChangedInternalsError as error:
            return replace(self, problem=f"isorun cannot tell whether forking is safe, as {error.cause}")
        if any(_TPU_FILES.search(os.path.realpath(link)) for link in glob("/proc/self/fd/*")):
            return replace(self, problem="an import takes the TPU's lock")
        with suppress(OSError):
            # An import may load the driver's library, which does no harm until CUDA starts.
            if b"/dev/nvidia" in Path("/proc/self/maps").read_bytes():
                return replace(self, problem="CUDA started in the template")
        return self

    def obstacle(self, folders: list[str]) -> str | None:
        """Return why a worker that imports from `folders` needs a new interpreter, or None."""
        endings = [*all_suffixes(), f"{os.sep}__init__.py"]
        found: set[str] = set()
        for folder in folders:
            with suppress(OSError):
                names = {entry.split(".")[0] for entry in os.listdir(folder)}
                for name in (names & self.packages) - found:
                    loaded = getattr(sys.modules.get(name), "__file__", None) or ""
                    paths = (os.path.join(folder, name + ending) for ending in endings)
                    if path := next(filter(os.path.isfile, paths), None):
                        if os.path.realpath(path) != os.path.realpath(loaded):
                            return f"{path} has the name of a module that the template imported"
                        found.add(name)
        return None


def cuda_obstacle() -> str | None:
    """Try to start CUDA in a throwaway fork of this process. Return the reason for exec if that fails."""
    if not (pid := os.fork()):
        status = 0
        try:
            signal.alarm(_CUDA_WAIT)
            status = ctypes.CDLL("libcuda.so.1").cuInit(0)
        finally:
            # A new interpreter would find no library or no device either.
            os._exit(0 if status == _CUDA_NO_DEVICE else min(status, 255))
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return "CUDA fails to start in a forked child" if code else None


def watch_environment(
    packages: frozenset[str], too_late: Callable[[], bool], restart: Callable[[str], None]
) -> None:
    """Call `restart` if the worker changes a variable that one of the template's `packages` has read."""
    pid, at_import = os.getpid(), dict(os.environ)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "os.putenv" and event != "os.unsetenv":
            return
        name = os.fsdecode(arguments[0])
        value = os.fsdecode(arguments[1]) if len(arguments) > 1 else None
        if at_import.get(name) == value or packages.isdisjoint(import_variables.readers(name)):
            return
        if os.getpid() == pid and not too_late() and _setter() not in import_variables.SELF_CONFIGURING:
            restart(f"the worker sets {name}, which is read at import")

    sys.addaudithook(hook)


def _setter() -> str | None:
    """Return the package whose code is changing the environment."""
    names = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((name.partition(".")[0] for name in names if name not in _ENVIRON_MODULES), None)
