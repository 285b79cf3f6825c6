"""The gateway: the process that is Ray's driver. It lives as long as its socket to the supervisor."""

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
from typing import Any

import ray

from isorun.core.messages import Reply
from isorun.core.protocol import Decoder, Spec, Stop, encode
from isorun.errors import UsageError
from isorun.launch.base import Ended, Event, Output, Usage
from isorun.launch.ray import connect, messages
from isorun.launch.ray.attempt import Errand
from isorun.launch.ray.nodes import Fleet
from isorun.launch.ray.slots import Slots
from isorun.launch.ray.survey import survey

# How long clean-up may take once the supervisor has gone. Ray then frees whatever remains.
_LAST_WORDS = 20.0
# While the supervisor has this many messages unread, those that only feed its display are dropped.
_MAX_BACKLOG = 2000
_PATIENCE = 15


class _Line:
    """The socket to the supervisor. It has threads of its own, so that neither side blocks the other."""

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

    def say(self, kind: str, **fields: Any) -> None:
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
                    self._ring()
        self.inbox.put(None)
        self._ring()
        time.sleep(_LAST_WORDS if self.connected else 0)
        _leave()

    def _ring(self) -> None:
        with suppress(RuntimeError):  # The event loop has closed.
            self.on_message()

    def _write(self) -> None:
        with suppress(OSError):
            while True:
                self._socket.sendall(self.outbox.get())


class _Gateway:
    def __init__(self, brief: messages.Brief, line: _Line) -> None:
        self._brief, self._line = brief, line
        self._fleet = Fleet(self._note)
        self._errands: dict[str, Errand] = {}
        self._offered = 0

    async def run(self) -> None:
        try:
            self._shape = await survey(self._brief, self._fleet, self._note)
            self._slots = Slots(self._shape, self._fleet, self._offer)
            self._line.say("ready")
            async with asyncio.TaskGroup() as self._group:
                housekeeping = self._group.create_task(self._keep_house())
                await self._serve()
                housekeeping.cancel()
                for errand in self._errands.values():
                    errand.stop(Stop.INTERRUPTED, force=True)
        finally:
            await self._fleet.close()

    async def _serve(self) -> None:
        loop, bell = asyncio.get_running_loop(), asyncio.Event()
        self._line.on_message = lambda: loop.call_soon_threadsafe(bell.set)
        while True:
            while not self._line.inbox.empty():
                if (message := self._line.inbox.get()) is None:
                    return
                self._handle(message)
            await bell.wait()
            bell.clear()

    def _handle(self, message: dict[str, Any]) -> None:
        errand = self._errands.get(message.get("token", ""))
        match message["kind"]:
            case "want":
                self._slots.want(message["count"])
            case "start":
                spec = Spec.from_json(message["spec"])
                inputs = self._brief.inputs.get(spec.cache_dir, [])
                errand = self._errands[spec.token] = Errand(spec, inputs, self._shape, self._tell)
                self._group.create_task(errand.run(self._slots))
            case "stop" if errand:
                errand.stop(Stop(message["reason"]), message["force"])
            case "reply" if errand:
                errand.reply(Reply(*message["reply"]))

    async def _keep_house(self) -> None:
        starved_for = 0
        while True:
            await asyncio.sleep(1)
            self._slots.tick()
            starved_for = starved_for + 1 if self._slots.starved else 0
            if starved_for == _PATIENCE:
                self._note(f"Waiting for the cluster to grant {self._shape}; `ray status` shows its use.")
            await self._fleet.retire_idle(self._slots.nodes)

    def _tell(self, event: Event) -> None:
        if isinstance(event, Ended):
            del self._errands[event.token]
        if not (isinstance(event, Output | Usage) and self._line.outbox.qsize() > _MAX_BACKLOG):
            self._line.outbox.put(messages.encode_event(event))

    def _offer(self, count: int) -> None:
        if count != self._offered:
            self._offered = count
            self._line.say("slots", count=count)

    def _note(self, text: str) -> None:
        self._line.say("note", text=text)


def _leave() -> None:
    """End this process and, as it leads their group, those of a private cluster."""
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    """Arguments: the socket to the supervisor, and its pid."""
    line = _Line(int(sys.argv[1]), int(sys.argv[2]))
    if message := line.inbox.get():
        brief = messages.Brief(**message["brief"])
        try:
            line.say("joining")
            connect.connect(brief.address)
            line.connected = True
            # systemd signals every process at once. The supervisor says when to stop, after the last fetch.
            signal.signal(signal.SIGTERM, lambda *_: None)
            line.say("connected")
            asyncio.run(_Gateway(brief, line).run())
        except UsageError as error:
            line.say("refused", text=str(error))
            while line.inbox.get():
                pass
        if brief.address != messages.LOCAL:
            ray.shutdown()
    _leave()
