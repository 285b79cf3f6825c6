"""Finds Python modules without importing them."""

from __future__ import annotations

import importlib.util
from importlib.machinery import PathFinder

# Libraries that are slow to import, and start nothing at import that a fork would break.
NUMERIC = frozenset({"numpy", "scipy", "pandas", "sklearn", "h5py", "PIL"})
PRELOADABLE = NUMERIC | {"tensorflow", "keras", "torch", "jax"}


def module_file(name: str, folders: list[str], installed: bool = True) -> str | None:
    """The source of a module in `folders` or, with `installed`, anywhere on the import path."""
    top, *rest = name.split(".")
    spec = PathFinder.find_spec(top, folders)
    if spec is None and installed:
        try:
            spec = importlib.util.find_spec(top)
        except (ImportError, ValueError):
            return None
    for part in rest:
        if spec is None or not spec.submodule_search_locations:
            return None
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    return spec.origin if spec and spec.origin and spec.origin.endswith(".py") else None
