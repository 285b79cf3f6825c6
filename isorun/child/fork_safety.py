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
from functools import partial
from glob import glob
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import Any, NamedTuple

from isorun.child import frameworks, preloaded
from isorun.core import import_variables
from isorun.system.modules import is_known

_CUDA_WAIT = 120
_CUDA_NO_DEVICE = 100
# The modules that a change to os.environ passes through.
_ENVIRON_MODULES: tuple[str, ...] = (
    __name__,
    "os",
    "collections.abc",
    "_collections_abc",
    "isorun.child.devices",
)
_ENVIRON_MODULES += ("isorun.keeper.learning",)
_SET_EARLIER = "Set it in your shell, or to a constant at the top of the worker, before its imports"
_TPU_FILES = re.compile(r"libtpu_lockfile|^/dev/(?:accel|vfio/)\d")


class Obstacle(NamedTuple):
    """Why a job needs a new interpreter. Later jobs do not, if a template without `culprit` would do."""

    reason: str | None
    culprit: str | None = None


@dataclass(frozen=True)
class TemplateState:
    """What a child inherits from its template."""

    # Top-level modules that it imported for the worker.
    packages: frozenset[str]
    # Why forking from this template is unsafe, if it is.
    problem: str | None
    # The modules that it must not learn, and the first of them that makes jobs slow, with the cause.
    refused: frozenset[str] = frozenset()
    slow: str | None = None

    @classmethod
    def after_importing(cls, modules: set[str], problem: str | None) -> TemplateState:
        return cls(frozenset(name for name in modules if "." not in name), problem)

    @property
    def unknown(self) -> set[str]:
        """The learnt packages that no known library brought in."""
        return preloaded.learnt - self.packages - sys.stdlib_module_names

    def checked(self) -> TemplateState:
        """Look for a framework runtime that has started. Its threads and devices do not survive a fork."""
        if self.problem:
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

    def obstacle(self, folders: list[str]) -> Obstacle | None:
        """Return why a worker that imports from `folders` needs a new interpreter, or None."""
        endings = [*all_suffixes(), f"{os.sep}__init__.py"]
        found: set[str] = set()
        for folder in folders:
            with suppress(OSError):
                names = {entry.split(".")[0] for entry in os.listdir(folder)}
                for name in (names & (self.packages | preloaded.learnt)) - found:
                    loaded = getattr(sys.modules.get(name), "__file__", None) or ""
                    paths = (os.path.join(folder, name + ending) for ending in endings)
                    if path := next(filter(os.path.isfile, paths), None):
                        if os.path.realpath(path) != os.path.realpath(loaded):
                            reason = f"{path} has the name of a module that the template imported. Rename it"
                            return Obstacle(reason, name if name in preloaded.learnt else None)
                        found.add(name)
        return None


def cuda_obstacle() -> Obstacle | None:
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
    return Obstacle("CUDA fails to start in a forked child") if code else None


def watch(
    packages: frozenset[str], too_late: Callable[[], bool], restart: Callable[[Obstacle], None]
) -> set[str]:
    """Call `restart` if the job does something that an import in the template should have seen.

    Returns the names of the variables that the job sets, as they come.
    """
    pid, at_import, changed = os.getpid(), dict(os.environ), set[str]()

    def setting(original: Callable[..., None], *arguments: Any) -> None:
        name, value = (*map(os.fsdecode, arguments), None)[:2]
        assert name is not None
        if (name in changed or at_import.get(name) != value) and (
            setter := environment_user()
        ) not in import_variables.SELF_CONFIGURING:
            changed.add(name)
            readers = sorted(packages & import_variables.readers(name))
            if readers and at_import.get(name) != value and os.getpid() == pid and not too_late():
                path = getattr(sys.modules.get(setter), "__file__", None) or ""
                who = setter if "-packages/" in path else "the worker"
                reason = f"{who} sets {name}, which {readers[0]} reads at import. {_SET_EARLIER}"
                restart(Obstacle(reason, readers[0] if preloaded.learnt.issuperset(readers) else None))
        original(*arguments)

    def importing(library: preloaded.Library) -> None:
        if os.getpid() != pid or (too_late() and is_known(library.name)):
            return
        if difference := library.difference(changed):
            reason = f"the worker {difference} before it imports {library.name}"
            restart(
                Obstacle(reason, library.name) if library.learnt else Obstacle(f"{reason}. {_SET_EARLIER}")
            )

    os.putenv, os.unsetenv = partial(setting, os.putenv), partial(setting, os.unsetenv)
    preloaded.watch(importing)
    return changed


def environment_user() -> str:
    """Return the package whose code is changing or listing the environment."""
    names = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((name.partition(".")[0] for name in names if name not in _ENVIRON_MODULES), "")
