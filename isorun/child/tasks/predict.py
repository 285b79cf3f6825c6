"""The task "predict": one fold's predictions, or the finished mean of all folds'.

Parameters: `model_path` is a fold's folder. With `part_paths` the child combines those files, and without,
it predicts. With `about`, which is what the loader needs of the manifest, it is the last child and applies
the worker's `finish`. `members` are the workers that stand in for those of an ensemble's members.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from isorun.child import load_worker as loading
from isorun.core import data_file
from isorun.core.protocol import Spec
from isorun.core.worker_ref import WorkerRef
from isorun.job.job import Job
from isorun.loader import folds
from isorun.loader.blend import Blend
from isorun.loader.predictions import Predictions
from isorun.loader.table import Table
from isorun.predictions import format as stored


def load_worker(spec: Spec) -> Any:
    # Importing a published worker must leave its folder as it is.
    sys.dont_write_bytecode = True
    if (members := spec.params.get("members")) is not None:
        return Blend(
            {name: partial(_stand_in, replace(spec, params={}, **how)) for name, how in members.items()}
        )
    if not WorkerRef.parse(spec.worker).is_pickle:
        return loading.load_module(spec)
    module = ModuleType("worker")
    vars(module)["predict"] = partial(_with_object, loading.load_function(spec))
    return module


def _stand_in(spec: Spec) -> Any:
    sys.path[:0] = loading.import_folders(spec)
    return load_worker(spec)


def _with_object(function: Any, folder: Path, path: Path) -> Any:
    """A function gets a DataFrame or an array as it was given. If it sorts the rows, that is undone."""
    if not data_file.is_from_memory(str(path)):
        return function(folder, path)
    import pandas as pd

    # The index is taken first, as the function may sort the DataFrame in place.
    index = getattr(data := data_file.read(str(path)), "index", None)
    made = function(folder, data)
    if index is None or not isinstance(made, pd.DataFrame | pd.Series) or len(made) != len(index):
        return made
    # A new DataFrame's default index counts its rows, and says nothing about the input's.
    own = made.index
    is_default = isinstance(own, pd.RangeIndex) and (own.start, own.step, own.name) == (0, 1, None)
    if is_default or not (own.is_unique and set(own) == set(index)):
        return made
    return made.iloc[own.get_indexer(index)]


def fold_predictions(worker: Any, spec: Spec) -> tuple[list[Predictions], Table]:
    data = Path(spec.data or "")
    table = Table(data, worker, spec.params["about"])
    if "part_paths" in spec.params:
        return [table.marked(stored.load(path)) for path in spec.params["part_paths"]], table
    return folds.predict_folds(worker, [Path(spec.params["model_path"])], data, table), table


def finished_mean(worker: Any, spec: Spec, parts: list[Predictions]) -> Predictions:
    combined = folds.combine(worker, parts, spec.params["about"])
    return folds.finished(worker, combined, Path(spec.params["model_path"]))


def run(spec: Spec, job: Job) -> dict[str, float]:
    worker, extra = load_worker(spec), {}
    if "about" in spec.params:
        parts, table = fold_predictions(worker, spec)
        made, rows = table.aligned(finished_mean(worker, spec, parts))
        extra = {} if rows is None else {"rows": rows}
    else:
        predict = folds.function_of(worker, "predict", "model_dir, data")
        made = Predictions.of(predict(Path(spec.params["model_path"]), Path(spec.data or "")), "predict")
    stored.save(made, job.dir / stored.FILE, **extra)
    return {"rows": made.rows}
