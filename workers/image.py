"""An image classifier for a folder that has a subfolder for each class.

    isorun run image --data flowers -p backbone=hf:facebook/dinov2-small --folds 5

Edit `build` to change the Keras model. The folder image_lib finds and decodes the images.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import keras
import pandas as pd

if TYPE_CHECKING or __package__:
    from .image_lib import backbones, batches, hub, labels, prediction, search, shared, splits
    from .image_lib.dataset import Dataset, Rows
    from .image_lib.messages import ImageError
    from .image_lib.settings import CNN, Settings
    from .image_lib.settings import PARAMETERS as BUILT_IN
else:
    from image_lib import backbones, batches, hub, labels, prediction, search, shared, splits
    from image_lib.dataset import Dataset, Rows
    from image_lib.messages import ImageError
    from image_lib.settings import CNN, Settings
    from image_lib.settings import PARAMETERS as BUILT_IN

if TYPE_CHECKING:
    from isorun import Job

MODEL = prediction.MODEL
PARAMETERS = (*BUILT_IN,)  # Any other is refused, so add your own here.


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
        x = backbones.features(x, settings)
    if settings.dropout:
        x = keras.layers.Dropout(settings.dropout)(x)
    return keras.Model(start, keras.layers.Dense(classes, activation="softmax", dtype="float32")(x))


def train(job: Job) -> dict[str, float]:
    shared.Parameters(job.params, ImageError).refuse_unknown(PARAMETERS)
    if job.tuning:
        search.suggest(job)
    settings = Settings.read(job.params, digits=job.data is None)
    backbone = hub.find(job, settings) if settings.hub else None
    dataset = splits.load(job, settings)
    classes = dataset.classes
    fit, val = splits.split(job, dataset, settings)
    if backbone:
        values, batch_size = hub.fit(job, dataset, settings, backbone, fit, val)
        length = {}
    else:
        values, batch_size, epochs = _fit(job, dataset, settings, fit, val)
        length = {"best_epochs": epochs}  # The last epoch is the one saved, so a refit trains as long.
    skip = settings.skip_unreadable
    labels.Preprocessing(
        classes, settings.size, settings.resize, skip, batch_size, job.fold, dataset.tones, settings.hub
    ).save(job.dir)
    frame = labels.labelled(pd.DataFrame(values, columns=labels.columns(classes)), classes)
    ids = [dataset.files[row] for row in val] if dataset.files else None
    job.save_oof(
        frame, ids=ids, y=[classes[number] for number in dataset.y[val]], rows=val, total=len(dataset.y)
    )
    return {**_metrics(values, dataset.y[val]), **length}


def _metrics(values: labels.Floats, y: Rows) -> dict[str, float]:
    scores = shared.class_scores(values, y)
    return {"val_accuracy": scores["accuracy"], "val_loss": scores["log_loss"]}


def _fit(
    job: Job, dataset: Dataset, settings: Settings, fit: Rows, val: Rows
) -> tuple[labels.Floats, int, int]:
    """Save a Keras model. Return its probabilities for `val`, one device's batch size, and its epochs."""
    classes, strategy = len(dataset.classes), job.strategy()
    fixed = settings.freeze and not (settings.flip or settings.shift)
    replicas = strategy.num_replicas_in_sync
    precision = "float32" if fixed else _precision(settings, strategy)
    batch_size = replicas * max(1, min(job.batch_size(32), len(fit)) // replicas)
    with strategy.scope():
        model = whole = _built(classes, settings, precision)
        if fixed and (halves := backbones.halves(whole)):
            trunk, model = halves
        optimizer = keras.optimizers.Adam(settings.lr, gradient_accumulation_steps=job.accumulation_steps)
        model.compile(optimizer, loss="sparse_categorical_crossentropy")
    if model is not whole:
        dataset = batches.as_features(dataset, trunk, settings, partial(job.cache, shared=True), batch_size)
    if not job.fold:
        shared.say(f"Training {settings.backbone} on {settings.size}x{settings.size} pixels in {precision}")
    epochs = job.epochs(settings.epochs)
    training, tell_epoch = batches.for_training(dataset, fit, batch_size, settings, job.seed)
    validation = batches.for_validation(dataset, val, batch_size)

    def validate(model: keras.Model) -> tuple[labels.Floats, dict[str, float]]:
        values = model.predict(validation, callbacks=job.callbacks(), verbose=0)[: len(val)].astype(float)
        return values, _metrics(values, dataset.y[val])

    # The rate follows the epoch, not the step, so it stays on course when a job resumes with another batch.
    def rate(epoch: int, _: float) -> float:
        return settings.lr * (1 + math.cos(math.pi * epoch / epochs)) / 2

    model.fit(
        training,
        epochs=epochs,
        callbacks=[
            tell_epoch,
            # Instead of validation_data: one graph then serves each epoch and the out-of-fold predictions.
            keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(validate(model)[1])),
            *job.callbacks(),
            keras.callbacks.LearningRateScheduler(rate),
        ],
        shuffle=False,
        verbose=0,
    )
    if precision != "float32":  # A CPU runs 16-bit layers slowly, if at all. The weights are 32-bit already.
        model = whole = _built(classes, settings, "float32", model.get_weights())
    keras.Model(whole.input, whole.output).save(job.dir / MODEL)  # Without the optimizer's state.
    return validate(model)[0], batch_size // replicas, epochs


def predict(model_dir: shared.StrPath, data: shared.StrPath) -> pd.DataFrame:
    """One fold's probabilities for one image, or for each in a folder at any depth, after its path."""
    return prediction.predict(model_dir, data)


def finish(predictions: pd.DataFrame, model_dir: shared.StrPath) -> pd.DataFrame:
    """Add the likeliest class to one fold's predictions, or to their mean over folds."""
    return labels.labelled(predictions, labels.Preprocessing.load(model_dir).classes)


def evaluate(
    predictions: pd.DataFrame, data: shared.StrPath, model_dir: shared.StrPath | None = None
) -> dict[str, float]:
    """Score predictions against the class subfolders of the folder that they were made for."""
    return prediction.evaluate(predictions, data, model_dir)


def _precision(settings: Settings, strategy: Any) -> str:
    """16 bits where they are faster: on a TPU, and with TensorFlow on GPUs that have tensor cores."""
    if settings.precision != "auto":
        return settings.precision
    if keras.config.backend() != "tensorflow":
        devices = keras.distribution.list_devices() if keras.config.backend() == "jax" else []
        return "mixed_bfloat16" if any(name.startswith("tpu") for name in devices) else "float32"
    import tensorflow as tf

    if isinstance(strategy, tf.distribute.TPUStrategy):
        return "mixed_bfloat16"
    gpus = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    fast = gpus and all(gpu.get("compute_capability", (0, 0)) >= (7, 0) for gpu in gpus)
    return "mixed_float16" if fast else "float32"


def _built(classes: int, settings: Settings, precision: str, weights: list[Any] | None = None) -> keras.Model:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    try:
        model = build(classes, settings)
    finally:
        keras.config.set_dtype_policy(before)
    if weights:
        model.set_weights(weights)
    return model
