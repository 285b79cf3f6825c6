"""Reads a worker's source, without running it: the user's files, and what a template can import for it."""

from __future__ import annotations

import ast
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from isorun.config import commands, options, workers
from isorun.core import function_file
from isorun.core.input_roles import CHOSEN_ROLE, IMPORTED_ROLE
from isorun.core.records import Fingerprint
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerKind, WorkerRef
from isorun.errors import UsageError
from isorun.inputs.scan import declared_imports, imports, shell_scripts
from isorun.inputs.scan.early_variables import early_variables
from isorun.inputs.scan.own_files import OwnFiles
from isorun.system import modules

_KEEPS_BEST = ("restore_best_weights", "save_best_only")


@dataclass
class Sources:
    # The worker as a child loads it.
    worker: str | None = None
    # The name to import the worker by, if it is a module or a file that works only as part of its package.
    module: str | None = None
    # The worker's file, then the modules beside it that it imports, by their paths relative to `root`.
    files: dict[str, str] = field(default_factory=dict)
    root: str = ""
    # The user's modules that it imports from other folders, by module name.
    imported: dict[str, str] = field(default_factory=dict)
    # Folders that a child must add to its import path.
    import_path: list[str] = field(default_factory=list)
    # Libraries that were installed into `root`. They are published with the worker, and not fingerprinted.
    vendored: dict[str, str] = field(default_factory=dict)
    # The scripts that a command's parameters or its shell line name, with their modules, by relative path.
    chosen: dict[str, str] = field(default_factory=dict)
    # Whether any code of a command asks Keras to keep the best epoch.
    keeps_best: bool = False
    preload: list[str] = field(default_factory=list)
    libraries: declared_imports.Declared = field(default_factory=dict)
    import_env: dict[str, str] = field(default_factory=dict)
    # What a pickled function holds. These are not files, and so are not among the inputs.
    held: dict[str, Fingerprint] = field(default_factory=dict)

    def preload_for(self, params: Mapping[str, Any]) -> list[str]:
        return declared_imports.needed(self.preload, self.libraries, params)

    def inputs(self, settings: Settings) -> dict[str, str]:
        """The paths that a result depends on, by role, so that moving a project changes nothing."""
        paths = {
            f"code {name}" if index else "worker": path
            for index, (name, path) in enumerate(self.files.items())
        }
        paths |= {IMPORTED_ROLE + name: path for name, path in self.imported.items()}
        paths |= {CHOSEN_ROLE + name: path for name, path in self.chosen.items()}
        for name in options.INPUTS:
            if isinstance(value := getattr(settings, name), list):
                paths |= {f"{name} {index}": path for index, path in enumerate(value)}
            elif value:
                paths[name] = value
        return paths


def inspect(settings: Settings) -> Sources:
    commands.check(settings)
    worker = workers.located(WorkerRef.parse(settings.worker))
    if worker.kind is WorkerKind.NONE:
        found = replace(_of_command(settings), chosen=_chosen(settings))
        paths = {*found.files.values(), *found.imported.values(), *found.chosen.values()}
        return replace(found, keeps_best=any(map(_keeps_best, paths)))
    if worker.is_pickle:
        return _of_pickle(settings, function_file.read_label(worker.target))
    function = worker.function if settings.task == "train" else None
    sources = (_of_file if worker.is_file else _of_module)(worker.target, function, settings)
    sources.worker = str(worker)
    sources.preload = list(dict.fromkeys([*sources.preload, *settings.preload]))
    return sources


def scan(
    path: str,
    root: str,
    function: str | None = None,
    settings: Settings | None = None,
    source: imports.Parsed | None = None,
) -> Sources:
    """Follow the imports of `path`, which is imported from the folder `root` and must define `function`."""
    source = source or imports.parse(path, strict=True)
    if function:
        imports.check_defines(source.tree, function, path)
    own = OwnFiles(settings.cwd, settings.import_path) if settings else OwnFiles(root, [])
    own.follow(path, root, source)
    return replace(
        _collected(own, root),
        import_env=early_variables(source.tree),
        libraries=declared_imports.declared(source.tree),
    )


def _collected(own: OwnFiles, root: str) -> Sources:
    shadowed = {place.partition(os.sep)[0].removesuffix(".py") for place in own.beside}
    preload = [name for name in own.libraries if modules.top(name) in modules.PRELOADABLE - shadowed]
    if {"keras", "tensorflow", "tf_keras"} & set(preload):
        preload.append("isorun.job.frameworks.keras.callbacks")
    installed = {} if root.endswith("-packages") else modules.installed_in(root)
    used = own.libraries.keys() & installed.keys()
    vendored = {os.path.basename(path): path for path in installed.values() if used and os.path.exists(path)}
    return Sources(files=own.beside, root=root, imported=own.elsewhere, vendored=vendored, preload=preload)


