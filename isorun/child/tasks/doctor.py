"""The child's part of `isorun doctor`: lists the devices that a framework sees, and computes on them."""

from __future__ import annotations

import json
from typing import Any

from isorun.core.protocol import Spec
from isorun.job.job import Job


def _tensorflow() -> tuple[dict[str, list[str]], float]:
    import tensorflow as tf

    details = tf.config.experimental.get_device_details
    gpus = [details(gpu).get("device_name", gpu.name) for gpu in tf.config.list_physical_devices("GPU")]
    tpus = [tpu.name for tpu in tf.config.list_physical_devices("TPU")]
    return {"gpu": gpus, "tpu": tpus}, float(tf.reduce_sum(tf.ones((64, 64)) @ tf.ones((64, 64))))


def _jax() -> tuple[dict[str, list[str]], float]:
    import jax

    seen = {
        kind: [device.device_kind for device in jax.local_devices() if device.platform == kind]
        for kind in ("gpu", "tpu")
    }
    return seen, float((jax.numpy.ones((64, 64)) @ jax.numpy.ones((64, 64))).sum())


def _torch() -> tuple[dict[str, list[str]], float]:
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    ones = torch.ones((64, 64), device="cuda" if count else "cpu")
    seen = {"gpu": [torch.cuda.get_device_name(index) for index in range(count)], "tpu": []}
    return seen, float((ones @ ones).sum())


def run(spec: Spec, job: Job) -> Any:
    """Multiply matrices, which is what hangs in a child that was not safe to fork."""
    seen, total = {"tensorflow": _tensorflow, "jax": _jax, "torch": _torch}[spec.params["framework"]]()
    if total != 64**3:
        raise ArithmeticError(f"a product of matrices sums to {total}, not to {64**3}")
    (job.dir / spec.params["file"]).write_text(json.dumps(seen))
