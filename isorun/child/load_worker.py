"""Imports the worker, in the child."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from isorun.core import function_file
from isorun.core.protocol import Spec
from isorun.errors import WorkerError
from isorun.system import bytecode


def import_folders(spec: Spec) -> list[str]:
    """What goes in front of `sys.path`: as for a script its own folder, as for `-m` the current one."""
    where = (spec.worker or "").rpartition(":")[0]
    if spec.worker is None or spec.worker.startswith(function_file.PREFIX):
        return spec.import_path
    return [os.path.dirname(where) if os.path.isabs(where) else spec.cwd, *spec.import_path]


def load_module(worker: str) -> ModuleType:
    bytecode.notice_edits()
    where = worker.rpartition(":")[0]
    if not os.path.isabs(where):
        return importlib.import_module(where)
    name = Path(where).stem
    if name in sys.modules or "." in name:
        name = "isorun_worker"
    spec = importlib.util.spec_from_file_location(name, where)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiled from source, since cached bytecode misses an edit made within the same second.
    exec(compile(Path(where).read_bytes(), where, "exec", dont_inherit=True), vars(module))
    return module


def load_function(worker: str) -> Callable[..., Any]:
    function: object
    if worker.startswith(function_file.PREFIX):
        from isorun.pickling import load

        function = load.load(worker.removeprefix(function_file.PREFIX)).value
    else:
        function = getattr(load_module(worker), worker.rpartition(":")[2], None)
    if not callable(function):
        where, _, name = worker.rpartition(":")
        raise WorkerError(f"{where} has no function {name}(job). Define it, or name another after a colon.")
    return cast("Callable[..., Any]", function)
