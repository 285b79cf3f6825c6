"""A Keras image classifier for a folder that has a subfolder for each class.

    isorun run image --data flowers -p backbone=EfficientNetB0 -p weights=imagenet --folds 5

Edit `build` to change the model. The image_*.py files beside this one find and decode the images.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import image_backbones
import image_batches
import image_labels
import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from image_dataset import Dataset, Rows
from image_decoding import Decoder, report
from image_folder import Folder, class_of
from image_labels import PATH, Floats, Preprocessing
from image_messages import ImageError, Progress, StrPath, as_text, counted, listed, quote, say
from image_settings import CNN, Settings

if TYPE_CHECKING:
    from isorun import Job

MODEL = "model.keras"


def build(classes: int, settings: Settings) -> keras.Model:
    """A model from RGB values of 0 to 255 to a probability for each class."""
    x = start = keras.Input((settings.size, settings.size, 3))
    if settings.backbone == CNN:
        x, width = keras.layers.Rescaling(1 / 127.5, -1)(x), settings.width
        x = keras.layers.Conv2D(width, 3, padding="same", activation="relu")(x)
        while x.shape[1] > 4:
            width = min(2 * width, 4 * settings.width)
            x = keras.layers.MaxPooling2D(padding="same")(x)
            x = keras.layers.Conv2D(width, 3, padding="same", activation="relu")(x)
        x = keras.layers.Flatten()(x)
    else:
        x = image_backbones.features(x, settings)
    if settings.dropout:
        x = keras.layers.Dropout(settings.dropout)(x)
    return keras.Model(start, keras.layers.Dense(classes, activation="softmax", dtype="float32")(x))


def train(job: Job) -> dict[str, float]:
    settings = Settings.read(job.params, digits=job.data is None)
    dataset = _dataset(job, settings)
    classes = dataset.classes
    fit, val = _split(job, dataset, settings)

    strategy = job.strategy()
    replicas, precision = strategy.num_replicas_in_sync, _precision(settings, strategy)
    batch_size = replicas * max(1, min(job.batch_size(32), len(fit)) // replicas)
    with strategy.scope():
        model = _built(len(classes), settings, precision)
        optimizer = keras.optimizers.Adam(settings.lr, gradient_accumulation_steps=job.accumulation_steps)
        model.compile(optimizer, loss="sparse_categorical_crossentropy")
    if not job.fold:
        say(f"Training {settings.backbone} on {settings.size}x{settings.size} pixels in {precision}")
    validation = image_batches.for_validation(dataset, val, batch_size, settings)

    def validate(model: keras.Model) -> tuple[Floats, dict[str, float]]:
        values = model.predict(validation, callbacks=job.callbacks(), verbose=0)[: len(val)].astype(float)
        scores = image_labels.scores(values, dataset.y[val])
        return values, {"val_accuracy": scores["accuracy"], "val_loss": scores["log_loss"]}

    # The rate follows the epoch, not the step, so it stays on course when a job resumes with another batch.
    def rate(epoch: int, _: float) -> float:
        return settings.lr * (1 + math.cos(math.pi * epoch / settings.epochs)) / 2

    model.fit(
        image_batches.for_training(dataset, fit, batch_size, settings, job.seed),
        epochs=settings.epochs,
        callbacks=[
            # Instead of validation_data: one graph then serves each epoch and the out-of-fold predictions.
            keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(validate(model)[1])),
            *job.callbacks(),
            keras.callbacks.LearningRateScheduler(rate),
        ],
        shuffle=False,
        verbose=0,
    )
    if precision != "float32":  # A CPU runs 16-bit layers slowly, if at all. The weights are 32-bit already.
        weights, model = model.get_weights(), _built(len(classes), settings, "float32")
        model.set_weights(weights)
    keras.Model(model.input, model.output).save(job.dir / MODEL)  # Without the optimizer's state.
    saved = Preprocessing(
        classes, settings.size, settings.resize, settings.skip_unreadable, batch_size // replicas, job.fold
    )
    saved.save(job.dir)
    values, metrics = validate(model)
    frame = image_labels.labelled(pd.DataFrame(values, columns=image_labels.columns(classes)), classes)
    ids = [dataset.files[row] for row in val] if dataset.files else None
    job.save_oof(frame, ids=ids, rows=val, total=len(dataset.y))
    return metrics


def predict(model_dir: StrPath, data: StrPath) -> pd.DataFrame:
    """One fold's probabilities for one image, or for each in a folder at any depth, after its path."""
    saved, folder = Preprocessing.load(model_dir), Folder.read(data)
    decoder, step = Decoder(saved.size, saved.resize), min(saved.batch_size, len(folder.images))
    model = keras.saving.load_model(Path(model_dir) / MODEL, compile=False)
    parts, faults, progress = [], dict[str, str](), Progress("Predicted", len(folder.images))
    for start in range(0, len(folder.images), step):
        names = folder.images[start : start + step]
        pixels, reasons = decoder.read([folder.root / name for name in names])
        faults.update((name, reason) for name, reason in zip(names, reasons, strict=True) if reason)
        if saved.skip_unreadable or not faults:
            batch = np.resize(pixels, (step, *decoder.shape)).astype(np.float32)
            parts.append(model.predict_on_batch(batch)[np.flatnonzero(np.array(reasons) == "")])
        progress.reached(start + len(names))
    files = [as_text(name) for name in folder.images if name not in faults]
    notes = [report(folder.root, faults, saved.skip_unreadable and bool(files))] if faults else []
    if folder.others:
        notes.append(f"left out, files that are not images: {listed(map(quote, folder.others))}")
    if not saved.fold:
        say("\n".join([f"Read {quote(data)}: {counted(len(files), 'image')}", *notes]).replace("\n", "\n  "))
    frame = pd.DataFrame(np.concatenate(parts, dtype=float), columns=image_labels.columns(saved.classes))
    frame.insert(0, PATH, files)
    return frame


