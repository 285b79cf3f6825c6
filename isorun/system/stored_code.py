"""Makes this process run a run's stored files in place of the project's, under the project's own paths.

The stored files lie in a tree that mirrors absolute paths: /a/train.py is TREE/a/train.py.
"""

from __future__ import annotations

import builtins
import functools
import importlib.util
import io
import linecache
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import PosixPath
from types import CodeType
from typing import Any

from isorun.core.file_kinds import CONFIGURATION

KEPT_SUFFIXES = (".py", *CONFIGURATION)


def read(path: str) -> bytes | None:
    try:
        with io.FileIO(path) as file:
            return file.readall()
    except OSError:
        return None


def hide_frame(error: BaseException) -> None:
    """Leave the frame that has caught `error` out of its traceback. A bare `raise` must follow."""
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


class StoredCode:
    def __init__(self, tree: str, moved: Sequence[str] = ("", ""), data: str | None = None) -> None:
        """`moved` is a folder, and its path when the files were stored. `data` is never served."""
        self.tree, self._moved, self._data = tree, moved, f"{data}/"
        self._listings: dict[str, frozenset[str]] = {}
        self._open, self._get_code = io.open, SourceFileLoader.get_code
        self._shows_lines = False
        # The files of any suffix whose reading `opening` may divert.
        self._saved: set[str] = set()

    def original(self, path: str) -> str:
        now, then = self._moved
        return then + path[len(now) :] if f"{path}/".startswith(f"{now}/") else path

    def copy_of(self, path: str, module: str | None = None) -> str | None:
        """The stored file that stands for this absolute path."""
        copy = self.tree + self.original(path)
        return copy if os.path.isfile(copy) and not f"{path}/".startswith(self._data) else None

    def may_be_edited(self, path: str) -> bool:
        """Whether a module that is not stored is the user's, so that its bytecode may be stale."""
        return False

    def install(self) -> None:
        """For the rest of the process."""
        self._shows_lines = True
        self._patch()

    @contextmanager
    def serving(self) -> Iterator[None]:
        before = (builtins.open, io.open, io.open_code, vars(SourceFileLoader).get("get_code"))
        self._patch()
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            builtins.open, io.open, io.open_code = before[:3]
            SourceFileLoader.get_code = before[3]  # type: ignore[method-assign,assignment]
            if before[3] is None:
                del SourceFileLoader.get_code

    def _patch(self) -> None:
        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            try:
                if (source := self._source(loader, name)) is None:
                    return self._get_code(loader, name)
                return self._cached(loader, name, source) or loader.source_to_code(source, loader.path)
            except BaseException as error:
                hide_frame(error)
                raise

        open_code = io.open_code
        io.open_code = lambda path: open_code(self.copy_of(os.path.abspath(path)) or path)
        builtins.open = io.open = _Open(self, self._open)
        SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]
        place = sys.meta_path.index(PathFinder) if PathFinder in sys.meta_path else len(sys.meta_path)
        sys.meta_path.insert(place, self)

    def opening(self, path: str, mode: str) -> Any:
        """The `opener` for a call of `open`, if it needs one."""
        if not path.endswith(KEPT_SUFFIXES) or mode.strip("rbt"):
            return None
        if copy := self.copy_of(path := os.path.abspath(path)):
            if path.endswith(".py"):
                self._remember_lines(path, read(copy) or b"")
            return lambda _, flags: os.open(copy, flags)
        return None

    def _source(self, loader: SourceFileLoader, name: str) -> bytes | None:
        if (copy := self.copy_of(os.path.abspath(loader.path), name)) is None:
            return read(loader.path) if self.may_be_edited(loader.path) else None
        if (source := read(copy)) is not None:
            self._remember_lines(loader.path, source)
        return source

    def _remember_lines(self, path: str, source: bytes) -> None:
        """Tracebacks and `inspect` then show the lines that run."""
        if self._shows_lines:
            with suppress(SyntaxError, ValueError):
                text = source.decode() if source.isascii() else importlib.util.decode_source(source)
                lines = io.StringIO(text, newline=None).readlines()
                linecache.cache[path] = (len(source), None, lines, path)

    def _cached(self, loader: SourceFileLoader, name: str, source: bytes) -> CodeType | None:
        """Python's own bytecode serves as long as the project's file is the stored one."""
        if read(loader.path) != source:
            return None
        with suppress(OSError, SyntaxError, ValueError):
            cached = importlib.util.cache_from_source(loader.path)
            # Python judges bytecode by its source's size and whole second, and so can miss a quick edit.
            if os.path.exists(cached) and os.stat(cached).st_mtime_ns <= os.stat(loader.path).st_ctime_ns:
                if sys.dont_write_bytecode:
                    return None
                os.unlink(cached)
            code = self._get_code(loader, name)
            return code if read(loader.path) == source else None
        return None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        """Find a stored module, even if its file has gone."""
        last, folders = name.rpartition(".")[2], list(sys.path if path is None else path)
        portions = []
        for index, entry in enumerate(folders):
            if not isinstance(entry, str) or self._listing(entry).isdisjoint((last, f"{last}.py")):
                continue
            place = os.path.join(os.path.abspath(entry), last)
            is_package = "__init__.py" in self._listing(place)
            if not is_package and f"{last}.py" not in self._listing(entry):
                portions.append(place)
                continue
            if (earlier := PathFinder.find_spec(name, folders[:index])) and earlier.origin:
                return None
            file = f"{place}/__init__.py" if is_package else f"{place}.py"
            return importlib.util.spec_from_file_location(name, file)
        if not portions or PathFinder.find_spec(name, path) or any(map(os.path.isdir, portions)):
            return None
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = portions
        return spec

    def _listing(self, folder: str) -> frozenset[str]:
        folder = folder if folder.startswith("/") else os.path.abspath(folder)
        if (names := self._listings.get(folder)) is None:
            try:
                names = frozenset(os.listdir(self.tree + self.original(os.path.normpath(folder))))
            except OSError:
                names = frozenset()
            self._listings[folder] = names
        return names


class _Open:
    """Stands in for `open`. Like it, and unlike a function, it does not become a method in a class."""

    def __init__(self, code: StoredCode, original: Any) -> None:
        functools.update_wrapper(self, original)
        self.__module__, self._opening, self._original = "io", code.opening, original
        self._saved = code._saved

    def __call__(self, file: Any, mode: str = "r", *more: Any, **keywords: Any) -> Any:
        try:
            file = str(file) if type(file) is PosixPath else file
            # A job may open each of its images in each epoch.
            if (
                mode == "rb"
                and type(file) is str
                and not (more or keywords or self._saved or file.endswith(KEPT_SUFFIXES))
            ):
                return self._original(file, mode)
            path = file if type(file) is str else os.fspath(file) if isinstance(file, os.PathLike) else None
            plain = type(path) is str and type(mode) is str and len(more) < 6 and "opener" not in keywords
            if plain and (opener := self._opening(path, mode)):  # type: ignore[arg-type]
                keywords["opener"] = opener
            return self._original(file, mode, *more, **keywords)
        except BaseException as error:
            hide_frame(error)
            raise

    def __reduce__(self) -> str:
        return "open"
