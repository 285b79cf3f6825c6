"""The child's devices: which it may see, and where it really ran."""

from __future__ import annotations

import os
import sys
from typing import Any

from isorun.protocol import Spec


def prepare(spec: Spec) -> None:
    """Set what frameworks read when their runtime starts, which is after the fork."""
    os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTEROP_THREADS"] = str(spec.threads)
    if spec.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def observed() -> str:
    """The kind of device that the job used. Starts no runtime that the job did not."""
    context = sys.modules.get("tensorflow.python.eager.context")
    if context and context.context_safe() and sys.modules["tensorflow"].config.get_visible_devices("GPU"):
        return "gpu"
    return "cpu"


def strategy(spec: Spec) -> Any:
    import tensorflow as tf

    return tf.distribute.get_strategy()
