"""`-p model=net`: train several small networks at once, and save their mean.

Each member leaves out another part of the training rows. Their loss on those parts decides when to
lower the learning rate and when to stop, so the validation rows choose nothing and every row is trained on.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from .dataset import Dataset
from .expansion import Expansion
from .features import Column, Inputs, Rows
from .layers import penalty, without_scales
from .preprocessing import Preprocessing
from .reader import Floats
from .settings import Network
from .shared import keras_batches
from .splits import holdouts

if TYPE_CHECKING:
    from isorun import Job

FILE = "model.keras"

_STOP_ON = "holdout_loss"
_LEFT_OUT = -1e9  # In place of the target, for a member that must not train on the row.
_FEWEST_PARTS = 8
_LARGEST_PART = 10_000
_CELLS_AT_ONCE = 1 << 22
_CELLS_KEPT = 1 << 25  # Beyond this, ramps are computed for each batch.

Build = Callable[[Sequence[int], int, Network], keras.Model]


def fit(
    job: Job, dataset: Dataset, saved: Preprocessing, rows: tuple[Rows, Rows], settings: Network, build: Build
) -> tuple[Preprocessing, keras.Model, int]:
    """Save a model. Return the preprocessing that it needs, the model, and its number of epochs."""
    _keep_freed_memory()
    (fit_rows, val_rows), target = rows, saved.target
    x, sources, classes = saved.encode(dataset.columns), saved.sources(), len(target.classes)
    if settings.depth:
        saved = replace(saved, expansion=(expansion := Expansion.fit(x[fit_rows], settings.bins)))
        sources += [sources[column] for column in expansion.columns]
    inputs = _inputs(x, saved.expansion, len(sources))
    y = target.encode(dataset.y).astype(np.float32)
    trains = _who_trains(dataset, fit_rows, settings.members, job.seed)
    held_out = np.flatnonzero(~trains.all(axis=1))
    scored = np.concatenate([held_out, val_rows[: 0 if job.refit else None]])
    counts = np.bincount(y[fit_rows].astype(int), minlength=classes) + 0.5 if classes else np.ones(1)

    strategy = job.strategy()
    replicas = strategy.num_replicas_in_sync
    batch_size = replicas * max(1, min(job.batch_size(settings.batch_size), len(fit_rows)) // replicas)
    steps = math.ceil(len(fit_rows) / batch_size)
    with strategy.scope():
        trained, averaged = (build(sources, classes or 1, settings) for _ in range(2))
        model = _Trainer(trained, averaged, counts / counts.sum())
        accumulation = job.accumulation_steps
        optimizer = keras.optimizers.Adam(settings.lr, beta_2=0.99, gradient_accumulation_steps=accumulation)
        model.compile(optimizer, _loss(model, classes, settings, trains[fit_rows]))
        model.optimizer.build(model.trainable_variables)  # Or TensorFlow traces the step twice.

    @lru_cache(maxsize=1)
    def order(epoch: int) -> Rows:
        return np.resize(np.random.default_rng([job.seed, epoch]).permutation(fit_rows), (steps, batch_size))

    def load(epoch: int, step: int) -> tuple[Inputs, Inputs]:
        batch = order(epoch)[step]
        return inputs(batch), np.where(trains[batch], y[batch, None], np.float32(_LEFT_OUT))[..., None]

    def score(epoch: int, logs: dict[str, Any]) -> None:
        """Instead of validation_data: no second graph is traced, and errors are in the target's units."""
        model.update_average(epoch, steps)
        outputs, validated = np.split(model.averaged_outputs(inputs, scored), [len(held_out)])
        logs[_STOP_ON] = float(_losses(outputs, y[held_out])[~trains[held_out]].mean())
        if not classes:
            model.noise.assign(np.clip(logs[_STOP_ON], 1e-5, 1).astype(np.float32))
        if len(validated):
            mean = validated.mean(axis=1)
            predictions = softmax(mean, axis=1) if classes else target.decode(mean)
            logs.update(target.validation_metrics(predictions, dataset.y[val_rows]))

    fixed = job.epochs(0) if job.refit else 0
    patience = 0 if fixed else settings.patience
    stop = keras.callbacks.EarlyStopping(_STOP_ON, 1e-6, patience, mode="min", restore_best_weights=True)
    slow = keras.callbacks.ReduceLROnPlateau(_STOP_ON, 0.5, settings.plateau, mode="min", min_delta=0)
    batches, tell_epoch = keras_batches(steps, load)
    scoring = keras.callbacks.LambdaCallback(on_epoch_end=score)
    callbacks = [tell_epoch, scoring, slow, *[stop] * bool(patience), *job.callbacks()]
    model.fit(batches, epochs=fixed or settings.epochs, callbacks=callbacks, shuffle=False, verbose=0)
    exported = model.exported(classes)
    exported.save(job.dir / FILE)
    return saved, exported, stop.best_epoch + 1 if patience else fixed or settings.epochs


def load(folder: Path) -> keras.Model:
    return keras.saving.load_model(folder / FILE, compile=False)