def finish(predictions: pd.DataFrame, model_dir: StrPath) -> pd.DataFrame:
    """Add the likeliest class to one fold's predictions, or to their mean over folds."""
    return image_labels.labelled(predictions, Preprocessing.load(model_dir).classes)


def evaluate(predictions: pd.DataFrame, data: StrPath, model_dir: StrPath | None = None) -> dict[str, float]:
    """Score predictions against the class subfolders of the folder that they were made for."""
    classes = Preprocessing.load(model_dir).classes if model_dir else image_labels.classes_of(predictions)
    values = image_labels.probabilities(predictions, classes)
    present = [as_text(name) for name in Folder.read(data).images]
    files = list(predictions[PATH]) if PATH in predictions else present
    if len(files) != len(values) or not set(files) <= set(present):
        raise ImageError(
            f"The predictions are not for the images in {quote(data)}. "
            "Score them against the folder that they were made for."
        )
    labels = {row: label for row, name in enumerate(files) if (label := class_of(name))}
    y = image_labels.numbered(list(labels.values()), classes)
    if not (y >= 0).any():
        raise ImageError(
            f"{quote(data)} has no images in a subfolder named after one of the model's classes: "
            f"{listed(map(repr, classes))}. Scoring needs a folder that is arranged as for training."
        )
    if absent := sorted(set(present) - set(files)):
        say(f"Not scored, for want of a prediction: {listed(map(quote, absent))}.")
    if loose := [name for row, name in enumerate(files) if row not in labels]:
        say(f"Not scored, for want of a class folder: {listed(map(quote, loose))}.")
    if unseen := {label for label, number in zip(labels.values(), y, strict=True) if number < 0}:
        say(f"Scored as wrong, for a class unseen in training: {listed(map(repr, sorted(unseen)))}.")
    return image_labels.scores(values[list(labels)], y)


def _dataset(job: Job, settings: Settings) -> Dataset:
    decoder = Decoder(settings.size, settings.resize)
    if job.data is None:
        dataset = Dataset.digits(decoder)
    else:
        dataset = Dataset.of_folder(
            job.data, decoder, job.cache, settings.cache_bytes, settings.skip_unreadable
        )
    if not job.fold:
        say(dataset.describe())
    return dataset


def _split(job: Job, dataset: Dataset, settings: Settings) -> tuple[Rows, Rows]:
    """The images' positions for training and for validation."""
    rows, folds = np.flatnonzero(dataset.y >= 0), job.folds or 5
    groups = dataset.groups()[rows] if settings.group else None
    limits = {"images in its largest class": int(np.bincount(dataset.y[rows]).max())}
    if groups is not None:
        limits["groups"] = len(np.unique(groups))
    for what, count in limits.items():
        if count < folds:
            raise ImageError(
                f"{dataset.source} has too few {what} ({count}) to be split into {folds} parts. "
                "Add images, or lower --folds."
            )
    fit, val = job.split(len(rows), stratify=dataset.y[rows], groups=groups)
    if not len(val):
        raise ImageError(f"The groups are too uneven to fill {folds} folds. Lower --folds.")
    return rows[fit], rows[val]


def _precision(settings: Settings, strategy: Any) -> str:
    """16 bits where they are faster: on a TPU, and on GPUs with tensor cores."""
    if settings.precision != "auto":
        return settings.precision
    if isinstance(strategy, tf.distribute.TPUStrategy):
        return "mixed_bfloat16"
    gpus = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    fast = gpus and all(gpu.get("compute_capability", (0, 0)) >= (7, 0) for gpu in gpus)
    return "mixed_float16" if fast else "float32"


def _built(classes: int, settings: Settings, precision: str) -> keras.Model:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    try:
        return build(classes, settings)
    finally:
        keras.config.set_dtype_policy(before)
