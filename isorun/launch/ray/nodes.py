"""The cluster's nodes. Each gets an agent when a slot is granted on it, and loses it when idle."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import ray

from isorun.errors import UsageError
from isorun.launch.ray.messages import GatewayConfig
from isorun.launch.ray.node import Node, NodeLostError
from isorun.launch.ray.resources import JobResources, Resources

# Seconds that an idle agent keeps its inputs and its template. Then the autoscaler may remove the node.
_LINGER = 60.0
_MAX_FAILED_STARTS = 3
# Seconds until a node whose disk was full gets another job.
_FULL_DISK_PAUSE = 600.0
_MAX_TIMES_FULL = 3
# This many nodes have their versions checked before any job starts. The rest are checked on first use.
_CHECKED_NODES = 8


class Nodes:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._nodes: dict[str, Node] = {}
        self._failed_starts: Counter[str] = Counter()
        # Nodes that cannot run jobs, and why.
        self.excluded: dict[str, str] = {}
        # When to try again those that were excluded for a full disk.
        self._retry_at: dict[str, float] = {}
        self._times_full: Counter[str] = Counter()
        self.on_lost: Callable[[Node], None] = lambda node: None

    async def job_resources(self, config: GatewayConfig) -> JobResources:
        """Work out what a job reserves on this cluster, and check the first nodes that could run one."""
        living = _living()
        needs = JobResources(config, [*living.values(), *_autoscaled()], self._note)

        async def check(identity: str) -> int | None:
            with suppress(NodeLostError):
                node = await self.node(identity)
                return await node.call("gpu_size", None) if config.gpu_memory else None
            return None

        fitting = [identity for identity, resources in living.items() if needs.fits(resources)]
        sizes = await asyncio.gather(*map(check, fitting[:_CHECKED_NODES]))
        if not set(fitting) <= _living().keys():
            # A node that had just died was still listed. It must not decide what jobs wait for.
            return await self.job_resources(config)
        needs.share_gpus(min(filter(None, sizes), default=None))
        return needs

    async def node(self, identity: str) -> Node:
        """Connect to a node. Raises UsageError if its versions differ, NodeLostError if its agent fails."""
        if identity not in self._nodes:
            hosts = (facts["NodeManagerHostname"] for facts in ray.nodes() if facts["NodeID"] == identity)
            self._nodes[identity] = Node(identity, next(hosts, identity[:8]), self._lost)
        node = self._nodes[identity]
        node.used_at = time.monotonic()
        await asyncio.shield(node.opened)
        if node.gone:
            raise NodeLostError(node.gone)
        return node

    async def usable(self, identity: str) -> Node | None:
        """Connect to a node during the run. Return None if that fails, since the run can go on without it."""
        try:
            return await self.node(identity)
        except UsageError as error:
            self.exclude(identity, str(error))
        except NodeLostError:
            pass
        return None

    def disk_is_full(self, node: Node) -> None:
        """Give the node no more jobs for a while or, if this keeps happening, for the rest of the run."""
        if node.id in self.excluded:
            return
        self._times_full[node.id] += 1
        if self._times_full[node.id] < _MAX_TIMES_FULL:
            self._retry_at[node.id] = time.monotonic() + _FULL_DISK_PAUSE
        self.exclude(node.id, f"The disk of the node {node.host} is full. Free some space under its TMPDIR.")

    def readmit(self) -> None:
        for identity in [identity for identity, due in self._retry_at.items() if due < time.monotonic()]:
            del self._retry_at[identity], self.excluded[identity]

    def why_none_left(self, needs: JobResources) -> str | None:
        """Return the reasons, if there are nodes that could run a job and all of them are excluded."""
        if not self.excluded:
            return None
        fitting = {identity for identity, resources in _living().items() if needs.fits(resources)}
        if not fitting or not fitting <= self.excluded.keys():
            return None
        reasons = sorted({self.excluded[identity] for identity in fitting})
        return f"every node that could run a job is left out. {' '.join(reasons[:3])} Then resume the run"

    async def retire_idle(self, in_use: set[Node]) -> None:
        now = time.monotonic()
        for node in in_use:
            node.used_at = now
        idle = [node for node in self._nodes.values() if now - node.used_at > _LINGER and node.opened.done()]
        await self._close(idle)

    async def close(self) -> None:
        await self._close(list(self._nodes.values()))

    async def _close(self, nodes: list[Node]) -> None:
        for node in nodes:
            del self._nodes[node.id]
        await asyncio.gather(*(node.close() for node in nodes))

    def _lost(self, node: Node) -> None:
        self._nodes.pop(node.id, None)
        if not node.root:
            self._failed_starts[node.id] += 1
            if self._failed_starts[node.id] >= _MAX_FAILED_STARTS:
                self.exclude(node.id, f"No job can start: {node.gone}.")
        self.on_lost(node)

    def exclude(self, identity: str, reason: str) -> None:
        if identity not in self.excluded:
            self.excluded[identity] = reason
            self._note(f"Warning: a node is left out. {reason}")


def _living() -> dict[str, Resources]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _autoscaled() -> list[Resources]:
    """Return the kinds of node that the autoscaler may add. Ray has no public call for this."""
    with suppress(AttributeError):
        config = ray._private.state.state.get_cluster_config()
        return [dict(group.resources) for group in config.node_group_configs if group.max_count]
    return []