def predictor(model: keras.Model, saved: Preprocessing) -> Callable[[Mapping[str, Column]], Floats]:
    """Direct calls, since `model.predict` takes longer to trace its graph than most tables take to run."""

    def predict(columns: Mapping[str, Column]) -> Floats:
        x, step = saved.encode(columns), 8192
        parts = (x[start : start + step] for start in range(0, len(x), step))
        outputs = [model(saved.expansion.apply(p) if saved.expansion else p, training=False) for p in parts]
        return saved.target.decode(np.concatenate(list(map(ops.convert_to_numpy, outputs)), dtype=float))

    return predict


class _Trainer(keras.Model):
    """The members, and a running average of their weights, which is what is scored and saved.

    Both are part of this model, so that checkpoints and early stopping keep both.
    """

    def __init__(self, network: keras.Model, averaged: keras.Model, shares: Floats) -> None:
        """The classes' `shares` offset the outputs, so that a rare class begins as rare."""
        super().__init__(name="members")
        averaged.trainable = False
        self.network, self.averaged, self._start = network, averaged, np.log(shares).astype(np.float32)
        self.noise = self.add_weight(shape=(), initializer="ones", trainable=False, name="noise")
        self.built = True

    def call(self, x: Any, training: bool | None = None) -> Any:
        return ops.add(self.network(x, training=training), self._start)

    def update_average(self, epoch: int, steps: int) -> None:
        kept = max(0.3, 0.8 ** max(1, steps / 32))
        share = (1 - kept) / (1 - kept ** (epoch + 1))
        # Freezing a model can change the order of `weights`, so they are paired within each layer by name.
        for ours, theirs in zip(self.averaged.layers, self.network.layers, strict=True):
            pairs = (sorted(layer.weights, key=lambda each: each.name) for layer in (ours, theirs))
            for mean, new in zip(*pairs, strict=True):
                if "float" in str(mean.dtype):
                    mean.assign((1 - share) * mean.numpy() + share * new.numpy())

    def averaged_outputs(self, inputs: Callable[[Rows], Inputs], rows: Rows) -> Floats:
        step = max(1, _CELLS_AT_ONCE // max(1024, self.averaged.input_shape[1]))
        parts = (self.averaged(inputs(rows[i : i + step]), training=False) for i in range(0, len(rows), step))
        return np.concatenate(list(map(ops.convert_to_numpy, parts)), dtype=float) + self._start

    def exported(self, classes: int) -> keras.Model:
        """From one row of inputs to a probability for each class, or to one number."""
        members = without_scales(self.averaged)
        x = keras.layers.GlobalAveragePooling1D("channels_last")(members.outputs[0])
        if classes:
            x = keras.layers.Softmax()(keras.layers.Rescaling(1.0, self._start.tolist())(x))
        return keras.Model(members.inputs[0], x)


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the kernel, which can double the time of a step."""
    trim_threshold, top_pad, mmap_threshold = -1, -2, -3
    with suppress(AttributeError):
        for option, size in ((trim_threshold, 128 << 20), (top_pad, 64 << 20), (mmap_threshold, 32 << 20)):
            ctypes.CDLL(None).mallopt(option, size)


def _inputs(x: Inputs, expansion: Expansion | None, width: int) -> Callable[[Rows], Inputs]:
    """A function that gives the network's inputs for some rows."""
    if expansion and len(x) * width > _CELLS_KEPT:
        return lambda rows: expansion.apply(x.take(rows, axis=0))
    kept = expansion.apply(x) if expansion else x
    return lambda rows: kept.take(rows, axis=0)


def _who_trains(dataset: Dataset, rows: Rows, members: int, seed: int) -> NDArray[np.bool_]:
    """For each row of the file and each member, false if the member leaves that training row out."""
    parts = holdouts(dataset, rows, max(members, _FEWEST_PARTS, len(rows) // _LARGEST_PART), seed)
    trains = np.ones((len(dataset.y), members), bool)
    for member in range(members):
        trains[rows[parts[member % len(parts)]], member] = False
    return trains


def _loss(model: _Trainer, classes: int, settings: Network, trains: NDArray[np.bool_]) -> Callable[..., Any]:
    """The negative log-likelihood of a row, plus its share of the penalty."""
    share, total = float(trains.mean()), int(trains.sum())

    def loss(y: Any, outputs: Any) -> Any:
        counts = ops.cast(y > _LEFT_OUT, y.dtype)
        if classes:
            truth = ops.one_hot(ops.cast((y * counts)[..., 0], "int32"), classes)
            shown = fitted = -ops.sum(counts * truth * ops.log_softmax(outputs), axis=-1) / share
        else:
            shown = ops.sum(counts * ops.square(outputs - y * counts), axis=-1) / share
            fitted = shown / (2 * model.noise)  # So the penalty fades on a table with little noise.
        minimized = fitted + penalty(model.network, settings.l1, settings.l2) / total
        # The gradient is that of `minimized`, and the value in the logs is the plain loss.
        return ops.mean(minimized + ops.stop_gradient(shown - minimized), axis=1)

    return loss


def _losses(outputs: Floats, y: Inputs) -> Floats:
    """For each row and member."""
    if outputs.shape[-1] == 1:
        return (outputs[..., 0] - y[:, None]) ** 2
    return np.asarray(-log_softmax(outputs, axis=-1)[np.arange(len(y)), :, y.astype(int)])
