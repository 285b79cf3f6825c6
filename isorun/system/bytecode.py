"""Python trusts cached bytecode by its source's size and whole second, and so can miss a quick edit."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType
from typing import Any

_TWO_SECONDS = 2 * 10**9


def notice_edits() -> None:
    """From now on, compile a module from its source if that was saved just after its bytecode."""
    if "get_code" in vars(SourceFileLoader):
        return  # A run's stored code is being served, which sees to this too.
    if PathFinder in sys.meta_path and _Finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)


class _Finder:
    @staticmethod
    def find_spec(fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path, target)
        if spec and type(spec.loader) is SourceFileLoader and spec.origin and _is_doubtful(spec):
            spec.loader = _FromSource(fullname, spec.origin)
        return spec


def _is_doubtful(spec: ModuleSpec) -> bool:
    """Installers may give sources and bytecode one time, and nobody edits what they install."""
    source = spec.origin or ""
    if "-packages/" in source or spec.name.partition(".")[0] in sys.stdlib_module_names:
        return False
    with suppress(OSError):
        return 0 <= os.stat(source).st_mtime_ns - os.stat(spec.cached or "").st_mtime_ns < _TWO_SECONDS
    return False


class _FromSource(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)
