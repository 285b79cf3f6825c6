"""The tf.data pipelines. All batches are of one size, so XLA compiles once and no replica gets none."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from .dataset import Dataset, Rows
from .decoding import Pixels
from .settings import Settings

_AHEAD = 2  # Batches. Left to tune itself, tf.data may fill half of the machine's memory.


def for_training(dataset: Dataset, rows: Rows, batch_size: int, settings: Settings, seed: int) -> Any:
    """Shuffled anew for each epoch. The last batch is filled up with other training images."""

    def read(batch: Rows, batch_seed: int) -> Pixels:
        return augment(dataset.read(batch), settings.flip, settings.shift, abs(int(batch_seed)))

    steps, load = math.ceil(len(rows) / batch_size), partial(_load, read, batch_size, settings.size)
    order = tf.data.Dataset.from_tensor_slices((rows, dataset.y[rows].astype(np.int32)))
    order = order.shuffle(len(rows), seed=seed).repeat().batch(batch_size, drop_remainder=True).take(steps)
    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    return _mapped(tf.data.Dataset.zip(order, seeds), lambda batch, seed: (load(batch[0], seed), batch[1]))


def for_validation(dataset: Dataset, rows: Rows, batch_size: int, settings: Settings) -> Any:
    """In order. The last batch is filled up with repeats, whose predictions the caller drops."""
    batches = np.resize(rows, (math.ceil(len(rows) / batch_size), batch_size))
    load = partial(_load, dataset.read, batch_size, settings.size)
    return _mapped(tf.data.Dataset.from_tensor_slices(batches), lambda batch: load(batch))


def augment(pixels: Pixels, flip: bool, shift: float, seed: int) -> Pixels:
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


def _load(read: Callable[..., Pixels], batch_size: int, size: int, *arguments: Any) -> Any:
    pixels = tf.numpy_function(read, arguments, tf.uint8)
    return tf.cast(tf.ensure_shape(pixels, (batch_size, size, size, 3)), tf.float32)


def _mapped(batches: Any, function: Callable[..., Any]) -> Any:
    function = tf.autograph.experimental.do_not_convert(function)
    return batches.map(function, num_parallel_calls=_AHEAD).prefetch(_AHEAD)
