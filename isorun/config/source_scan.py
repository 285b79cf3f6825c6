"""Reads a worker's source, without running it: its own files, and what a template can import for it."""

from __future__ import annotations

import ast
import importlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from isorun.config import commands, workers
from isorun.core import function_file
from isorun.core.protocol import IMPORT_TIME_VARIABLES
from isorun.core.records import Fingerprint
from isorun.core.settings import Settings
from isorun.errors import UsageError
from isorun.system.modules import NUMERIC, PRELOADABLE, module_file

# Held while warnings are silenced: two threads that overlap there leave them silenced for good.
QUIET = threading.RLock()
# Begins the role of a file that only some values of a parameter run.
CHOSEN = "chosen "
_MAX_FILES = 500
_MAX_SOURCE = 16 << 20


@dataclass
class Sources:
    # The worker as a child loads it.
    worker: str | None = None
    # The worker's file, then the modules beside it that it imports, by their paths relative to `root`.
    files: dict[str, str] = field(default_factory=dict)
    root: str = ""
    # The scripts that a command's parameters name, with their modules, by paths relative to its folder.
    chosen: dict[str, str] = field(default_factory=dict)
    preload: list[str] = field(default_factory=list)
    import_env: dict[str, str] = field(default_factory=dict)
    # What a pickled function holds. These are not files, and so are not among the inputs.
    held: dict[str, Fingerprint] = field(default_factory=dict)

    def inputs(self, settings: Settings) -> dict[str, str]:
        """All that is fingerprinted, by role."""
        code = {
            f"code {name}" if index else "worker": path
            for index, (name, path) in enumerate(self.files.items())
        }
        code |= {CHOSEN + name: path for name, path in self.chosen.items()}
        watched = {f"watch {index}": path for index, path in enumerate(settings.watch)}
        return {**code, **({"data": settings.data} if settings.data else {}), **watched}


def inspect(settings: Settings) -> Sources:
    commands.check(settings)
    if settings.worker is None:
        return replace(_of_command(settings), chosen=_chosen(settings))
    if settings.worker.startswith(function_file.PREFIX):
        return _of_pickle(
            settings, function_file.read_label(settings.worker.removeprefix(function_file.PREFIX))
        )
    worker = workers.reference(settings.worker)
    where, _, function = worker.rpartition(":")
    if os.path.isabs(where):
        path, root = where, os.path.dirname(where)
    elif found := module_file(where, [settings.cwd, *settings.import_path]):
        depth = where.count(".") + found.endswith("__init__.py")
        path, root = found, str(Path(found).parents[depth])
    else:
        raise UsageError(
            f"Cannot find the module {where} from {settings.cwd}. Install it, or run from its folder."
        )
    sources = scan(path, root, function if settings.task == "train" else None)
    sources.worker = worker
    sources.preload = list(dict.fromkeys([*sources.preload, *settings.preload]))
    return sources


def _of_command(settings: Settings) -> Sources:
    """Only a script that can start from the template gets a `worker`."""
    if module := commands.module_of(settings):
        with suppress(UsageError):
            return Sources(files=scan(module, settings.cwd).files, root=settings.cwd)
    if (script := commands.script_of(settings)) is None:
        return Sources()
    if commands.runs_in_this_python(settings, script):
        real = os.path.realpath(script)
        return replace(scan(real, os.path.dirname(real)), worker=f"{real}:__main__")
    return _of_script(script)


def _of_script(script: str) -> Sources:
    if script.endswith(".py"):
        root = os.path.dirname(os.path.realpath(script))
        with suppress(UsageError):  # Another Python may read what this one cannot.
            return Sources(files=scan(os.path.realpath(script), root).files, root=root)
    return Sources(files={os.path.basename(script): script}, root=os.path.dirname(script))


def _chosen(settings: Settings) -> dict[str, str]:
    paths = []
    for variant in commands.variants(settings):
        if script := commands.script_of(variant):
            paths.append(script)  # By the name that the command uses, which may be a link's.
        paths += _of_command(variant).files.values()
    return {os.path.relpath(path, settings.cwd): path for path in paths}


def _of_pickle(settings: Settings, label: function_file.Label) -> Sources:
    found = Sources(settings.worker, import_env=label.variables, held=label.fingerprints())
    libraries = list(settings.preload)
    for path, root in label.modules.items():
        module = scan(path, root)
        found.files |= module.files
        found.root = found.root or root
        libraries += module.preload
    found.preload = list(dict.fromkeys(libraries))
    return found


