"""The task "predict": one fold's predictions, or the finished mean of all folds'.

Parameters: `model_path` is a fold's folder. With `part_paths` the child averages those files, and
without, it predicts. With `last`, it then applies the worker's `finish`. `weights` and `vote` say
how to average.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from isorun.child import load_worker as loading
from isorun.core.protocol import Spec
from isorun.core.worker_ref import WorkerRef
from isorun.errors import WorkerError
from isorun.job.job import Job
from isorun.predictions import average
from isorun.predictions import format as predictions
from isorun.predictions.format import Predictions


def load_worker(spec: Spec) -> ModuleType:
    # Importing a published worker must leave its folder as it is.
    sys.dont_write_bytecode = True
    if spec.worker and WorkerRef.parse(spec.worker).is_pickle:
        module = ModuleType("worker")
        vars(module)["predict"] = loading.load_function(spec)
        return module
    return loading.load_module(spec)


def function(worker: ModuleType, name: str, arguments: str) -> Callable[..., Any]:
    found: object = getattr(worker, name, None)
    if not callable(found):
        raise WorkerError(f"{worker.__file__} has no function {name}({arguments}). Define it.")
    return found


def fold_predictions(worker: ModuleType, spec: Spec, job: Job) -> list[Predictions]:
    if "part_paths" in spec.params:
        return [Predictions.load(path) for path in spec.params["part_paths"]]
    predict = function(worker, "predict", "model_dir, data")
    # Taken first, as the worker may sort the DataFrame in place.
    index = getattr(job.data, "index", None)
    made = predict(Path(spec.params["model_path"]), job.data)
    return [Predictions.of(made if index is None else _in_order_of(index, made), "predict")]


def _in_order_of(index: Any, made: Any) -> Any:
    """Undo a worker's sorting of a DataFrame from memory, where the index of what it returned shows it."""
    import pandas as pd

    if not isinstance(made, pd.DataFrame | pd.Series) or len(made) != len(index):
        return made
    # A new DataFrame's default index counts its rows, and says nothing about the input's.
    own = made.index
    is_default = isinstance(own, pd.RangeIndex) and (own.start, own.step, own.name) == (0, 1, None)
    if is_default or not (own.is_unique and set(own) == set(index)):
        return made
    return made.iloc[own.get_indexer(index)]


def finished_mean(worker: ModuleType, spec: Spec, job: Job, parts: list[Predictions]) -> Predictions:
    vote = spec.params.get("vote", False)
    mean = average.mean(parts, spec.params.get("weights"), vote)
    if not vote and (warning := average.whole_number_warning(parts)):
        job._channel.warn(*warning)
    if not callable(finish := getattr(worker, "finish", None)):
        return mean
    finished = Predictions.of(finish(mean.value(), Path(spec.params["model_path"])), "finish")
    if finished.rows != mean.rows:
        raise WorkerError(f"finish returned {finished.rows} rows for {mean.rows}. Keep one for each.")
    return finished


def run(spec: Spec, job: Job) -> dict[str, float]:
    worker = load_worker(spec)
    parts = fold_predictions(worker, spec, job)
    made = finished_mean(worker, spec, job, parts) if spec.params.get("last") else parts[0]
    made.save(job.dir / predictions.FILE)
    return {"rows": made.rows}
