"""Finds Python modules without importing them, and tells the user's own code from installed libraries."""

from __future__ import annotations

import functools
import importlib.util
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from typing import Any

# The libraries that isorun knows to be safe to fork. The template imports those that a worker names
# before its first job, and learns any other from the jobs.
NUMERIC = frozenset({"numpy", "scipy", "pandas", "sklearn", "h5py", "PIL"})
PRELOADABLE = NUMERIC | {"tensorflow", "keras", "tf_keras", "torch", "jax"}
PRELOADABLE |= {"lightning", "pytorch_lightning", "transformers", "xgboost", "lightgbm"}
# Frameworks in one family import each other. One from another family, imported first, can change or crash it.
FAMILIES = {
    "keras": "tensorflow",
    "tf_keras": "tensorflow",
    "tensorflow": "tensorflow",
    "torch": "torch",
    "jax": "jax",
}
# What `Job` imports when a worker uses these methods.
NEEDED_BY_JOB = {"split": "sklearn.model_selection", "save_oof": "numpy", "cache": "numpy", "hp": "keras"}
# These are libraries even when they are installed from a checkout.
_NEVER_THE_USERS = PRELOADABLE | {"isorun", "isorun_workers", "__main__", "__mp_main__"}
_LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# Matches source that may change the import path.
CHANGES_PATH = re.compile(rb"sys\.path\b|addsitedir|from\s+sys\s+import\s.*\bpath\b")


def top(name: str) -> str:
    return name.partition(".")[0]


def is_known(name: str) -> bool:
    return top(name) in PRELOADABLE or top(name) in sys.stdlib_module_names or top(name) == "isorun"


def is_installed(name: str, origin: str) -> bool:
    """Whether the template may import this module. A built-in worker counts as the user's code."""
    if top(name) in ("isorun_workers", "__main__", "__mp_main__"):
        return False
    return origin in ("built-in", "frozen") or is_library(name, origin)


def namespace(owner: object) -> Mapping[str, Any]:
    """A module's or a class's variables. Unlike `vars`, this wakes no module that loads lazily."""
    read: Any = type.__getattribute__ if issubclass(type(owner), type) else object.__getattribute__
    try:
        variables: Mapping[str, Any] = read(owner, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return variables


def module_file(name: str, folders: list[str], installed: bool = True) -> str | None:
    """The source of a module in `folders` or, with `installed`, anywhere on the import path."""
    top, *rest = name.split(".")
    spec = PathFinder.find_spec(top, [*folders, *sys.path] if installed else folders)
    if installed and not (spec and spec.origin):
        with suppress(ImportError, ValueError):  # An editable install may have a finder of its own.
            found = importlib.util.find_spec(top)
            spec = found if found and (found.origin or not spec) else spec
    for part in rest:
        if spec is None or not spec.submodule_search_locations:
            return None
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    return spec.origin if spec and spec.origin and spec.origin.endswith(".py") else None


def relative_file(name: str, path: str) -> str:
    """Where the module's file lies below a folder of the import path, as in forecast/prep.py."""
    return name.replace(".", os.sep) + ("/__init__.py" if path.endswith("/__init__.py") else ".py")


def module_name(relative: str) -> str:
    """The inverse of `relative_file`."""
    return relative.removesuffix(".py").removesuffix("/__init__").replace(os.sep, ".")


def import_folder(name: str, path: str) -> str:
    """The folder that holds the module's top-level package, or the module itself if it is in none."""
    for _ in relative_file(name, path).split(os.sep):
        path = os.path.dirname(path)
    return path


def is_library(name: str, path: str) -> bool:
    """Whether the module `name`, whose file is `path`, was installed and is not the user's to edit."""
    top = name.partition(".")[0]
    if top in _NEVER_THE_USERS or path.startswith(_STANDARD_LIBRARY):
        return True
    return any(part in path for part in _LIBRARY_FOLDERS) or top in installed_in(import_folder(name, path))


def installed_in(folder: str) -> dict[str, str]:
    """What pip has installed in a folder, as under --target: each top-level name with its file or folder.

    An editable install records only a pointer to its sources, so those remain the user's code.
    """
    try:
        return _recorded(folder, os.stat(folder).st_mtime_ns)
    except OSError:
        return {}


@functools.lru_cache(maxsize=64)
def _recorded(folder: str, modified: int) -> dict[str, str]:
    entries = set()
    for record in (name for name in os.listdir(folder) if name.endswith(".dist-info")):
        with suppress(OSError), open(os.path.join(folder, record, "RECORD"), errors="replace") as lines:
            entries |= {line.partition(",")[0].partition("/")[0] for line in lines}
    entries -= {"", "..", "bin", "__pycache__"}
    return {entry.removesuffix(".py"): os.path.join(folder, entry) for entry in entries}


def is_built_in(folder: str) -> bool:
    """Whether this is the folder of isorun's own workers."""
    found = importlib.util.find_spec("isorun_workers")
    return bool(found and found.origin and os.path.dirname(found.origin) == folder)
