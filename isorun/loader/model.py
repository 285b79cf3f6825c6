"""A model that predicts in this process."""

from __future__ import annotations

import contextlib
import copy
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from isorun.loader.blend import Blend, first_member
from isorun.loader.checksums import damage_in, version_stamp
from isorun.loader.code import Code, is_ensemble, published_code, read_manifest
from isorun.loader.folds import (
    AMOUNTS,
    CLASSES,
    combine,
    finished,
    predict_folds,
)
from isorun.loader.memory import labelled, write_input
from isorun.loader.predictions import (
    PredictionError,
    Predictions,
    to_frame,
)
from isorun.loader.table import Table


class Model:
    """A model in this process. `manifest` says what it is."""

    def __init__(
        self, manifest: Mapping[str, Any], folds: list[Path], code: Code | None, cwd: str | None = None
    ) -> None:
        """An ensemble has no `code`. `cwd` is the folder that the worker has to run in, if there is one."""
        self.manifest, self._folds, self._code, self._cwd = manifest, folds, code, cwd
        self._is_current: Callable[[], bool] = lambda: True
        self._again: Callable[[], Model] = lambda: self
        with self._running():
            self.worker = code.import_worker() if code else Blend()

    def _follow(self, is_current: Callable[[], bool], again: Callable[[], Model]) -> Model:
        self._is_current, self._again = is_current, again
        return self

    def predict(self, data: Any, *, vote: bool | None = None) -> Any:
        """A DataFrame of predictions for a file, a folder, a DataFrame or an array, in the input's order.

        `vote` says whether whole numbers are classes, where the model does not know.
        """
        made, rows, path = self._predicted(data, vote)
        return labelled(to_frame(made.columns()), rows, data, path)

    def _predicted(self, data: Any, vote: bool | None) -> tuple[Predictions, Any, Path]:
        """If the model's files were replaced or removed, the model that has their place predicts."""
        while True:
            model = copy.copy(self)  # Another thread may renew `self` meanwhile.
            try:
                if model._is_current():
                    found = model._attempt(data, vote)
                    if model._is_current():
                        return found
            except Exception:
                if model._is_current():
                    raise
            vars(self).update(vars(model._again()))

    def _attempt(self, data: Any, vote: bool | None) -> tuple[Predictions, Any, Path]:
        about = {**self.manifest, "asked": None if vote is None else CLASSES if vote else AMOUNTS}
        with tempfile.TemporaryDirectory(prefix="isorun-input-") as scratch:
            if not isinstance(data, str | os.PathLike):
                reader = about if self._code else read_manifest(first_member(self._folds[0]))
                path = write_input(data, Path(scratch), reader)
            elif not (path := Path(data).expanduser().absolute()).exists():
                raise PredictionError(f"{path} does not exist. Check the path.")
            with self._running():
                table = Table(path, self.worker, about)
                made = combine(self.worker, predict_folds(self.worker, self._folds, path, table), about)
                return *table.aligned(finished(self.worker, made, self._folds[0])), path

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        own_modules = self._code.in_use() if self._code else contextlib.nullcontext()
        with own_modules, contextlib.chdir(self._cwd) if self._cwd else contextlib.nullcontext():
            yield


def load(folder: str | Path) -> Model:
    """The model in a published folder. A link is followed once, so that all files come from one version."""
    path = Path(folder).expanduser().absolute()
    stamp = version_stamp(real := path.resolve())
    try:
        model = _whole_model(real)
    except Exception:
        if version_stamp(real) == stamp:
            raise
        return load(path)
    return model._follow(lambda: version_stamp(real) == stamp, lambda: load(path))


def _whole_model(folder: Path) -> Model:
    manifest = read_manifest(folder)
    if fault := damage_in(folder, manifest.get("checksums", {})):
        raise PredictionError(
            f"The model in {folder} is damaged: it {fault}. Restore that, or publish it again."
        )
    folds = [folder / name for name in manifest["models"]]
    return Model(manifest, folds, None if is_ensemble(folder) else published_code(folder, manifest))


class _ForMlflow:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """The predictions in the type that the worker gives them."""
        if isinstance(model_input, dict):
            model_input = to_frame([(name, np.atleast_1d(cells)) for name, cells in model_input.items()])
        made, rows, path = self._model._predicted(model_input, None)
        return labelled(made.value(), rows, model_input, path) if made.kind == "frame" else made.value()


def _load_pyfunc(path: str) -> _ForMlflow:
    return _ForMlflow(load(path))
