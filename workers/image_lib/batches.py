"""Batches of images. All batches are of one size, so XLA compiles once and no replica gets none."""

from __future__ import annotations

import hashlib
import math
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from .dataset import Cache, Dataset, Rows
from .decoding import Pixels
from .messages import Progress
from .settings import Settings
from .shared import keras_batches

_AHEAD = 2  # Batches. Left to tune itself, tf.data may fill half of the machine's memory.


def for_training(
    dataset: Dataset, rows: Rows, batch_size: int, settings: Settings, seed: int
) -> tuple[Any, Any]:
    """The batches, and a callback that shuffles them for each epoch. Other images fill up the last one."""
    steps = math.ceil(len(rows) / batch_size)

    @lru_cache(maxsize=1)
    def order(epoch: int) -> Rows:
        return np.resize(np.random.default_rng([seed, epoch]).permutation(rows), (steps, batch_size))

    def load(epoch: int, step: int) -> tuple[Any, Any]:
        batch = order(epoch)[step]
        pixels = augment(dataset.read(batch), settings.flip, settings.shift, [seed, epoch, step])
        return pixels.astype(np.float32), dataset.y[batch].astype(np.int32)

    return keras_batches(steps, load, _AHEAD)


def for_validation(dataset: Dataset, rows: Rows, batch_size: int) -> Any:
    """In order. The last batch is filled up with repeats, whose predictions the caller drops."""
    batches = np.resize(rows, (math.ceil(len(rows) / batch_size), batch_size))

    def load(_: int, step: int) -> tuple[Any]:
        return (dataset.read(batches[step]).astype(np.float32),)

    return keras_batches(len(batches), load, _AHEAD)[0]


def as_features(dataset: Dataset, trunk: Any, settings: Settings, cache: Cache, batch_size: int) -> Dataset:
    """The dataset with `trunk`'s features in place of pixels, which are computed once for a whole run."""

    def compute() -> Any:
        rows, parts = np.flatnonzero(dataset.y >= 0), []
        progress = Progress("Computed the features of", len(rows))
        for batch in np.resize(rows, (math.ceil(len(rows) / batch_size), batch_size)):
            parts.append(trunk.predict_on_batch(dataset.read(batch).astype(np.float32)))
            progress.reached(min(len(rows), len(parts) * batch_size))
        features = np.zeros((len(dataset.y), parts[0].shape[1]), np.float32)
        features[rows] = np.concatenate(parts)[: len(rows)]
        return features

    weights = hashlib.sha256()
    for weight in trunk.get_weights():
        weights.update(weight.tobytes())
    features = cache(
        f"features-{settings.backbone}-{settings.size}-{weights.hexdigest()}-{dataset.digest}", compute
    )
    return replace(dataset, read=features.__getitem__)


def augment(pixels: Pixels, flip: bool, shift: float, seed: int | list[int]) -> Pixels:
    """Mirror half of the images, and move each by up to `shift` of its side, repeating its edge."""
    random, size = np.random.default_rng(seed), pixels.shape[1]
    if flip:
        chosen = random.random(len(pixels)) < 0.5
        pixels[chosen] = pixels[chosen, :, ::-1]
    if most := round(shift * size):
        for image, moves in zip(pixels, random.integers(-most, most + 1, (len(pixels), 2)), strict=True):
            down, across = (np.arange(size) + moves[:, None]).clip(0, size - 1)
            image[:] = image.take(down, axis=0).take(across, axis=1)
    return pixels
