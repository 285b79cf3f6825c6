"""Asks a node's NVIDIA driver about the GPUs that Ray knows by index. None means unknown."""

from __future__ import annotations

from isorun.devices import inventory, nvml


def shareable_size(ids: list[str] | None) -> int | None:
    """Return the smallest GPU's memory, if jobs can share all of them. Without `ids`, check every GPU."""
    return (
        min(((device.total or 0) * device.shareable for device in inventory.gpus_named(ids)), default=0)
        or None
    )


def memory_used(ids: list[str]) -> int | None:
    used = [nvml.connect().read(device).used for device in inventory.gpus_named(ids)]
    return sum(size or 0 for size in used) if used and None not in used else None
