"""Reads a published folder, and keeps its worker's modules apart from all others."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import os
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from isorun.loader.error import PredictionError

FORMAT = 1


class Code:
    """A worker's modules. They are in `sys.modules` only while it runs, so that no two models share one."""

    _turn = threading.RLock()

    def __init__(self, folders: Sequence[str], names: Collection[str], file: str, module: str | None) -> None:
        """`names` are the top-level names of the user's modules, which are imported from `folders`."""
        self._folders, self._names, self._file, self._module = list(folders), set(names), file, module
        self._modules: dict[str, Any] = {}
        self._finders: list[Any] = []

    def import_worker(self) -> Any:
        sys.path[:0] = [folder for folder in self._folders if folder not in sys.path[: len(self._folders)]]
        if self._module:
            return importlib.import_module(self._module)
        name = Path(self._file).stem
        self._names.add(name := "isorun_worker" if name in sys.modules or "." in name else name)
        spec: Any = importlib.util.spec_from_file_location(name, self._file)
        worker = sys.modules[name] = importlib.util.module_from_spec(spec)
        exec(compile(Path(self._file).read_bytes(), self._file, "exec", dont_inherit=True), vars(worker))
        return worker

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        with self._turn:
            callers, path, quiet = self._take_out(), sys.path[:], sys.dont_write_bytecode
            sys.modules.update(self._modules)
            sys.path[:0], sys.meta_path[:0], sys.dont_write_bytecode = self._folders, self._finders, True
            try:
                yield
            finally:
                self._modules = self._take_out()
                self._folders = list(dict.fromkeys([*(p for p in sys.path if p not in path), *self._folders]))
                self._finders = [f for f in sys.meta_path if getattr(f, "__module__", "") in self._modules]
                sys.meta_path[:] = [finder for finder in sys.meta_path if finder not in self._finders]
                sys.path[:], sys.dont_write_bytecode = path, quiet
                sys.modules.update(callers)

    def _take_out(self) -> dict[str, Any]:
        starts = tuple(self._names)
        alike = [name for name in list(sys.modules) if name.startswith(starts)]
        own = [name for name in alike if name.partition(".")[0] in self._names]
        return {name: sys.modules.pop(name) for name in own}


def is_ensemble(folder: Path) -> bool:
    return (folder / "worker" / "isorun_ensemble.py").is_file()


def built_in_of(files: Iterable[str]) -> str | None:
    """The built-in worker that these files, by their places in a worker's folder, are or were copied from."""
    tops = {Path(file).parts[0] for file in files}
    return next((name for name in ("tabular", "image") if f"{name}_lib" in tops), None)


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / "manifest.json").read_bytes())
    except (OSError, ValueError) as error:
        raise PredictionError(
            f"{folder} is no published model: cannot read manifest.json ({error})."
        ) from None
    if manifest.get("format", FORMAT) > FORMAT:
        raise PredictionError(f"{folder} is of a newer format. Load it with its own isorun_model.py.")
    if manifest["worker"] and "built_in" not in manifest["worker"]:
        manifest["worker"]["built_in"] = built_in_of(os.listdir(folder / "worker"))
    return manifest


def published_code(folder: Path, manifest: Mapping[str, Any]) -> Code:
    if not (worker := manifest["worker"]):
        raise PredictionError(f"{folder} has no worker to predict with. Publish it again with --worker.")
    root = folder / "worker"
    # A worker that changes sys.path imports a subfolder's modules by their own names.
    sources = [path.relative_to(root).with_suffix("").parts for path in root.rglob("*.py")]
    names = {parts[0].partition(".")[0] for parts in sources} | set(worker.get("modules", ()))
    return Code([str(root)], names, str(root / worker["file"]), worker["module"])
