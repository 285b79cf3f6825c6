"""On a node: what its driver says of the GPUs that Ray knows by number. None means unknown."""

from __future__ import annotations

import os

from isorun.core.hardware import Card
from isorun.devices import inventory, nvml


def _cards(ids: list[str] | None) -> list[Card]:
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(ids)} if ids else os.environ
    try:
        return inventory.visible(nvml.connect().boards(), environment)
    except nvml.NoDriver:
        return []


def shareable_size(ids: list[str] | None) -> int | None:
    """The memory of the smallest card, if jobs can share each. Without `ids`, of all the node's."""
    return min(((card.total or 0) * card.shareable for card in _cards(ids)), default=0) or None


def memory_used(ids: list[str]) -> int | None:
    used = [nvml.connect().read(card).used for card in _cards(ids)]
    return sum(size or 0 for size in used) if used and None not in used else None
