"""Copies the user's code into a published version, so that the version never runs code from outside it."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from itertools import product
from pathlib import Path

from isorun.core import spelling
from isorun.errors import UsageError
from isorun.inputs import needed_code
from isorun.system import copies, modules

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
    folder: Path,
    files: Mapping[str, str],
    imported: Mapping[str, str],
    module: str | None = None,
    train: str | None = None,
    included: Collection[str] = (),
) -> None:
    """Fill `folder`, which serving code puts on its import path.

    `files` are files and folders by their place in it, the worker's file first. `imported` are the user's
    other modules, by name. `module` is the worker's name, if it is imported as part of a package.

    Modules that only the function `train` needs are left out, unless their places are `included` or the
    models beside `folder` name them.
    """
    places, homes = dict(files), {}
    for name, path in imported.items():
        place, relative = _within(files, path), modules.relative_file(name, path)
        home = place.removesuffix(relative) if place and place.endswith(relative) else ""
        places.setdefault(home + relative, path)
        homes[name.partition(".")[0]] = home
    if train and next(iter(places), "").endswith(".py"):
        code = {place: path for place, path in places.items() if place.endswith(".py")}
        others = [Path(places[place]) for place in included] + list(folder.parent.rglob("*"))
        surplus = (
            needed_code.training_only(code, train, list(filter(Path.is_file, others)))
            if len(code) > 1
            else ()
        )
        places = {place: path for place, path in places.items() if place not in surplus or place in included}
    for place, source in places.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        copies.copy_tree(source, folder / place)
    sources = [place for place in places if place.endswith(".py")]
    if train and sources:
        copied = {place: str(folder / place) for place in sources}
        for place, text in list(needed_code.without_unused_secrets(copied, train)):
            if place not in included:
                (folder / place).write_bytes(text)
    pinned = {place.partition(os.sep)[0].removesuffix(".py"): "" for place in sources} | homes
    for index, place in enumerate(sources):
        needs_folders = index == 0 and any(homes.values())
        if needs_folders or (len(sources) > 1 and modules.CHANGES_PATH.search((folder / place).read_bytes())):
            _pin(folder, place, pinned)
    if module and sources and (stem := Path(sources[0]).stem) not in pinned:
        (folder / f"{stem}.py").write_text(_ALIAS.format(module=module), encoding="utf-8")


def refuse_left_out(folder: Path, originals: Collection[str]) -> None:
    """Refuse the code in `folder` if it names a file that lies beside one of its `originals` only."""
    code = {str(path.relative_to(folder)): str(path) for path in sorted(folder.rglob("*.py"))}
    for file in needed_code.named_files(code):
        if file.exists() or file.name.startswith(".") or file.suffix == ".log":
            continue
        for place, original in product(code, originals):
            if original.endswith(os.sep + (place := place.replace(".source.py", ".py"))):
                source = os.path.normpath(original.removesuffix(place) + str(file.relative_to(folder)))
                if os.path.isfile(source):
                    raise UsageError(
                        f"The model needs {source}, which would not be published with it. Add it with "
                        f"{spelling.option('--include')}, or publish.include for {spelling.verb('retrain')}."
                    )


def place_of(path: str, root: str, imported: Mapping[str, str]) -> str | None:
    """Where an included file goes: as it lies to the worker's folder `root`, or to an imported module."""
    for folder in (root, *(modules.import_folder(name, file) for name, file in imported.items())):
        if Path(folder) in Path(path).parents:
            return os.path.relpath(path, folder)
    return None


def _within(files: Mapping[str, str], path: str) -> str | None:
    """The place of a file that is published already, by itself or in a folder."""
    for place, source in files.items():
        if Path(path).is_relative_to(source):
            return os.path.normpath(os.path.join(place, os.path.relpath(path, source)))
    return None


def _pin(folder: Path, place: str, folders: dict[str, str]) -> None:
    source = (folder / place).rename((folder / place).with_suffix(".source.py"))
    text = _PINNING.format(source=source.name, folders=folders, depth=place.count(os.sep))
    (folder / place).write_text(text, encoding="utf-8")
