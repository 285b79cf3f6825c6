"""Lets `mlflow.pyfunc` load a published version. It is uploaded with each one, and does not need isorun."""

from __future__ import annotations

import importlib
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any


class PublishedModel:
    def __init__(self, folder: Path) -> None:
        manifest = json.loads((folder / "manifest.json").read_text())
        self._folders = [folder / name for name in manifest["models"]]
        code, module = folder / "worker", manifest["worker"]["module"]
        module = module or manifest["worker"]["file"].removesuffix(".py").replace("/", ".")
        # Another version that this process has loaded has modules of the same names.
        tops = {path.stem for path in code.iterdir()}
        for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
            del sys.modules[name]
        sys.path.insert(0, str(code))
        self._worker = importlib.import_module(module)

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """The mean of the folds' predictions for a path, or for a DataFrame, which is passed as CSV."""
        if isinstance(model_input, str | os.PathLike):
            return self._predict(Path(model_input))
        with tempfile.TemporaryDirectory() as scratch:
            model_input.to_csv(path := Path(scratch, "input.csv"), index=False)
            return self._predict(path)

    def _predict(self, path: Path) -> Any:
        parts = [self._worker.predict(folder, path) for folder in self._folders]
        mean = parts[0] if len(parts) == 1 else _mean(parts)
        return self._worker.finish(mean, self._folders[0]) if hasattr(self._worker, "finish") else mean


def _mean(parts: list[Any]) -> Any:
    """Numbers are averaged, and labels take the majority."""
    import numpy as np
    import pandas as pd

    if isinstance(parts[0], pd.DataFrame):
        return pd.DataFrame({name: _mean([part[name] for part in parts]) for name in parts[0].columns})
    stacked = np.stack([np.asarray(part) for part in parts])
    if (stacked == stacked[0]).all():
        return stacked[0]
    if stacked.dtype.kind in "iuf":
        return stacked.mean(axis=0)
    votes = (stacked[:, None] == stacked).sum(axis=1)
    return np.take_along_axis(stacked, votes.argmax(axis=0)[None], axis=0)[0]


def _load_pyfunc(path: str) -> PublishedModel:
    return PublishedModel(Path(path))
