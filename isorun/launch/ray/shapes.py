"""What one job reserves from the cluster, and how its spec comes to use just that."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import ray

from isorun.errors import UsageError
from isorun.launch.ray.fleet import Fleet
from isorun.launch.ray.node import NodeLostError
from isorun.launch.ray.slots import Slot
from isorun.launch.ray.wire import Brief
from isorun.protocol import Spec
from isorun.text import plural
from isorun.units import format_size

# So many nodes have their versions checked before any job starts. The rest are checked on first use.
_CHECKED_NODES = 8

Resources = dict[str, float]


@dataclass
class Shape:
    resources: Resources

    def __str__(self) -> str:
        return " and ".join(
            f"{format_size(int(amount))} of memory" if name == "memory" else f"{amount:g} {name}"
            for name, amount in self.resources.items()
        )

    def fits(self, node: Resources) -> bool:
        return all(node.get(name, 0) >= amount for name, amount in self.resources.items())

    def place(self, spec: Spec, slot: Slot) -> Spec:
        if not slot.devices:
            return replace(spec, device="cpu")
        return spec


async def choose(brief: Brief, fleet: Fleet, note: Callable[[str], None]) -> Shape:
    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    shape = shape_for(brief, [*nodes.values(), *_autoscaled()], note)
    fitting = [identity for identity, resources in nodes.items() if shape.fits(resources)]
    checks = (fleet.node(identity) for identity in fitting[:_CHECKED_NODES])
    for result in await asyncio.gather(*checks, return_exceptions=True):
        if isinstance(result, BaseException) and not isinstance(result, NodeLostError):
            raise result
    return shape


def shape_for(brief: Brief, nodes: list[Resources], note: Callable[[str], None]) -> Shape:
    """`nodes` are those that the cluster has, and those that its autoscaler can add."""
    devices: Resources = {}
    if brief.device == "tpu":
        devices = {"TPU": max(1, _most(nodes, "TPU"))}
    elif (
        brief.device == "gpu"
        or brief.gpus
        or brief.gpu_memory
        or (brief.device == "auto" and _most(nodes, "GPU"))
    ):
        devices = {"GPU": brief.gpus or 1}
    for kind, count in devices.items():
        if _most(nodes, kind) < count:
            raise UsageError(
                f"Each job needs {plural(int(count), kind)}, and no node of the cluster has more than "
                f"{_most(nodes, kind):g}. Add such a node, ask for fewer, or use --device cpu."
            )
    nodes = [node for node in nodes if Shape(devices).fits(node) and node.get("CPU")]
    shape = Shape({"CPU": brief.threads, **devices, **({"memory": brief.memory} if brief.memory else {})})
    # The thread count is part of the experiment, and a cap is no promise of use: both may exceed a node.
    for name in ("CPU", "memory"):
        if 0 < (most := _most(nodes, name)) < shape.resources.get(name, 0):
            asked = Shape({name: shape.resources[name]})
            note(f"No node has {asked}, so each job reserves {Shape({name: most})}.")
            shape.resources[name] = most
        nodes = [node for node in nodes if node.get(name, 0) >= shape.resources.get(name, 0)]
    return shape


def _most(nodes: list[Resources], name: str) -> float:
    return max((node.get(name, 0) for node in nodes), default=0)


def _autoscaled() -> list[Resources]:
    """The kinds of node that the autoscaler may add. Ray has no public call for this."""
    with suppress(AttributeError):
        config = ray._private.state.state.get_cluster_config()
        return [dict(group.resources) for group in config.node_group_configs if group.max_count]
    return []
