"""On a node: what its driver says of the GPUs that Ray knows by number. None means unknown."""

from __future__ import annotations

import os

from isorun.core.hardware import Device
from isorun.devices import inventory, nvml


def _devices(ids: list[str] | None) -> list[Device]:
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(ids)} if ids else os.environ
    try:
        return inventory.visible(nvml.connect().physical_gpus(), environment)
    except nvml.NoDriver:
        return []


def shareable_size(ids: list[str] | None) -> int | None:
    """The memory of the smallest card, if jobs can share each. Without `ids`, of all the node's."""
    return min(((device.total or 0) * device.shareable for device in _devices(ids)), default=0) or None


def memory_used(ids: list[str]) -> int | None:
    used = [nvml.connect().read(device).used for device in _devices(ids)]
    return sum(size or 0 for size in used) if used and None not in used else None
