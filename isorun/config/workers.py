"""Finds the worker that a WORKER argument names, without importing it."""

from __future__ import annotations

import importlib.util
import os
import re
from pathlib import Path

from isorun.config.options import absolute, suggestion
from isorun.core.worker_ref import WorkerKind, WorkerRef
from isorun.errors import UsageError
from isorun.system.modules import module_file

_BUILT_IN = ("tabular", "image")


def built_in_folder() -> Path:
    spec = importlib.util.find_spec("isorun_workers")
    if spec and spec.origin:
        return Path(spec.origin).parent
    return Path(__file__).parents[2] / "workers"


def built_in_file(name: str) -> Path:
    if name not in _BUILT_IN:
        raise UsageError(f"There is no built-in worker {name[:60]!r}. {suggestion(name, _BUILT_IN)}")
    return built_in_folder() / f"{name}.py"


def normalise(worker: str, base: str) -> str:
    """The form that settings hold: a built-in's name, "/path/file.py:function" or "module:function"."""
    if worker in _BUILT_IN:
        return worker
    where, colon, function = worker.rpartition(":")
    if not (colon and function.isidentifier()):
        where, function = worker, "train"
    if where.endswith(".py"):
        if not os.path.isfile(path := absolute(where, base)):
            raise UsageError(f"The worker {path} does not exist. Check the path.")
        return str(WorkerRef.named(path, function))
    if re.fullmatch(r"\w+(\.\w+)*", where) and module_file(where, [base]):
        return str(WorkerRef.named(where, function))
    nearby = [path.name for path in Path(base).glob("*.py")][:50]
    raise UsageError(
        f"Cannot find the worker {worker[:200]!r}. Give file.py, file.py:function, package.module:function, "
        f"a .toml file or a built-in name. {suggestion(worker, [*_BUILT_IN, *nearby])}"
    )


def located(worker: WorkerRef) -> WorkerRef:
    """The form that a child loads. A built-in is looked up anew, since isorun may have moved."""
    return WorkerRef.named(built_in_file(worker.target)) if worker.kind is WorkerKind.BUILT_IN else worker
