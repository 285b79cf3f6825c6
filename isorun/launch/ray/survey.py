"""A first look at the cluster: what a job can reserve there, and whether its nodes can run one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

import ray

from isorun.launch.ray.messages import Brief
from isorun.launch.ray.node import NodeLostError
from isorun.launch.ray.nodes import Fleet
from isorun.launch.ray.resources import Resources, Shape

# So many nodes have their versions checked before any job starts. The rest are checked on first use.
_CHECKED_NODES = 8


async def survey(brief: Brief, fleet: Fleet, note: Callable[[str], None]) -> Shape:
    nodes = _living()
    shape = Shape(brief, [*nodes.values(), *_autoscaled()], note)

    async def check(identity: str) -> int | None:
        with suppress(NodeLostError):
            node = await fleet.node(identity)
            return await node.call("gpu_size", None) if brief.gpu_memory else None
        return None

    fitting = [identity for identity, resources in nodes.items() if shape.fits(resources)]
    sizes = await asyncio.gather(*map(check, fitting[:_CHECKED_NODES]))
    if not set(fitting) <= _living().keys():
        # A node that had just died was still listed. It must not decide what jobs wait for.
        return await survey(brief, fleet, note)
    shape.share_cards(min(filter(None, sizes), default=None))
    return shape


def _living() -> dict[str, Resources]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _autoscaled() -> list[Resources]:
    """The kinds of node that the autoscaler may add. Ray has no public call for this."""
    with suppress(AttributeError):
        config = ray._private.state.state.get_cluster_config()
        return [dict(group.resources) for group in config.node_group_configs if group.max_count]
    return []
