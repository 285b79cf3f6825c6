"""Lists the modules and configuration files near a worker, which a job may turn out to use."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from isorun.core import file_kinds
from isorun.store.folders import LEDGER_FILE, MANIFEST_FILE
from isorun.system import modules

_MAX_MODULES = 2000
_MAX_ENTRIES = 2000
_MAX_FOLDERS = 500
_SETTINGS = re.compile("conf|cfg|param|setting", re.IGNORECASE)
# A file's name and, if the code is opening it to read, what shows that.
_JSON_NAME = re.compile(
    rb"""(open\(|read_json\()?["'](?:[^\s"']{0,999}/)?([^\s"'/]{1,255}\.json)["']"""
    rb"""(\)\.read_|\)|, *["']r[bt]?["']|, *encoding)?"""
)
_NOT_THE_PROJECTS = {LEDGER_FILE, MANIFEST_FILE, "pyvenv.cfg", "conda-meta"}


def files_near(roots: Sequence[str], texts: Iterable[bytes]) -> list[str]:
    """Those in these folders, in their subfolders, and in packages and configuration folders below those."""
    return list(islice(dict.fromkeys(_walk(roots, _only_read(texts))), _MAX_MODULES))


def _only_read(texts: Iterable[bytes]) -> set[str]:
    """The names of the JSON files that this code reads, and does nothing else with."""
    names: dict[bool, set[str]] = {True: set(), False: set()}
    for opens, name, after in (
        each for text in texts if b".json" in text for each in _JSON_NAME.findall(text)
    ):
        names[after == b").read_" or bool(opens and after)].add(os.fsdecode(name))
    return names[True] - names[False]


def _is_for_settings(path: str, depth: int) -> bool:
    return bool(_SETTINGS.search("/".join(path.split("/")[-depth - 1 :])))


def _is_wanted(path: str, named: set[str]) -> bool:
    """JSON is as often a result as a configuration. `named` are those that the code only reads."""
    if path.endswith(".json"):
        return _is_for_settings(path, 1) or os.path.basename(path) in named
    return path.endswith(".py") or file_kinds.is_configuration(path)


def _walk(roots: Sequence[str], named: set[str]) -> Iterator[str]:
    waiting = [(root, 0) for root in roots]
    for folder, depth in islice(waiting, _MAX_FOLDERS):
        with suppress(OSError), os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in islice(listing, _MAX_ENTRIES)}
            if depth and not _NOT_THE_PROJECTS.isdisjoint(entries):
                continue
            has_libraries = any(name.endswith(".dist-info") for name in entries)
            installed = modules.installed_in(folder) if has_libraries else {}
            for name, entry in sorted(entries.items()):
                if name.removesuffix(".py") in installed:
                    continue
                if _is_wanted(entry.path, named) and entry.is_file():
                    yield entry.path
                elif (
                    name.isidentifier()
                    and not file_kinds.is_passing(f"/{name}/")
                    and entry.is_dir(follow_symlinks=False)
                ):
                    holds_code = not depth or any(each.endswith(".py") for each in entries)
                    if (
                        os.path.exists(f"{entry.path}/__init__.py")
                        or (holds_code and depth < 2)
                        or _is_for_settings(entry.path, depth)
                    ):
                        waiting.append((entry.path, depth + 1))
