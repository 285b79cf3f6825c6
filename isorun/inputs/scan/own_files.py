"""Follows imports from a file to the rest of the user's code, wherever that lies."""

from __future__ import annotations

import importlib
import os
import sys

from isorun.inputs.scan import imports
from isorun.inputs.scan.added_paths import added_folders
from isorun.system import modules

# Past this many, the rest of the user's modules are known only once a job has loaded them.
_MAX_FILES = 500


class OwnFiles:
    """Collects the user's files that the files given to `follow` import, and the libraries that they use."""

    def __init__(self, cwd: str, import_path: list[str]) -> None:
        importlib.invalidate_caches()
        # The files imported from the same folder as a followed file, by their paths relative to it.
        self.beside: dict[str, str] = {}
        # The user's other files, by module name.
        self.elsewhere: dict[str, str] = {}
        # The names that lead to none of the user's files, in the order of their imports.
        self.libraries: dict[str, None] = {}
        self._cwd, self._import_path = cwd, import_path
        self._first: list[str] = []
        self._last: list[str] = []
        self._seen: set[str] = set()

    def follow(self, path: str, root: str, source: imports.Parsed | None = None) -> None:
        """`root` is the folder that `path` is imported from."""
        self.beside[place := os.path.relpath(path, root)] = path
        if path in self._seen:
            return
        self._seen.add(path)
        waiting, names = [(path, place)], dict[str, None]()
        # A worker's own package is its code even if it is installed.
        own_package = place.partition(os.sep)[0].removesuffix(".py")
        for file, place in waiting:
            parsed = source if source and file == path else imports.parse(file, strict=False)
            new = dict.fromkeys(imports.imported_names(parsed, place.split(os.sep)[:-1]))
            wanted = [name for name in new if name not in names]
            names |= new
            if modules.CHANGES_PATH.search(parsed.text):
                first, last = added_folders(parsed.tree, file, self._cwd)
                self._first[:0], self._last[len(self._last) :] = first, last
                wanted = list(names)
            for name in wanted:
                if (found := self._find(name, root, own_package)) is None:
                    self.libraries[name] = None
                elif found not in self._seen and len(self._seen) < _MAX_FILES:
                    self._seen.add(found)
                    waiting.append((found, relative := modules.relative_file(name, found)))
                    if found == os.path.join(root, relative):
                        self.beside[relative] = found
                    else:
                        self.elsewhere[name] = found

    def _find(self, name: str, root: str, own_package: str) -> str | None:
        top = name.partition(".")[0]
        is_elsewhere = top not in sys.stdlib_module_names and top not in modules.PRELOADABLE
        folders = [*self._first, root, *self._import_path] if is_elsewhere else [root]
        path = modules.module_file(name, folders, installed=is_elsewhere)
        if not (path := path or (self._last and modules.module_file(name, self._last, False)) or None):
            return None
        if modules.import_folder(name, path) == root and top != "isorun":
            installed = top in modules.installed_in(root) or os.path.basename(root).endswith("-packages")
            return path if top == own_package or not installed else None
        return None if modules.is_library(name, path) else os.path.abspath(path)
