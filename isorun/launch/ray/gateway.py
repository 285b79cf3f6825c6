"""The gateway: a separate process that acts as Ray's driver. It exits when the supervisor disconnects."""

from __future__ import annotations

import asyncio
import os
import queue
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray

from isorun.core.messages import Reply
from isorun.core.protocol import Decoder, Spec, Stop, encode
from isorun.errors import UsageError
from isorun.launch.base import Ended, Event, Output, Usage
from isorun.launch.ray import connect, messages
from isorun.launch.ray.attempt import RemoteAttempt
from isorun.launch.ray.nodes import Nodes
from isorun.launch.ray.slots import Slots
from isorun.system.signals import TERMINATING

# How long clean-up may take once the supervisor has gone. Ray then frees whatever remains.
_CLEANUP_WAIT = 20.0
# While the supervisor has this many messages unread, those that only feed its display are dropped.
_MAX_BACKLOG = 2000
_QUIET_WAIT = 15


class _SupervisorLink:
    """The socket to the supervisor. Threads read and write it, so that neither side blocks the other."""

    def __init__(self, descriptor: int, parent: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._parent = parent
        # None marks the end.
        self.inbox: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self.outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.on_message: Callable[[], object] = lambda: None
        self.connected = False
        for work in (self._read, self._write):
            threading.Thread(target=work, daemon=True).start()

    def send(self, kind: str, **fields: Any) -> None:
        self.outbox.put(encode(kind, **fields))

    def _read(self) -> None:
        decoder = Decoder(messages.MAX_MESSAGE)
        with suppress(OSError):
            # The socket alone would miss the death of a parent that has forked.
            while os.getppid() == self._parent:
                if select.select([self._socket], [], [], 0.5)[0]:
                    if not (data := self._socket.recv(1 << 18)):
                        break
                    for message in decoder.feed(data):
                        self.inbox.put(message)
                    self._notify()
        self.inbox.put(None)
        self._notify()
        time.sleep(_CLEANUP_WAIT if self.connected else 0)
        _kill_group()

    def _notify(self) -> None:
        with suppress(RuntimeError):  # The event loop has closed.
            self.on_message()

    def _write(self) -> None:
        with suppress(OSError):
            while True:
                self._socket.sendall(self.outbox.get())


class _Gateway:
    def __init__(self, config: messages.GatewayConfig, link: _SupervisorLink) -> None:
        self._config, self._link = config, link
        self._nodes = Nodes(self._note)
        self._attempts: dict[str, RemoteAttempt] = {}
        self._offered = 0

    async def run(self) -> None:
        try:
            self._needs = await self._nodes.job_resources(self._config)
            self._slots = Slots(self._needs, self._nodes, self._offer)
            self._link.send("ready")
            async with asyncio.TaskGroup() as self._group:
                housekeeping = self._group.create_task(self._housekeep())
                await self._serve()
                housekeeping.cancel()
                for attempt in self._attempts.values():
                    attempt.stop(Stop.INTERRUPTED, force=True)
        finally:
            await self._nodes.close()

    async def _serve(self) -> None:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        self._link.on_message = lambda: loop.call_soon_threadsafe(arrived.set)
        while True:
            while not self._link.inbox.empty():
                if (message := self._link.inbox.get()) is None:
                    return
                self._handle(message)
            await arrived.wait()
            arrived.clear()

    def _handle(self, message: dict[str, Any]) -> None:
        attempt = self._attempts.get(message.get("token", ""))
        match message["kind"]:
            case "want":
                self._slots.want(message["count"])
            case "start":
                spec = Spec.from_json(message["spec"])
                spec = replace(spec, python_path=self._config.python_paths.get(spec.cache_dir, []))
                inputs = self._config.inputs.get(spec.cache_dir, [])
                attempt = self._attempts[spec.token] = RemoteAttempt(spec, inputs, self._needs, self._emit)
                self._group.create_task(attempt.run(self._slots, self._nodes))
            case "stop" if attempt:
                attempt.stop(Stop(message["reason"]), message["force"])
            case "reply" if attempt:
                attempt.reply(Reply(*message["reply"]))

    async def _housekeep(self) -> None:
        starved_for = 0
        while True:
            await asyncio.sleep(1)
            self._nodes.readmit()
            self._slots.tick()
            if self._slots.starved and (reason := self._nodes.why_none_left(self._needs)):
                self._link.send("stuck", text=reason)
            starved_for = starved_for + 1 if self._slots.starved else 0
            if starved_for == _QUIET_WAIT:
                self._note(f"Waiting for the cluster to grant {self._needs}; `ray status` shows its use.")
            await self._nodes.retire_idle(self._slots.nodes_in_use)

    def _emit(self, event: Event) -> None:
        if isinstance(event, Ended):
            del self._attempts[event.token]
        if not (isinstance(event, Output | Usage) and self._link.outbox.qsize() > _MAX_BACKLOG):
            self._link.outbox.put(messages.encode_event(event))

    def _offer(self, count: int) -> None:
        if count != self._offered:
            self._offered = count
            self._link.send("slots", count=count)

    def _note(self, text: str) -> None:
        self._link.send("note", text=text)


def _kill_group() -> None:
    """End this process and, as it leads their group, those of a private cluster."""
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    """Arguments: the socket to the supervisor, and its pid."""
    link = _SupervisorLink(int(sys.argv[1]), int(sys.argv[2]))
    if message := link.inbox.get():
        config = messages.GatewayConfig(**message["config"])
        try:
            link.send("joining")
            connect.connect(config.address)
            link.connected = True
            # systemd signals every process at once. The supervisor says when to stop, after the last fetch.
            for number in TERMINATING:
                signal.signal(number, lambda *_: None)
            link.send("connected")
            asyncio.run(_Gateway(config, link).run())
        except UsageError as error:
            link.send("refused", text=str(error))
            while link.inbox.get():
                pass
        if config.address != messages.LOCAL:
            ray.shutdown()
    _kill_group()
