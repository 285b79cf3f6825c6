"""Feed NumPy batches to Keras on any backend."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def keras_batches(steps: int, load: Callable[[int, int], Any], threads: int = 1) -> tuple[Any, Any]:
    """A dataset of `load(epoch, step)`, and a callback for `fit` that tells it the epoch.

    A resumed fit then gets the very batches that an unbroken one would.
    """
    import keras

    class Batches(keras.utils.PyDataset):
        epoch = 0

        def __len__(self) -> int:
            return steps

        def __getitem__(self, step: int) -> Any:
            return load(self.epoch, step)

    batches = Batches(workers=threads, max_queue_size=2 * threads)
    return batches, keras.callbacks.LambdaCallback(on_epoch_begin=lambda n, _: setattr(batches, "epoch", n))
