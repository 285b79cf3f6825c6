"""A Keras network for any table: classification or regression from a CSV, Parquet or xlsx file.

    isorun run tabular --data penguins.csv -p target=species --folds 5

Edit `build` to change the model. The tabular_*.py files beside this one read and encode the table.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import pandas as pd
from tabular_dataset import Dataset
from tabular_features import Inputs, Rows
from tabular_preprocessing import Preprocessing
from tabular_reader import read_table
from tabular_settings import Network, Settings
from tabular_table import TableError, counted, quote
from tabular_target import PREDICTED, PROBABILITY, Target
from tabular_values import Conventions, Floats, Values

if TYPE_CHECKING:
    from isorun import Job

MODEL = "model.keras"

_STEPS_PER_EXECUTION = 32  # A step of so small a model costs less than its call from Python.

StrPath = str | os.PathLike[str]


def build(inputs: int, classes: int, network: Network) -> keras.Model:
    """A model that gives a probability for each class or, with no classes, one number."""
    x = start = keras.Input((inputs,))
    for _ in range(network.depth):
        x = keras.layers.Dense(network.width, activation="relu")(x)
        if network.dropout:
            x = keras.layers.Dropout(network.dropout)(x)
    return keras.Model(start, keras.layers.Dense(classes or 1, activation="softmax" if classes else None)(x))


def train(job: Job) -> dict[str, float]:
    settings, network = Settings.read(job.params), Network.read(job.params)
    dataset = Dataset(job.data, settings)
    if not job.fold:
        _say(dataset.describe())
    fit, val = _split(job, dataset)
    preprocessing = Preprocessing.fit(dataset, fit, job.fold)
    target, x, y = preprocessing.target, preprocessing.encode(dataset.columns), dataset.y
    x_fit, x_val, ids = x[fit], x[val], dataset.ids(val)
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
    preprocessing.save(job.dir)
    predictions = _call(model, target, x_val, batch_size)
    frame = target.label(pd.DataFrame(predictions, columns=target.outputs))
    job.save_oof(frame, ids=ids, rows=val, total=len(y))
    return target.validation_metrics(predictions, y[val])


def predict(model_dir: StrPath, data: StrPath) -> pd.DataFrame:
    """One fold's probabilities or amounts for each row of a file, after its id if it has one."""
    preprocessing = Preprocessing.load(model_dir)
    values = preprocessing.open(data)
    table, target = values.table, preprocessing.target
    x = preprocessing.encode(preprocessing.read(values))
    if not preprocessing.fold:
        _say("\n  ".join([f"Read {table.source} ({table.form}): {counted(len(table), 'row')}", *table.notes]))
    model = keras.saving.load_model(Path(model_dir) / MODEL, compile=False)
    frame = pd.DataFrame(_call(model, target, x), columns=target.outputs)
    if preprocessing.id and (name := table.find(preprocessing.id)):
        heading = "id" if preprocessing.id.startswith((PREDICTED, PROBABILITY)) else preprocessing.id
        frame.insert(0, heading, table.columns[name].to_pylist())
    return frame


def finish(predictions: pd.DataFrame, model_dir: StrPath) -> pd.DataFrame:
    """Add the likeliest class to one fold's predictions, or to their mean over folds."""
    return Preprocessing.load(model_dir).target.label(predictions)


def evaluate(predictions: pd.DataFrame, data: StrPath, model_dir: StrPath | None = None) -> dict[str, float]:
    """Score finished predictions against the target column of the file that they were made for."""
    if model_dir is None:
        target = Target.of_frame(predictions)
        values = Values(read_table(data, [target.name]), Conventions())
    else:
        preprocessing = Preprocessing.load(model_dir)
        target, values = preprocessing.target, preprocessing.open(data)
    table = values.table
    y = target.read(values, table.require(target.name, "the target, to score against"))
    known = ~np.isnan(y)
    if len(predictions) != len(y):
        raise TableError(
            f"There are {len(predictions):,} predictions for the {len(y):,} rows of {table.source}. "
            "Score them against the file that they were made for."
        )
    if not known.any():
        raise TableError(
            f"{table.source}: the target {quote(target.name)} is empty. Scoring needs its values."
        )
    if not known.all():
        _say(f"Not scored, for want of a target: {table.source}, {table.where(np.flatnonzero(~known))}.")
    if target.classes and (y < 0).any():
        _say(f"Scored as wrong, for a class unseen in training: {table.where(np.flatnonzero(y < 0))}.")
    return target.scores(predictions[target.outputs].to_numpy(dtype=float)[known], y[known])


def _compiled(job: Job, inputs: int, classes: int, network: Network) -> keras.Model:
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


def _split(job: Job, dataset: Dataset) -> tuple[Rows, Rows]:
    """The file's row positions for training and for validation."""
    rows, groups, folds = dataset.rows, dataset.groups(), job.folds or 5
    stratify = dataset.y[rows].astype(int) if dataset.target.classes else None
    limits = {"rows with a target": len(rows)}
    if stratify is not None:
        limits["rows in its largest class"] = int(np.bincount(stratify).max())
    if groups is not None:
        limits["groups"] = int(groups.max()) + 1
    for what, count in limits.items():
        if count < folds:
            raise TableError(
                f"{dataset.table.source} has too few {what} ({count}) to be split into {folds} parts. "
                "Add data, or lower --folds."
            )
    fit, val = job.split(len(rows), stratify=stratify, groups=groups)
    if not len(val):
        raise TableError(f"The groups are too uneven to fill {folds} folds. Lower --folds.")
    return rows[fit], rows[val]


def _call(model: keras.Model, target: Target, x: Inputs, batch_size: int = 256) -> Floats:
    """Direct calls, since `model.predict` takes longer to trace its graph than most tables take to run."""
    step = 32 * batch_size
    parts = [model(x[start : start + step], training=False) for start in range(0, len(x), step)]
    return target.decode(np.concatenate([keras.ops.convert_to_numpy(part) for part in parts], dtype=float))


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
