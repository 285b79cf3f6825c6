"""Names the folder for XLA's compiled code, whose own cache key ignores the GPU model and the version."""

from __future__ import annotations

import re
from functools import cache

from isorun.core.protocol import Spec
from isorun.devices import inventory

_TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tensorflow-tpu", "tf-nightly")


def folder_name(spec: Spec) -> str:
    parts = _gpu_models(tuple(spec.gpus)) if spec.gpus else ["tpu" if spec.tpu else "default"]
    if {"keras", "tensorflow", "tf_keras"}.intersection(spec.preload):
        parts = [*parts, *_tensorflow_versions()]
    return re.sub(r"[^\w.]+", "-", "_".join(parts))[:200]


@cache
def _gpu_models(ids: tuple[str, ...]) -> list[str]:
    return sorted({device.name or device.id for device in inventory.gpus_named(ids)} or ids)


@cache
def _tensorflow_versions() -> list[str]:
    from importlib import metadata

    return [f"{name}-{found.version}" for name in _TENSORFLOWS for found in metadata.distributions(name=name)]
