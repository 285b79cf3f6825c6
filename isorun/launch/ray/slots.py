"""Reserves cluster resources. A slot is a placement group for one job; the autoscaler sees pending ones."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from isorun.launch.ray import actor
from isorun.launch.ray.node import Node, NodeLostError
from isorun.launch.ray.nodes import Nodes
from isorun.launch.ray.resources import GrantedDevices, JobResources, Resources

# The most slots to request at once. More are requested as these are granted.
_MAX_PENDING = 256
# Seconds after which an unused slot is released, even if the plan has jobs left.
_IDLE = 5.0
_RETRY_PAUSE = 1.0

_granted_gpus = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(actor.granted_gpus)


@dataclass(eq=False)
class Slot:
    group: Any
    resources: Resources
    node: Node
    devices: GrantedDevices
    free_since: float = field(default_factory=time.monotonic)


class Slots:
    """Holds as many slots as jobs can use, and calls `offer` with their number."""

    def __init__(self, needs: JobResources, nodes: Nodes, offer: Callable[[int], None]) -> None:
        self._needs, self._nodes, self._offer = needs, nodes, offer
        self._wanted = 0
        # The resources and the excluded nodes with which the pending slots were requested.
        self._asked_for: tuple[Resources, set[str]] = ({}, set())
        self._pending: dict[Any, asyncio.Task[None]] = {}
        self._free: deque[Slot] = deque()
        self._busy: set[Slot] = set()
        self._takers: deque[asyncio.Future[Slot]] = deque()
        self._surplus = False
        nodes.on_lost = lambda node: self._balance()

    @property
    def nodes_in_use(self) -> set[Node]:
        return {slot.node for slot in (*self._free, *self._busy)}

    @property
    def starved(self) -> bool:
        return bool(self._pending) and not (self._free or self._busy)

    def want(self, count: int) -> None:
        self._wanted = count
        self._balance()

    async def take(self) -> Slot:
        """Return a free slot. This waits if the one that the supervisor was offered has just been lost."""
        taker: asyncio.Future[Slot] = asyncio.get_running_loop().create_future()
        self._takers.append(taker)
        self._surplus = False
        self._balance()
        try:
            return await taker
        except asyncio.CancelledError:
            if taker in self._takers:
                self._takers.remove(taker)
            elif not taker.cancelled():
                self.give_back(taker.result())
            raise

    def give_back(self, slot: Slot) -> None:
        self._busy.remove(slot)
        slot.free_since = time.monotonic()
        self._free.append(slot)
        self._balance()

    def tick(self) -> None:
        self._surplus = bool(self._free) and (
            self._surplus or time.monotonic() - self._free[0].free_since > _IDLE
        )
        self._balance()

    def _balance(self) -> None:
        for slot in [slot for slot in self._free if not self._is_usable(slot)]:
            self._free.remove(slot)
            _release(slot.group)
        while self._pending and self._asked_for != (self._needs.resources, set(self._nodes.excluded)):
            self._withdraw()
        while self._free and self._takers:
            if not (taker := self._takers.popleft()).cancelled():
                self._busy.add(slot := self._free.pop())
                taker.set_result(slot)
        # With a surplus, keep one spare slot. When a job takes it, request the others again.
        target = min(self._wanted, len(self._busy) + 1) if self._surplus else self._wanted
        target = max(target, len(self._busy) + len(self._takers))
        short = target - len(self._busy) - len(self._free) - len(self._pending)
        for _ in range(min(short, _MAX_PENDING - len(self._pending))):
            self._ask()
        for _ in range(-short):
            if self._pending:
                self._withdraw()
            else:
                _release(self._free.popleft().group)
        self._offer(len(self._free) + len(self._busy))

    def _is_usable(self, slot: Slot) -> bool:
        node = slot.node
        return not (node.gone or node.id in self._nodes.excluded) and slot.resources == self._needs.resources

    def _withdraw(self) -> None:
        group, task = self._pending.popitem()
        task.cancel()
        _release(group)

    def _ask(self) -> None:
        excluded = ",".join(self._nodes.excluded)
        selector = [{"ray.io/node-id": f"!in({excluded})"}] if excluded else None
        resources = self._needs.resources
        self._asked_for = (resources, set(self._nodes.excluded))
        group = ray.util.placement_group([resources], bundle_label_selector=selector)
        self._pending[group] = asyncio.create_task(self._receive(group, resources))

    async def _receive(self, group: Any, resources: Resources) -> None:
        slot = None
        with suppress(RayError, NodeLostError, OSError):
            await group.ready()
            identity = ray.util.placement_group_table(group)["bundles_to_node_id"][0]
            if identity and (node := await self._nodes.usable(identity)):
                slot = Slot(group, resources, node, await self._devices(group, resources, node))
        if slot:
            self._free.append(slot)
        else:
            await asyncio.sleep(_RETRY_PAUSE)
            _release(group)
        del self._pending[group]
        self._balance()

    async def _devices(self, group: Any, resources: Resources, node: Node) -> GrantedDevices:
        if "TPU" in resources:
            return GrantedDevices(tpu_chips=tuple(await node.call("tpu_chips")))
        if "GPU" not in resources:
            return GrantedDevices()
        inside = PlacementGroupSchedulingStrategy(group, 0)
        gpus = await _granted_gpus.options(num_gpus=resources["GPU"], scheduling_strategy=inside).remote()
        return GrantedDevices(gpus, await node.call("gpu_size", list(gpus)) if resources["GPU"] < 1 else None)


def _release(group: Any) -> None:
    with suppress(RayError):
        ray.util.remove_placement_group(group)
