"""One attempt on a cluster: take a slot, send the inputs, run on the node, and fetch the results."""

from __future__ import annotations

import asyncio
import json
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress

from isorun.core.hardware import MIB
from isorun.core.messages import Reply
from isorun.core.protocol import Ending, Spec, Stop
from isorun.core.units import format_size
from isorun.launch.base import Ended, Event, Output, Warned
from isorun.launch.ray.node import Node, NodeLostError
from isorun.launch.ray.nodes import Nodes
from isorun.launch.ray.resources import JobResources
from isorun.launch.ray.slots import Slots
from isorun.launch.remote import inputs as remote_inputs
from isorun.launch.remote import results
from isorun.policy import error_patterns
from isorun.system import atomic

_RECLAIM_WAIT = 30.0
# A GPU's memory use can change by this much without any job.
_DRIFT = 128 * MIB


class RemoteAttempt:
    """Passes the attempt's events to `emit`. The last is `Ended`, once its files are safe on the driver."""

    def __init__(
        self, spec: Spec, inputs: list[str], needs: JobResources, emit: Callable[[Event], None]
    ) -> None:
        self._spec, self._needs, self._emit = spec, needs, emit
        self._inputs = remote_inputs.inputs_of(spec, inputs)
        self._results: results.IncomingResults | None = None
        self._node: Node | None = None
        # "preparing", "running", "fetching", then "committing".
        self._phase = "preparing"
        self._stopped: Stop | None = None
        self._waiting: asyncio.Task[object] | None = None
        self._ending: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()

    def stop(self, reason: Stop, force: bool) -> None:
        """Stop the attempt. A finished job's files are still fetched, except after a second Ctrl-C."""
        self._stopped = self._stopped or reason
        if self._node and self._phase == "running":
            self._node.command("stop", self._spec.token, reason, force)
        # A second Ctrl-C does not wait for the node. What still runs there ends with the agent.
        forced = force and reason is Stop.INTERRUPTED and self._phase != "committing"
        if self._waiting and (forced or self._phase == "preparing"):
            self._waiting.cancel()

    def reply(self, reply: Reply) -> None:
        if self._node:
            self._node.command("reply", self._spec.token, reply)

    def on_event(self, event: Event) -> None:
        assert self._node
        root = self._node.root
        if isinstance(event, Output):
            self._emit(Output(event.token, [line.replace(root, "") for line in event.lines]))
        elif not isinstance(event, Ended):
            self._emit(event)
        elif not self._ending.done():
            text = json.dumps(event.ending.to_dict()).replace(json.dumps(root)[1:-1], "")
            self._ending.set_result(Ending.from_dict(json.loads(text)))

    def on_log(self, data: bytes) -> None:
        if self._results:
            self._results.log(data)

    def lost(self, cause: str) -> None:
        if self._phase == "running" and not self._ending.done():
            self._ending.set_exception(NodeLostError(cause))

    async def run(self, slots: Slots, nodes: Nodes) -> None:
        token = self._spec.token
        self._waiting = asyncio.current_task()
        try:
            if self._stopped:
                raise asyncio.CancelledError
            with closing(results.IncomingResults(self._spec)) as self._results:
                ending = await self._in_slot(slots, nodes, self._results)
        except asyncio.CancelledError:
            ending = Ending(token, stopped=self._stopped or Stop.INTERRUPTED)
        except NodeLostError as error:
            ending = Ending(token, stopped=self._stopped, lost=None if self._stopped else str(error))
        except OSError as error:
            way = "sent to" if self._phase == "preparing" else "fetched from"
            cause = f"its files could not be {way} {self._node.host if self._node else 'a node'}: {error}"
            ending = Ending(token, lost=cause, disk_full=error.errno in atomic.DISK_FULL)
        self._emit(Ended(token, ending))

    async def _in_slot(self, slots: Slots, nodes: Nodes, received: results.IncomingResults) -> Ending:
        slot = await slots.take()
        node = self._node = slot.node
        remote = self._needs.place(remote_inputs.on_node(self._spec, self._inputs, node.root), slot.devices)
        node.listeners[remote.token] = self
        try:
            ending = await self._on_node(node, remote, received)
            if ending.full_node:
                nodes.disk_is_full(node)
            return ending
        except OSError as error:
            if self._phase != "preparing" or error.errno not in atomic.DISK_FULL:
                raise
            nodes.disk_is_full(node)
            return Ending(remote.token, disk_full=True, full_node=node.host)
        finally:
            del node.listeners[remote.token]
            slots.give_back(slot)

    async def _on_node(self, node: Node, remote: Spec, received: results.IncomingResults) -> Ending:
        # Shielded, because other jobs wait for the same transfer even if this one is pruned meanwhile.
        await asyncio.shield(node.send_inputs(self._inputs))
        obsolete = [remote.folder, remote.dir, remote.checkpoint_dir]
        try:
            if os.path.isdir(self._spec.checkpoint_dir):
                await node.send([self._spec.checkpoint_dir])
            whole_gpus = None if remote.gpu_memory else remote.gpus
            before = await node.call("gpu_use", whole_gpus) if whole_gpus else None
            if node.gone:
                raise NodeLostError(node.gone)
            self._phase = "running"
            node.command("start", remote)
            ending = await self._ending
            self._phase = "fetching"
            ending.gpus = remote.gpus
            if error_patterns.is_disk_full(ending):
                ending.full_node = node.host
            self._needs.learn(ending)
            if before is not None and self._stopped is not Stop.INTERRUPTED:
                await self._reclaim(node, remote, before)
            await node.fetch(remote.token, results.wanted(remote, ending), received.incoming, obsolete)
            self._phase = "committing"
            await asyncio.to_thread(received.commit, ending)
        except OSError:
            with suppress(NodeLostError):
                await node.call("remove", remote.token, obsolete)
            raise
        return ending

    async def _reclaim(self, node: Node, remote: Spec, before: int) -> None:
        """Wait until the job's GPU memory is free, which can take a while after its process has died."""
        deadline = time.monotonic() + _RECLAIM_WAIT
        while (late := (await node.call("gpu_use", remote.gpus) or 0) - before) > _DRIFT:
            if time.monotonic() > deadline:
                message = f"{format_size(late)} of GPU memory on {node.host} is not back after a job ended"
                self._emit(Warned(remote.token, "device_not_released", message))
                return
            await asyncio.sleep(0.1)
