"""A Keras network for any table: classification or regression from a CSV, Parquet or xlsx file.

    isorun run tabular --data penguins.csv -p target=species --folds 5

Edit `build` to change the model. The folder tabular_lib reads and encodes the table.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import pandas as pd

if TYPE_CHECKING or __package__:
    from .tabular_lib import cache, prediction, preprocessing, settings, splits
else:
    from tabular_lib import cache, prediction, preprocessing, settings, splits

if TYPE_CHECKING:
    from isorun import Job

    from .tabular_lib.columns.numbers import Floats
    from .tabular_lib.features import Inputs
    from .tabular_lib.target import Target

MODEL = "model.keras"

_STEPS_PER_EXECUTION = 32  # A step of so small a model costs less than its call from Python.

StrPath = str | os.PathLike[str]


def build(inputs: int, classes: int, network: settings.Network) -> keras.Model:
    """A model that gives a probability for each class or, with no classes, one number."""
    x = start = keras.Input((inputs,))
    for _ in range(network.depth):
        x = keras.layers.Dense(network.width, activation="relu")(x)
        if network.dropout:
            x = keras.layers.Dropout(network.dropout)(x)
    return keras.Model(start, keras.layers.Dense(classes or 1, activation="softmax" if classes else None)(x))


def train(job: Job) -> dict[str, float]:
    network = settings.Network.read(job.params)
    dataset = cache.cached_dataset(job.cache, job.data, settings.Settings.read(job.params))
    if not job.fold:
        _say("\n  ".join([dataset.account, *dataset.warnings]))
    fit, val = splits.split(job, dataset)
    fitted = preprocessing.Preprocessing.fit(dataset, fit, job.fold)
    target, x, y = fitted.target, fitted.encode(dataset.columns), dataset.y
    x_fit, x_val, ids = x[fit], x[val], dataset.ids and dataset.ids.take(val).to_pylist()
    del dataset, x

    batch_size = job.batch_size(32)
    model = _compiled(job, x_fit.shape[1], len(target.classes), network)

    def validate(epoch: int, logs: dict[str, Any]) -> None:
        # Instead of validation_data: no second graph is traced, and errors are in the target's units.
        logs.update(target.validation_metrics(_call(model, target, x_val, batch_size), y[val]))

    model.fit(
        x_fit,
        target.encode(y[fit]).astype(np.float32),
        epochs=network.epochs,
        batch_size=batch_size,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=validate), *job.callbacks()],
        verbose=0,
    )
    model.save(job.dir / MODEL)
    fitted.save(job.dir)
    predictions = _call(model, target, x_val, batch_size)
    frame = target.label(pd.DataFrame(predictions, columns=target.outputs))
    job.save_oof(frame, ids=ids, rows=val, total=len(y))
    return target.validation_metrics(predictions, y[val])


def predict(model_dir: StrPath, data: StrPath) -> pd.DataFrame:
    """One fold's probabilities or amounts for each row of a file, after its id if it has one."""
    saved = preprocessing.Preprocessing.load(model_dir)
    model = keras.saving.load_model(Path(model_dir) / MODEL, compile=False)
    return prediction.predict(saved, data, lambda columns: _call(model, saved.target, saved.encode(columns)))


def finish(predictions: pd.DataFrame, model_dir: StrPath) -> pd.DataFrame:
    """Add the likeliest class to one fold's predictions, or to their mean over folds."""
    return preprocessing.Preprocessing.load(model_dir).target.label(predictions)


def evaluate(predictions: pd.DataFrame, data: StrPath, model_dir: StrPath | None = None) -> dict[str, float]:
    """Score finished predictions against the target column of the file that they were made for."""
    return prediction.evaluate(predictions, data, model_dir)


def _compiled(job: Job, inputs: int, classes: int, network: settings.Network) -> keras.Model:
    strategy = job.strategy()
    # Keras fails on several steps at once under MirroredStrategy.
    steps = 1 if strategy.num_replicas_in_sync > 1 else _STEPS_PER_EXECUTION
    with strategy.scope():
        model = build(inputs, classes, network)
        model.compile(
            optimizer=keras.optimizers.Adam(network.lr, gradient_accumulation_steps=job.accumulation_steps),
            loss="sparse_categorical_crossentropy" if classes else "mean_squared_error",
            steps_per_execution=steps,
        )
    return model


def _call(model: keras.Model, target: Target, x: Inputs, batch_size: int = 256) -> Floats:
    """Direct calls, since `model.predict` takes longer to trace its graph than most tables take to run."""
    step = 32 * batch_size
    parts = [model(x[start : start + step], training=False) for start in range(0, len(x), step)]
    return target.decode(np.concatenate([keras.ops.convert_to_numpy(part) for part in parts], dtype=float))


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
