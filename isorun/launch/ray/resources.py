"""Works out what each job reserves from Ray, and restricts its spec to that. This does not import Ray."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from isorun.core.hardware import CONTEXT_ALLOWANCE, MIB
from isorun.core.protocol import Ending, Spec, Stop
from isorun.core.text import plural
from isorun.core.units import format_size
from isorun.devices.inventory import LOCAL_TPU
from isorun.errors import UsageError
from isorun.launch.ray.messages import GatewayConfig

Resources = dict[str, float]

_STEP = 256 * MIB
_RECENT = 20
# Ray rounds resources to 1/10,000.
_PARTS = 10_000


class GrantedDevices(NamedTuple):
    """What Ray has granted to a slot."""

    gpus: tuple[str, ...] = ()
    # The GPU's memory, if the slot holds only a part of it.
    gpu_total: int | None = None
    tpu_chips: tuple[str, ...] = ()


class JobResources:
    """The resources of one job. `nodes` are the cluster's, including those that its autoscaler can add."""

    def __init__(self, config: GatewayConfig, nodes: list[Resources], note: Callable[[str], None]) -> None:
        self._config, self._note = config, note
        self._peaks: deque[int] = deque(maxlen=_RECENT)
        # A node without CPUs takes no job, whatever devices it has.
        nodes = [node for node in nodes if node.get("CPU")]
        self.resources = _devices(config, nodes)
        self._nodes = [node for node in nodes if self.fits(node)]
        self._reserve("CPU", config.threads)
        if config.memory:
            self._reserve("memory", config.memory)

    def __str__(self) -> str:
        return " and ".join(_amount(*entry) for entry in sorted(self.resources.items()))

    def fits(self, node: Resources) -> bool:
        return all(node.get(name, 0) >= amount for name, amount in self.resources.items())

    def _reserve(self, name: str, amount: float) -> None:
        """Reserve `amount`, or as much as the largest node has. --threads and --max-memory may exceed it."""
        if 0 < (most := _most(self._nodes, name)) < amount:
            self._note(f"No node has {_amount(name, amount)}, so each job reserves {_amount(name, most)}.")
            amount = most
        self.resources = {**self.resources, name: amount}
        self._nodes = [node for node in self._nodes if self.fits(node)]

    def share_gpus(self, size: int | None) -> None:
        """Reserve the fraction of a GPU of `size` bytes that --gpu-memory amounts to."""
        asked = self._config.gpu_memory
        if size and isinstance(asked, int) and self.resources.get("GPU") == 1:
            if asked > size:
                raise UsageError(
                    f"--gpu-memory {format_size(asked)} is more than the {format_size(size)} of a GPU in "
                    "the cluster. Lower it, or drop it to give each job a whole GPU."
                )
            self.resources["GPU"] = _PARTS // max(1, size // (asked + CONTEXT_ALLOWANCE)) / _PARTS
        elif asked and "GPU" in self.resources:
            self._note(
                "Each job gets whole GPUs. On a cluster, jobs share one only with a size in --gpu-memory, "
                "one GPU each, and a running node whose driver tells a GPU's size."
            )

    def learn(self, ending: Ending) -> None:
        """Without --max-memory, reserve the peak memory of recent jobs. Small changes are ignored."""
        evicted = ending.stopped == Stop.PRESSURE
        finished = ending.returned is not None and ending.returned.how == "returned"
        if self._config.memory or not ending.peak_memory or not (finished or evicted):
            return
        self._peaks.append(ending.peak_memory * 3 // 2 if evicted else ending.peak_memory)
        held, peak = self.resources.get("memory", 0), max(self._peaks)
        if peak > max(held, _STEP) or peak < held / 2 - _STEP:
            need = min(-(-peak // _STEP) * _STEP, _most(self._nodes, "memory"))
            self.resources = {**self.resources, "memory": need} if need else self.resources

    def place(self, spec: Spec, devices: GrantedDevices) -> Spec:
        """Restrict the spec to the granted devices. Ray itself hides no GPU from a job that reserved none."""
        if spec.device == "tpu":
            return replace(spec, tpu=spec.tpu or LOCAL_TPU, tpu_chips=list(devices.tpu_chips))
        if spec.device == "cpu" or not devices.gpus:
            return replace(spec, device="cpu")
        spec = replace(spec, gpus=list(devices.gpus[: spec.gpu_count or 1]))
        if not (devices.gpu_total and isinstance(self._config.gpu_memory, int)):
            return spec
        # A node that joins later may have smaller GPUs, and the job must stay within its fraction of one.
        part = int(devices.gpu_total * (self.resources["GPU"] + 1 / _PARTS)) - CONTEXT_ALLOWANCE
        return replace(
            spec, gpu_memory=max(MIB, min(self._config.gpu_memory, part)), gpu_total=devices.gpu_total
        )


def _devices(config: GatewayConfig, nodes: list[Resources]) -> Resources:
    if config.device == "tpu":
        kind, count = "TPU", max(1, _most(nodes, "TPU"))
    elif config.device == "gpu" or (config.device == "auto" and _most(nodes, "GPU")):
        kind, count = "GPU", config.gpus or 1
    else:
        return {}
    if (most := _most(nodes, kind)) < count:
        raise UsageError(
            f"Each job needs {plural(int(count), kind)}, and the most on a node of the cluster is {most:g}. "
            "Add such a node, or give --device cpu."
        )
    return {kind: count}


def _most(nodes: list[Resources], name: str) -> float:
    return max((node.get(name, 0) for node in nodes), default=0)


def _amount(name: str, amount: float) -> str:
    return f"{format_size(amount)} of memory" if name == "memory" else f"{amount:g} {name}"
