"""`job.strategy()`: spreads training over the job's devices, in the way that the Keras backend offers."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from isorun.core.protocol import Spec

# Made once: initialising a TPU again would lose its variables.
_made: list[Any] = []


class KerasStrategy:
    """For JAX and PyTorch: the part of a `tf.distribute` strategy that a Keras worker uses."""

    def __init__(self, replicas: int = 1) -> None:
        self.num_replicas_in_sync = replicas

    def scope(self) -> AbstractContextManager[None]:
        """Keras needs its distribution in `fit` too, so that is set for the whole job and not here."""
        return nullcontext()


def for_job(spec: Spec, warn: Callable[[str, str], None] = lambda kind, message: None) -> Any:
    if _made:
        return _made[0]
    backend = _backend()
    if backend == "jax":
        from isorun.job.frameworks.keras import jax_distribution

        _made.append(KerasStrategy(jax_distribution.start(None if spec.gpus else spec.gpu_count)))
    elif backend != "tensorflow":
        if (spec.gpu_count or 1) > 1 and spec.device != "cpu":
            warn(
                "gpu_unused", f"job.strategy() uses one GPU on the {backend} backend. Use JAX, or drop --gpus"
            )
        _made.append(KerasStrategy())
    else:
        import tensorflow as tf

        if (strategy := _on_tpu(spec) or _on_several(spec)) is None:
            return tf.distribute.get_strategy()
        _made.append(strategy)
    return _made[0]


def _backend() -> str:
    if "tf_keras" in sys.modules:
        return "tensorflow"
    import keras

    return str(keras.config.backend())


def has_replicas(spec: Spec) -> bool:
    """Whether TensorFlow trains on several devices, or will once the worker asks for its strategy."""
    if (tf := sys.modules.get("tensorflow")) is None:
        return False
    if _backend() != "tensorflow":
        return False
    if replicas := [strategy.num_replicas_in_sync for strategy in _made]:
        return bool(replicas[0] > 1)
    if (
        tf.distribute.get_strategy().num_replicas_in_sync > 1
        or spec.device == "tpu"
        or (spec.device != "cpu" and (spec.gpu_count or 1) > 1)
    ):
        return True
    processors = tf.config.list_physical_devices("CPU")
    return len(tf.config.get_logical_device_configuration(processors[0]) or ()) > 1


def _on_tpu(spec: Spec) -> Any:
    if spec.device != "tpu" and not spec.tpu:
        return None
    from isorun.job import tpus

    return tpus.strategy(spec)


def _on_several(spec: Spec) -> Any:
    """Virtual devices count, so that a worker can be tried on several without having them."""
    import tensorflow as tf

    gpus = [device.name for device in tf.config.list_logical_devices("GPU")]
    if not spec.gpus and len(tf.config.get_visible_devices("GPU")) == len(gpus):
        gpus = gpus[: spec.gpu_count]  # Nothing has narrowed what this process sees.
    if len(gpus) > 1:
        return mirrored(gpus, try_nccl=len(gpus) <= len(tf.config.get_visible_devices("GPU")))
    processors = [device.name for device in tf.config.list_logical_devices("CPU")]
    return mirrored(processors, try_nccl=False) if len(processors) > 1 and not gpus else None


def mirrored(devices: list[str], try_nccl: bool) -> Any:
    """NCCL can be missing as a kernel or as a library, so only a trial shows whether it works."""
    import tensorflow as tf

    if try_nccl:
        strategy = tf.distribute.MirroredStrategy(devices, tf.distribute.NcclAllReduce())

        def total() -> Any:
            context = tf.distribute.get_replica_context()
            return context.all_reduce(
                "SUM", tf.cast(context.replica_id_in_sync_group, tf.float32) + tf.ones(2)
            )

        try:
            for part in strategy.experimental_local_results(tf.function(lambda: strategy.run(total))()):
                part.numpy()
        except tf.errors.ResourceExhaustedError:
            raise
        except (tf.errors.OpError, ValueError) as error:
            print(
                f"NCCL does not work here ({type(error).__name__}), so gradients are summed on one device.",
                file=sys.stderr,
            )
        else:
            return strategy
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