def _of_module(name: str, function: str | None, settings: Settings) -> Sources:
    searched = [settings.cwd, *settings.import_path]
    if (path := modules.module_file(name, searched)) is None:
        raise UsageError(
            f"Cannot find the module {name} from {settings.cwd}. Install it, or run from its folder."
        )
    root = modules.import_folder(name, path)
    return replace(scan(path, root, function, replace(settings, import_path=searched)), module=name)


def _of_file(path: str, function: str | None, settings: Settings) -> Sources:
    """A file runs as a script does, unless it can only work as part of the package that it lies in."""
    source, folder = imports.parse(path, strict=True), os.path.dirname(path)
    depth, parents = imports.relative_depth(source.tree), Path(path).parents
    levels = min(depth, len(parents) - 1)
    while levels < len(parents) - 1 and (parents[levels] / "__init__.py").is_file():
        levels += 1
    outside = str(parents[levels])
    parts = Path(path).relative_to(outside).with_suffix("").parts
    if depth and "." not in "".join(parts):
        settings = replace(settings, import_path=[*settings.import_path, folder])
        module = ".".join(parts).removesuffix(".__init__")
        return replace(scan(path, outside, function, settings, source), module=module, import_path=[folder])
    extra = [outside] if levels and parts[0] in imports.imported_names(source, []) else []
    settings = replace(settings, import_path=[*settings.import_path, *extra])
    return replace(scan(path, folder, function, settings, source), import_path=extra)


def _of_command(settings: Settings) -> Sources:
    """Only a script that can start from the template gets a `worker`."""
    if module := commands.module_of(settings):
        with suppress(UsageError):
            return _files_only(scan(module, settings.cwd, settings=settings))
    if (script := commands.script_of(settings)) is None:
        return Sources()
    real = os.path.realpath(script)
    if commands.runs_in_this_python(settings, script):
        found = scan(real, os.path.dirname(real), settings=settings)
        return replace(found, worker=str(WorkerRef.named(real, "__main__")))
    if script.endswith(".py"):
        with suppress(UsageError):  # Another Python may read what this one cannot.
            return _files_only(scan(real, os.path.dirname(real), settings=settings))
    return Sources(files={os.path.basename(script): script}, root=os.path.dirname(script))


def _files_only(found: Sources) -> Sources:
    return Sources(files=found.files, root=found.root, imported=found.imported)


def _chosen(settings: Settings) -> dict[str, str]:
    paths = []
    for variant in commands.variants(settings):
        if script := commands.script_of(variant):
            paths.append(script)  # By the name that the command uses, which may be a link's.
        found = _of_command(variant)
        paths += [*found.files.values(), *found.imported.values()]
    main = commands.script_of(settings)
    shells = [path for path in dict.fromkeys([main, *paths]) if path and not path.endswith(".py")]
    for shell in shells:
        for command in shell_scripts.started_by(shell, settings.cwd):
            found = _of_command(replace(settings, command=command))
            new = [path for path in (*found.files.values(), *found.imported.values()) if path not in paths]
            paths += new
            shells += [path for path in new if not path.endswith(".py")]
    return {os.path.relpath(path, settings.cwd): path for path in paths}


def _keeps_best(path: str) -> bool:
    return path.endswith(".py") and any(
        isinstance(node, ast.keyword) and node.arg in _KEEPS_BEST and getattr(node.value, "value", True)
        for node in ast.walk(imports.parse(path, strict=False).tree)
    )


def _of_pickle(settings: Settings, label: function_file.Label) -> Sources:
    own, first_root = OwnFiles(settings.cwd, settings.import_path), ""
    for path, root in label.modules.items():
        name = modules.module_name(os.path.relpath(path, root))
        if not modules.is_library(name, path):
            own.follow(path, root, imports.parse(path, strict=True))
            first_root = first_root or root
    found = _collected(own, first_root)
    # A module that was also followed from its own folder is listed once.
    found.imported = {name: path for name, path in found.imported.items() if path not in own.beside.values()}
    found.preload = list(dict.fromkeys([*settings.preload, *found.preload]))
    return replace(found, worker=settings.worker, import_env=label.variables, held=label.fingerprints())
