"""Copies the user's code into a published version, so that the version never runs code from outside it."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from isorun.store.folders import LEDGER_FILE, MANIFEST_FILE, WORKER_FOLDER
from isorun.system import modules

_MAX_PACKAGE_DATA = 64 << 20

_ALIAS = '''"""Written by isorun, so that the worker can be imported by its file's name."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module({module!r})
'''

_PINNING = '''"""Written by isorun. Your file is {source}, which changes sys.path.

This runs it, and keeps its imports on the copies that were published with it.
"""


def _run():
    import sys
    from importlib.machinery import PathFinder
    from pathlib import Path

    here, folders = Path(__file__).resolve(), {folders!r}

    class PublishedCopies:
        @staticmethod
        def find_spec(name, path=None, target=None):
            if name not in folders:
                return None
            spec = PathFinder.find_spec(name, [str(here.parents[{depth}] / folders[name])])
            if spec and spec.submodule_search_locations:
                spec.submodule_search_locations = list(spec.submodule_search_locations)
            return spec

    sys.meta_path.insert(0, PublishedCopies)
    source = here.with_name({source!r})
    exec(compile(source.read_bytes(), source, "exec"), globals())


_run()
'''


def copy_code(
    folder: Path, files: Mapping[str, str], imported: Mapping[str, str], module: str | None = None
) -> None:
    """Fill `folder`, which serving code puts on its import path.

    `files` are files and folders by their place in it, the worker's file first. `imported` are the user's
    other modules, by name. `module` is the worker's name, if it is imported as part of a package.
    """
    places, homes = dict(files), {}
    for name, path in imported.items():
        place, relative = _within(files, path), modules.relative_file(name, path)
        home = place.removesuffix(relative) if place and place.endswith(relative) else ""
        if not place:
            for file in _data(path, folder):
                places.setdefault(os.path.join(os.path.dirname(relative), file.name), str(file))
        places.setdefault(home + relative, path)
        homes[name.partition(".")[0]] = home
    for place, source in places.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        if os.path.isdir(source):
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(source, folder / place, ignore=ignored, dirs_exist_ok=True)
        else:
            shutil.copyfile(source, folder / place)
    sources = [place for place in places if place.endswith(".py")]
    pinned = {place.partition(os.sep)[0].removesuffix(".py"): "" for place in sources} | homes
    for index, place in enumerate(sources):
        needs_folders = index == 0 and any(homes.values())
        if needs_folders or (len(sources) > 1 and modules.CHANGES_PATH.search((folder / place).read_bytes())):
            _pin(folder, place, pinned)
    if module and sources and (stem := Path(sources[0]).stem) not in pinned:
        (folder / f"{stem}.py").write_text(_ALIAS.format(module=module), encoding="utf-8")


def _within(files: Mapping[str, str], path: str) -> str | None:
    """The place of a file that is published already, by itself or in a folder."""
    for place, source in files.items():
        if Path(path).is_relative_to(source):
            return os.path.normpath(os.path.join(place, os.path.relpath(path, source)))
    return None


def _data(path: str, destination: Path) -> Iterator[Path]:
    """The files and folders beside a module that its source names, such as a vocabulary."""
    named = set(re.findall(rb"""["']/?(\w[\w.-]*)["'/]""", Path(path).read_bytes()))
    for entry in Path(path).parent.iterdir():
        if os.fsencode(entry.name) in named and _is_package_data(Path(os.path.realpath(entry)), destination):
            yield entry


def _is_package_data(entry: Path, destination: Path) -> bool:
    """A module of settings also names large inputs, the store and the published folder, which are not."""
    if not entry.is_dir():
        return entry.is_file() and entry.stat().st_size <= _MAX_PACKAGE_DATA
    if destination.resolve().is_relative_to(entry):
        return False
    size = 0
    for parent, folders, names in os.walk(entry, followlinks=True):
        paths = [Path(parent, name) for name in names]
        if LEDGER_FILE in names or (MANIFEST_FILE in names and WORKER_FOLDER in folders):
            return False
        # A broken link or a pipe cannot be copied. A loop of links ends in a broken one.
        if not all(map(os.path.isfile, paths)):
            return False
        if (size := size + sum(path.stat().st_size for path in paths)) > _MAX_PACKAGE_DATA:
            return False
    return True


def _pin(folder: Path, place: str, folders: dict[str, str]) -> None:
    source = (folder / place).rename((folder / place).with_suffix(".source.py"))
    text = _PINNING.format(source=source.name, folders=folders, depth=place.count(os.sep))
    (folder / place).write_text(text, encoding="utf-8")
