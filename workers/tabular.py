"""A model for any table: classification or regression from a CSV, Parquet or xlsx file.

    isorun run tabular --data penguins.csv -p target=species --folds 5

Edit `build` to change the network. table_reader reads the table, and tabular_lib encodes it and trains.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING or __package__:  # Imported as isorun_workers.tabular.
    from .tabular_lib import cache, features, prediction, search, settings, shared, splits, trees
    from .tabular_lib.preprocessing import Preprocessing
    from .tabular_lib.reader import TableError
else:  # Loaded as a file, as a copy or a published model is.
    from tabular_lib import cache, features, prediction, search, settings, shared, splits, trees
    from tabular_lib.preprocessing import Preprocessing
    from tabular_lib.reader import TableError

if TYPE_CHECKING:
    import keras

    from isorun import Job

__all__ = ["TableError", "build", "evaluate", "finish", "predict", "train"]

PARAMETERS = (*settings.PARAMETERS,)  # Any other is refused, so add your own here.
# What isorun imports ahead of a job depends on its model.
LIBRARIES = {"model": {"net": ["keras", "tensorflow"], "trees": ["lightgbm"]}}


def build(sources: Sequence[int], outputs: int, shape: settings.Network) -> keras.Model:
    """Several networks side by side, from a row of inputs to (member, output).

    An output is a class's logit, or the standardised amount. `sources` has the table's column for each
    input. Members must not share weights, since each is scored on rows that the others train on: so use
    `layers.dense` in place of `keras.layers.Dense`.
    """
    import keras  # Not at the top, since trees do without it.

    if TYPE_CHECKING or __package__:
        from .tabular_lib import layers
    else:
        from tabular_lib import layers

    x = start = keras.Input((len(sources),))
    for level in range(shape.depth):
        if level == 0:
            x = layers.scaled_dense(x, shape.members, shape.width, shape.activation, sources)
        else:
            x = layers.dense(x, shape.members, shape.width, shape.activation)
        if shape.dropout:
            x = keras.layers.Dropout(shape.dropout)(x)
    return keras.Model(start, layers.dense(x, shape.members, outputs))


def train(job: Job) -> dict[str, float]:
    shared.Parameters(job.params, TableError).refuse_unknown(PARAMETERS)
    by_name = partial(job.cache, shared=True)
    dataset = cache.cached_dataset(by_name, job.data, settings.Settings.read(job.params))
    if not job.fold and not job.repeat:
        if not (job.tuning and job.trial):  # Such a search's trials all read the table alike.
            shared.say(dataset.account)
        for kind, message in dataset.warnings.items():
            job.warn(message, kind)
    if job.tuning:
        search.suggest(job, len(dataset.rows))
    fit, val = splits.split(job, dataset)
    saved = Preprocessing.fit(dataset, fit, job.fold, settings.model_of(job.params))
    if saved.model == "trees":
        length = trees.fit(job, dataset, saved, fit, settings.Trees.read(job.params, len(dataset.rows)))
        predictor = trees.predictor(job.dir, saved)
    else:
        shape = settings.Network.read(job.params, len(dataset.rows))
        saved, model, length = _network().fit(job, dataset, saved, (fit, val), shape, build)
        predictor = _network().predictor(model, saved)
    saved.save(job.dir)

    target, y = saved.target, dataset.y[val]
    predictions = predictor({name: features.take(column, val) for name, column in dataset.columns.items()})
    frame = target.label(pd.DataFrame(predictions, columns=target.outputs))
    ids = None if dataset.ids is None else dataset.ids.take(val).to_pylist()
    job.save_oof(frame, ids=ids, y=target.truth(y), rows=val, total=len(dataset.y))
    return {**target.validation_metrics(predictions, y), "best_epochs": length}


def predict(model_dir: shared.StrPath, data: shared.StrPath) -> pd.DataFrame:
    """One fold's probabilities or amounts for each row of a file, after its id if it has one."""
    saved, predictor = _loaded(Path(model_dir), prediction.stamp(model_dir))
    return prediction.predict(saved, data, predictor)


@lru_cache(maxsize=32)
def _loaded(folder: Path, stamp: object) -> tuple[Preprocessing, Any]:
    """A server predicts many times with each fold."""
    saved = Preprocessing.load(folder)
    if saved.model == "trees":
        return saved, trees.predictor(folder, saved)
    return saved, _network().predictor(_network().load(folder), saved)


def finish(predictions: pd.DataFrame, model_dir: shared.StrPath) -> pd.DataFrame:
    """Add the likeliest class to one fold's predictions, or to their mean over folds."""
    return Preprocessing.load(model_dir).target.label(predictions)


def evaluate(
    predictions: pd.DataFrame, data: shared.StrPath, model_dir: shared.StrPath | None = None
) -> dict[str, float]:
    """Score finished predictions against the target column of the file that they were made for."""
    return prediction.evaluate(predictions, data, model_dir)


def _network() -> Any:
    if TYPE_CHECKING or __package__:
        from .tabular_lib import network
    else:
        from tabular_lib import network
    return network
