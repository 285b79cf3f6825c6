"""Batches of images. All batches are of one size, so XLA compiles once and no replica gets none."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import keras
import numpy as np

from .dataset import Dataset, Rows
from .decoding import Pixels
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

    return _feed(
        steps, load, [((batch_size, settings.size, settings.size, 3), "float32"), ((batch_size,), "int32")]
    )


def for_validation(dataset: Dataset, rows: Rows, batch_size: int, settings: Settings) -> Any:
    """In order. The last batch is filled up with repeats, whose predictions the caller drops."""
    batches = np.resize(rows, (math.ceil(len(rows) / batch_size), batch_size))

    def load(_: int, step: int) -> tuple[Any]:
        return (dataset.read(batches[step]).astype(np.float32),)

    return _feed(len(batches), load, [((batch_size, settings.size, settings.size, 3), "float32")])[0]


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


def _feed(steps: int, load: Callable[[int, int], Any], parts: list[tuple[Any, str]]) -> tuple[Any, Any]:
    """`parts` has the shape and type of each array in a batch."""
    batches, tell_epoch = keras_batches(steps, load, _AHEAD)
    if keras.config.backend() != "tensorflow":
        return batches, tell_epoch
    import tensorflow as tf

    # Keras would hide the size of a batch from TensorFlow, and a TPU needs to know it.
    def fixed(step: Any) -> Any:
        arrays = tf.numpy_function(lambda n: batches[int(n)], [step], [kind for _, kind in parts])
        return tuple(
            tf.ensure_shape(a, shape) for a, (shape, _) in zip(tf.nest.flatten(arrays), parts, strict=True)
        )

    mapped = tf.data.Dataset.range(steps).map(tf.autograph.experimental.do_not_convert(fixed), _AHEAD)
    return mapped.prefetch(_AHEAD), tell_epoch
