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

from isorun.core.protocol import Spec
from isorun.core.worker_ref import WorkerRef
from isorun.errors import WorkerError
from isorun.system import bytecode, modules


def import_folders(spec: Spec) -> list[str]:
    """What goes in front of `sys.path`: as for a script its own folder, as for `-m` the current one."""
    worker = WorkerRef.parse(spec.worker)
    if worker.is_file:
        module = spec.worker_module
        folder = modules.import_folder(module, worker.target) if module else os.path.dirname(worker.target)
        return [folder, *spec.import_path]
    return [spec.cwd, *spec.import_path] if worker.is_module else spec.import_path


def load_module(spec: Spec) -> ModuleType:
    bytecode.notice_edits()
    worker = WorkerRef.parse(spec.worker)
    if worker.is_module or spec.worker_module:
        return importlib.import_module(spec.worker_module or worker.target)
    name = Path(path := worker.target).stem
    if name in sys.modules or "." in name:
        name = "isorun_worker"
    found = importlib.util.spec_from_file_location(name, path)
    assert found is not None
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    # Compiled from source, since cached bytecode misses an edit made within the same second.
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def load_function(spec: Spec) -> Callable[..., Any]:
    function: object
    if spec.library_settings:
        from isorun.pickling.live import settings

        settings.choose(spec.library_settings)
    if (worker := WorkerRef.parse(spec.worker)).is_pickle:
        from isorun.pickling import load

        function = load.load(worker.target).value
    else:
        function = getattr(load_module(spec), worker.function, None)
    if not callable(function):
        raise WorkerError(
            f"{worker.target} has no function {worker.function}(job). "
            "Define it, or name another after a colon."
        )
    return cast("Callable[..., Any]", function)
