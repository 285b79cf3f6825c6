"""The nodes that have an agent: started where a slot is granted, and given back when idle."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable

import ray

from isorun.errors import UsageError
from isorun.launch.ray.node import Node, NodeLostError

# An idle agent keeps its inputs and its template this long. The autoscaler can then remove the node.
_LINGER = 60.0
_MAX_FAILED_STARTS = 3


class Fleet:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._nodes: dict[str, Node] = {}
        self._failed_starts: Counter[str] = Counter()
        # Nodes that cannot run jobs, and why.
        self.barred: dict[str, str] = {}
        self.on_lost: Callable[[Node], None] = lambda node: None

    async def node(self, identity: str) -> Node:
        """Raises UsageError if its versions differ, and NodeLostError if its agent cannot start."""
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
        """For a node met during the run, whose faults must not end it."""
        try:
            return await self.node(identity)
        except UsageError as error:
            self._bar(identity, str(error))
        except NodeLostError:
            pass
        return None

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
                self._bar(node.id, f"No job can start: {node.gone}.")
        self.on_lost(node)

    def _bar(self, identity: str, reason: str) -> None:
        if identity not in self.barred:
            self.barred[identity] = reason
            self._note(f"Warning: a node is left out. {reason}")
