"""Feed NumPy batches to Keras on any backend."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def keras_batches(steps: int, load: Callable[[int, int], Any], threads: int = 0) -> tuple[Any, Any]:
    """A dataset of `load(epoch, step)`, and a callback for `fit` that tells it the epoch.

    A resumed fit then gets the very batches that an unbroken one would. `threads` load batches ahead.
    Each batch is a tuple of arrays, with the same shapes as the first.
    """
    import keras

    class Batches(keras.utils.PyDataset):
        epoch = 0

        def __len__(self) -> int:
            return steps

        def __getitem__(self, step: int) -> Any:
            return load(self.epoch, step)

    batches = Batches(workers=threads or 1, max_queue_size=2 * threads or 2)
    tell_epoch = keras.callbacks.LambdaCallback(on_epoch_begin=lambda n, _: setattr(batches, "epoch", n))
    on_tensorflow = keras.config.backend() == "tensorflow"
    return _as_tf_dataset(batches, threads) if on_tensorflow else batches, tell_epoch


def _as_tf_dataset(batches: Any, ahead: int) -> Any:
    """Keras's own conversion hides a batch's size, which a TPU needs, and tunes a new pipeline each epoch."""
    import tensorflow as tf

    parts = [(array.shape, array.dtype) for array in batches[0]]

    def batch(step: Any) -> tuple[Any, ...]:
        arrays = tf.numpy_function(lambda n: batches[int(n)], [step], [kind for _, kind in parts])
        shaped = zip(tf.nest.flatten(arrays), parts, strict=True)
        return tuple(tf.ensure_shape(array, shape) for array, (shape, _) in shaped)

    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    steps = tf.data.Dataset.range(len(batches))
    mapped = steps.map(tf.autograph.experimental.do_not_convert(batch), ahead or None)
    return (mapped.prefetch(ahead) if ahead else mapped).with_options(options)
