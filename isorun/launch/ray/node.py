"""The gateway's connection to one node's agent: calls, events and file transfers."""

from __future__ import annotations

import asyncio
import functools
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, Protocol

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from isorun.errors import UsageError
from isorun.launch.base import Event
from isorun.launch.ray import actor
from isorun.launch.remote.transfer import Unpacker, pack

# Chunks in flight, over all nodes. This bounds the driver's memory.
_CHUNKS = 8
_in_flight = asyncio.Semaphore(_CHUNKS)
_CLOSE_WAIT = 7.0
# Ray would wait forever for an agent that cannot start, for example behind a firewall.
_OPEN_WAIT = 180.0

ray.cloudpickle.register_pickle_by_value(actor)
# Read once, so that an upgrade on disk does not turn away nodes that join this run later.
_our_versions = functools.cache(actor.versions)
_NodeActor = ray.remote(num_cpus=0, max_restarts=0, max_task_retries=0, max_concurrency=_CHUNKS + 8)(
    type("isorun", (actor.NodeActor,), {"__module__": actor.__name__})
)


class NodeLostError(Exception):
    """The node, or the agent on it, is gone."""


class Listener(Protocol):
    def on_event(self, event: Event) -> None: ...

    def on_log(self, data: bytes) -> None: ...

    def lost(self, cause: str) -> None: ...


class Node:
    """`on_lost` is called once, if the node dies before `close`."""

    def __init__(self, identity: str, host: str, on_lost: Callable[[Node], None]) -> None:
        self.id, self.host = identity, host
        self.root = ""
        self.gone: str | None = None
        self.listeners: dict[str, Listener] = {}
        self.used_at = time.monotonic()
        self._on_lost = on_lost
        self._actor = _NodeActor.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(identity, soft=False)
        ).remote()
        self._commands: asyncio.Queue[tuple[Any, ...]] = asyncio.Queue()
        self._tasks: list[asyncio.Task[None]] = []
        # The inputs already sent to the node, with their size and modification time.
        self._held: dict[str, tuple[int, int] | None] = {}
        self._sending_inputs = asyncio.Lock()
        self.opened = asyncio.create_task(self._open())

    async def _open(self) -> None:
        ours = _our_versions()
        try:
            async with asyncio.timeout(_OPEN_WAIT):
                theirs = await self._await(self._actor.open.remote(ours))
        except TimeoutError:
            self.lose(f"the node {self.host} gave no answer in {_OPEN_WAIT:.0f} s (are Ray's ports open?)")
            raise NodeLostError(self.gone) from None
        for name, version in ours.items():
            if theirs[name] != version:
                found = f"no usable {name}" if theirs[name] == "none" else f"{name} {theirs[name]}"
                raise UsageError(
                    f"The node {self.host} has {found}, and this machine has {name} {version}. "
                    "Install the same version on both, from one commit, in the Python that runs Ray."
                )
        self.root = await self.call("root")
        self._tasks = [asyncio.create_task(work) for work in (self._receive_events(), self._send_commands())]

    async def call(self, method: str, *arguments: Any) -> Any:
        if self.gone:
            raise NodeLostError(self.gone)
        return await self._await(self._actor.call.remote(method, *arguments))

    async def _await(self, reference: Any) -> Any:
        try:
            return await reference
        except RayTaskError as error:
            if isinstance(error.cause, OSError) and self.root:
                raise error.cause from None
            self.lose(f"isorun's agent on the node {self.host} failed: {error.cause!r}")
        except ray.exceptions.OutOfMemoryError:
            self.lose(f"the node {self.host} ran out of memory, and Ray ended isorun's jobs there")
        except RayError:
            self.lose(f"the node {self.host} died or could not be reached")
        raise NodeLostError(self.gone)

    def command(self, *command: Any) -> None:
        """Queue a call to the node's launcher. Calls arrive in order."""
        self._commands.put_nowait(command)

    async def _send_commands(self) -> None:
        with suppress(NodeLostError):
            while True:
                commands = [await self._commands.get()]
                commands += [self._commands.get_nowait() for _ in range(self._commands.qsize())]
                await self.call("submit", commands)

    async def _receive_events(self) -> None:
        try:
            while True:
                events, logs = await self.call("poll")
                for token in logs.keys() & self.listeners.keys():
                    self.listeners[token].on_log(logs[token])
                for event in events:
                    if listener := self.listeners.get(event.token):
                        listener.on_event(event)
        except (NodeLostError, OSError) as error:
            self.lose(f"isorun's agent on the node {self.host} failed: {error}")

    async def send_inputs(self, paths: list[str]) -> None:
        """Send the inputs that the node lacks. A file that was edited is sent again, but a folder is not."""
        stamps = {path: _stamp(path) for path in paths}
        if any(self._lacks(*entry) for entry in stamps.items()):
            async with self._sending_inputs:
                if missing := {path: stamp for path, stamp in stamps.items() if self._lacks(path, stamp)}:
                    await self.send(list(missing), inputs=True)
                    self._held |= missing

    def _lacks(self, path: str, stamp: tuple[int, int] | None) -> bool:
        return path not in self._held or (stamp is not None and stamp != self._held[path])

    async def send(self, paths: list[str], inputs: bool = False) -> None:
        transfer, whole = os.urandom(8).hex(), False
        stream = pack({path.lstrip("/") or ".": path for path in paths}, inputs)
        while not whole:
            async with _in_flight:
                whole = await self.call("put", transfer, await asyncio.to_thread(next, stream))

    async def fetch(self, transfer: str, sources: dict[str, str], folder: str, obsolete: list[str]) -> None:
        """Copy the node's `sources` into `folder` and verify them. The node then removes `obsolete`."""
        with closing(Unpacker(folder, self.root)) as unpacker:
            whole = False
            while not whole:
                async with _in_flight:
                    whole = await asyncio.to_thread(
                        unpacker.feed, await self.call("get", transfer, sources, obsolete)
                    )

    def lose(self, cause: str) -> None:
        if self.gone is None:
            self._drop(cause)
            self._on_lost(self)
            for listener in list(self.listeners.values()):
                listener.lost(cause)

    async def close(self) -> None:
        if self.gone is None:
            self.gone = "the node was given back"
            if self.root:
                with suppress(RayError, TimeoutError):
                    await asyncio.wait_for(self._actor.call.remote("close"), _CLOSE_WAIT)
            self._drop(self.gone)

    def _drop(self, cause: str) -> None:
        self.gone = cause
        for task in self._tasks:
            task.cancel()
        with suppress(RayError):
            ray.kill(self._actor)


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        if not os.path.isdir(path):
            facts = os.stat(path)
            return facts.st_size, facts.st_mtime_ns
    return None
