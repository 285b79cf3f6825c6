"""Data-parallel training on JAX, which is how Keras uses the TPUs of Colab and Kaggle."""

from __future__ import annotations

from typing import Any

import jax
import keras
from keras.src.backend.jax import distribution_lib


def start(max_gpus: int | None) -> int:
    """Split every batch over the job's devices from now on, and return their number.

    A distribution that the worker has set itself is left as it is.
    """
    if own := keras.distribution.distribution():
        return int(own.device_mesh.devices.size)
    devices = jax.local_devices()[: max_gpus if jax.default_backend() == "gpu" else None]
    if len(devices) > 1:
        names = keras.distribution.list_devices()[: len(devices)]
        keras.distribution.set_distribution(keras.distribution.DataParallel(devices=names))
        _allow_uneven_batches(devices)
    return len(devices)


def _allow_uneven_batches(devices: list[Any]) -> None:
    """Keras fails on a batch that the devices cannot share evenly, as an epoch's last often is.

    Such a batch is copied to every device instead. That gives the same result, without the speed-up.
    """
    split = distribution_lib.distribute_data_input
    everywhere = jax.sharding.NamedSharding(jax.sharding.Mesh(devices, "batch"), jax.sharding.PartitionSpec())

    def split_or_copy(batch: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return split(batch, *arguments, **keywords)
        except ValueError:
            return jax.device_put(batch, everywhere)

    distribution_lib.distribute_data_input = split_or_copy
