"""How a job came by a file: which folders it listed, and which names it looked for."""

from __future__ import annotations

import fnmatch
import os
import re
import sys

from isorun.system.file_journal import Search

_WILD = re.compile(r"[*?]+|\[.+?\]")


class Searches:
    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._listed: set[str] = set()
        # The names that were looked for in each folder, and below each.
        self._within: dict[str, set[str]] = {}
        self._below: dict[str, set[str]] = {}

    def listing(self, folder: str) -> None:
        self._listed.add(folder)

    def searching(self, pattern: str) -> None:
        folder, name = os.path.split(re.sub(r"\*+", "*", _WILD.sub("*", pattern)))
        top = os.path.dirname(folder.partition("*")[0])
        (self._below.setdefault(top, set()) if "*" in folder else self._within.setdefault(folder, set())).add(
            name
        )

    def of(self, path: str) -> Search | None:
        (folder, file), alike = os.path.split(path), f"*{os.path.splitext(path)[1]}"
        # Python lists the folders that it imports from.
        own = set(map(os.path.abspath, (self._cwd, *sys.path)))
        names, top, levels = set(self._within.get(folder, ())), folder, None
        is_walked = True
        for level in range(folder.count("/")):
            names |= self._below.get(top, set())
            is_walked &= top in self._listed and top not in own
            if top not in own and (top in self._below or (level and is_walked)):
                levels = level
            top = os.path.dirname(top)
        found = [name for name in names if fnmatch.fnmatchcase(file, name)]
        if wild := [name for name in found if "*" in name and name.strip("*.")]:
            return Search(min(wild, key=len), levels, True)
        is_listed = folder in self._listed and folder not in own and not names
        return Search(alike, levels, False) if found or is_listed else None
