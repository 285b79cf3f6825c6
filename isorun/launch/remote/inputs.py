"""Lists the files that an attempt reads, and rewrites its spec to use their copies on a node.

A node mirrors the driver's absolute paths under a scratch folder, so relative paths still work there.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from isorun.core.protocol import Spec
from isorun.core.scripts import is_script
from isorun.core.worker_ref import WorkerRef

_MAX_MODULES = 2000


def is_installed(path: str) -> bool:
    """Return whether `path` belongs to this Python or its packages. Nodes have their own copies."""
    libraries = (os.path.dirname(os.__file__), os.path.join(sys.prefix, "bin"))
    return bool({"site-packages", "dist-packages"} & set(path.split(os.sep))) or _within(path, libraries)


def modules_in(folder: str) -> list[str]:
    """List all Python files in a folder and its packages, since an import may use a computed name."""
    found = [folder] if os.path.isfile(folder) else []  # An archive on the import path.
    folders = [folder]
    for current in folders:
        with suppress(OSError), os.scandir(current) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.endswith(".py") and entry.is_file():
                    found.append(entry.path)
                elif entry.is_dir() and os.path.isfile(os.path.join(entry.path, "__init__.py")):
                    folders.append(entry.path)
        if max(len(found), len(folders)) >= _MAX_MODULES:
            break
    return found[:_MAX_MODULES]


def command_files(command: list[str], cwd: str) -> Iterator[str]:
    """Yield a command's script, the modules beside it, and the files under `cwd` that its arguments name."""
    if "-m" in command:
        yield from modules_in(cwd)
    for index, word in enumerate(command):
        path = os.path.normpath(os.path.join(cwd, _split_flag(word)[1]))
        wanted = is_script(path) or _within(path, [cwd])
        # A node has its own interpreter, and its own programs on the PATH.
        program = index == 0 and ("/" not in word or os.path.basename(word).startswith("python"))
        if wanted and not program and os.path.isfile(path) and not is_installed(path):
            yield path
            yield from modules_in(os.path.dirname(path)) if path.endswith(".py") else ()


def _split_flag(word: str) -> tuple[str, str]:
    flag, equals, value = word.partition("=")
    return (flag + equals, value) if equals and flag.startswith("-") else ("", word)


def inputs_of(spec: Spec, shared: list[str]) -> list[str]:
    """Return `shared`, the files that every job of the run reads, plus those of this attempt."""
    paths = list(shared)
    if (worker := WorkerRef.parse(spec.worker)).is_pickle:
        paths.append(worker.target)
    if spec.task != "train":
        for name, value in spec.params.items():
            if name.endswith(("_path", "_paths")):
                paths += value if isinstance(value, list) else [value]
    paths = [os.path.normpath(path) for path in paths if isinstance(path, str) and os.path.isabs(path)]
    return list(dict.fromkeys(paths))


def on_node(spec: Spec, inputs: list[str], root: str) -> Spec:
    """Return the spec with its folders, and every path to an input, moved under `root`."""

    def moved(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(moved, value))
        sent = isinstance(value, str) and os.path.isabs(value) and _within(os.path.normpath(value), inputs)
        return root + value if sent else value

    def moved_word(word: str) -> str:
        flag, value = _split_flag(word)
        return f"{flag}{moved(value)}"

    worker = WorkerRef.parse(spec.worker)
    return replace(
        spec,
        folder=root + spec.folder,
        dir=root + spec.dir,
        checkpoint_dir=root + spec.checkpoint_dir,
        cache_dir=root + spec.cache_dir,
        cwd=root + spec.cwd,
        worker=spec.worker and str(worker._replace(target=moved(worker.target))),
        command=spec.command and list(map(moved_word, spec.command)),
        import_path=[root + folder for folder in spec.import_path if not is_installed(folder)],
        python_path=[root + folder for folder in spec.python_path],
        params={name: moved(value) for name, value in spec.params.items()},
        data=moved(spec.data),
        link=moved(spec.link),
        node_root=root,
    )


def _within(path: str, places: list[str] | tuple[str, ...]) -> bool:
    return any(path == place or path.startswith(place.rstrip("/") + "/") for place in places)