def scan(path: str, root: str, function: str | None = None) -> Sources:
    """Follow the imports of `path` through the modules under `root`."""
    importlib.invalidate_caches()
    tree = _parse(path, strict=True)
    if function:
        _check_defines(tree, function, path)
    files, libraries = [path], set[str]()
    for file in files:
        source = tree if file == path else _parse(file, strict=False)
        package = os.path.relpath(file, root).split(os.sep)[:-1]
        for name in _imports(source, package):
            local = module_file(name, [root], installed=False)
            if local and local not in files and len(files) < _MAX_FILES:
                files.append(local)
            elif not local:
                libraries.add(name)
    wanted = {name for name in libraries if name.split(".")[0] in PRELOADABLE}
    preload = sorted(name for name in wanted if not module_file(name.split(".")[0], [root], False))
    if {"keras", "tensorflow"} & set(preload):
        preload.append("isorun.job.keras.callbacks")
    named = {os.path.relpath(file, root): file for file in files}
    return Sources(files=named, root=root, preload=preload, import_env=_early_variables(tree))


def _parse(path: str, strict: bool) -> ast.Module:
    """A module beside the worker may be broken and yet never imported, so only the worker is `strict`."""
    try:
        if os.path.getsize(path) > _MAX_SOURCE:
            raise ValueError("it is larger than 16 MiB")
        with QUIET, warnings.catch_warnings(action="ignore"):
            return ast.parse(Path(path).read_bytes(), path)
    except OSError as error:
        trouble = f"Cannot read {path}: {error.strerror}. Check the path."
    except SyntaxError as error:
        trouble = f"{path}, line {error.lineno}: SyntaxError: {error.msg}. Fix it and run again."
    except (ValueError, RecursionError, MemoryError) as error:
        trouble = f"{path} cannot be read as Python: {error}."
    if strict:
        raise UsageError(trouble)
    return ast.Module([], [])


def _check_defines(tree: ast.Module, function: str, path: str) -> None:
    """Refuse only when the name cannot exist: the file never mentions it, and imports no `*`."""
    mentioned = {getattr(node, key, None) for node in ast.walk(tree) for key in ("name", "asname", "id")}
    if not mentioned & {function, "*", "globals", "__getattr__"}:
        found = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
        other = f"name another, as in {os.path.basename(path)}:{found[-1]}" if found else "name another file"
        raise UsageError(
            f"{path} has no function {function}(job). Define it or {other}. "
            "To run a script as it is, put its command after --."
        )


def _imports(tree: ast.Module, package: list[str]) -> Iterator[str]:
    """Each module that the source may import, with its parents."""
    yield from (".".join(package[: end + 1]) for end in range(len(package)))
    for node in ast.walk(tree):
        paths = []
        if isinstance(node, ast.Import):
            paths = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            module = node.module.split(".") if node.module else []
            paths = [[*base, *module, alias.name] for alias in node.names]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "job":
            paths = [_NEEDED_BY_JOB.get(node.attr, [])]
        for path in paths:
            yield from (".".join(path[: end + 1]) for end in range(len(path)) if path[end] != "*")


_NEEDED_BY_JOB = {"split": ["sklearn", "model_selection"], "save_oof": ["numpy"], "cache": ["numpy"]}


def _early_variables(tree: ast.Module) -> dict[str, str]:
    """Import-time variables that the file's top level sets to constants before anything can read them.

    A template started with these behaves as the worker expects. Any other change means exec.
    """
    variables: dict[str, str] = {}
    numeric = False
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef):
            continue
        if assignment := _assignment(statement):
            name, value, overrides = assignment
            threads = name.endswith("_THREADS")  # isorun sets these, so a default never applies.
            for_frameworks = name.startswith(("TF_", "KERAS_", "JAX_"))
            applies = overrides or not (threads or name in os.environ or name in variables)
            if name in IMPORT_TIME_VARIABLES and applies and (for_frameworks or not numeric):
                variables[name] = value
            continue
        imported = {name.split(".")[0] for name in _imports(ast.Module([statement], []), [])}
        if imported - sys.stdlib_module_names - NUMERIC:
            break
        numeric = numeric or bool(imported & NUMERIC)
    return variables


def _assignment(statement: ast.stmt) -> tuple[str, str, bool] | None:
    match statement:
        case ast.Assign(
            [ast.Subscript(ast.Attribute(ast.Name("os"), "environ"), ast.Constant(str(name)))],
            ast.Constant(str(value)),
        ):
            return name, value, True
        case ast.Expr(
            ast.Call(
                ast.Attribute(ast.Attribute(ast.Name("os"), "environ"), "setdefault"),
                [ast.Constant(str(name)), ast.Constant(str(value))],
            )
        ):
            return name, value, False
    return None
