"""Asks a node's NVIDIA driver about the GPUs that Ray knows by index. None means unknown."""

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
    """Return the smallest GPU's memory, if jobs can share all of them. Without `ids`, check every GPU."""
    return min(((device.total or 0) * device.shareable for device in _devices(ids)), default=0) or None


def memory_used(ids: list[str]) -> int | None:
    used = [nvml.connect().read(device).used for device in _devices(ids)]
    return sum(size or 0 for size in used) if used and None not in used else None
