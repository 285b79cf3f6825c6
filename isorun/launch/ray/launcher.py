"""The Ray launcher. It only exchanges messages with the gateway, so file transfers never block the loop."""

from __future__ import annotations

import math
import os
import selectors
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from isorun.core.messages import Reply
from isorun.core.protocol import Decoder, Ending, Spec, Stop, encode
from isorun.core.records import Capacity
from isorun.core.text import one_line
from isorun.errors import UsageError
from isorun.launch.base import Ended, Event
from isorun.launch.ray import environment, messages
from isorun.launch.remote.scratch import Scratch
from isorun.system.interpreter import python_command

_JOIN_WAIT = 45.0
_PRIVATE_START_WAIT = 180.0
_CLOSE_WAIT = 25.0
# A call to a dead head blocks the gateway for a minute, and a second Ctrl-C should not wait for that.
_FORCE_WAIT = 5.0
# Ray puts sockets about 65 bytes below its folder, and a socket's path holds 107.
_MAX_TEMP_PATH = 20


class RayLauncher:
    """Connects at once, or raises UsageError. `halt` is called if the cluster is lost for good."""

    def __init__(
        self,
        config: messages.GatewayConfig,
        note: Callable[[str], None],
        halt: Callable[[str], None],
        interrupted: Callable[[], object] = lambda: False,
    ) -> None:
        self._config, self._note, self._halt = config, note, halt
        self._decoder = Decoder(messages.MAX_MESSAGE)
        self._running: set[str] = set()
        self._events: list[Event] = []
        self._slots = self._wanted = 0
        self._give_up_at = math.inf
        # "starting", "joining", "connected", "ready", then "gone".
        self._state = "starting"
        with ExitStack() as stack:
            self._start_gateway(stack)
            self._send("config", config=vars(config))
            self._await_ready(interrupted)
            self._resources = stack.pop_all()

    def _start_gateway(self, stack: ExitStack) -> None:
        variables = environment.for_gateway()
        if self._config.address == messages.LOCAL:
            home = Scratch("isorun-", None if len(tempfile.gettempdir()) <= _MAX_TEMP_PATH else "/tmp")
            stack.callback(home.remove)
            variables = environment.for_private_cluster(home.path)
        self._selector = stack.enter_context(selectors.DefaultSelector())
        self._wake_reader, self._wake_writer = map(stack.enter_context, socket.socketpair())
        self._wake_writer.setblocking(False)
        self._link, theirs = map(stack.enter_context, socket.socketpair())
        for source in (self._wake_reader, self._link):
            self._selector.register(source, selectors.EVENT_READ)
        self._output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with theirs:
            self._gateway = subprocess.Popen(
                python_command("isorun.launch.ray.gateway", theirs.fileno(), os.getpid()),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                env=variables,
                cwd="/",
                start_new_session=True,
            )
        stack.callback(self._end_gateway)

    def _await_ready(self, interrupted: Callable[[], object]) -> None:
        address = self._config.address
        limit = _PRIVATE_START_WAIT if address == messages.LOCAL else _JOIN_WAIT
        deadline = time.monotonic() + limit
        while self._state != "ready" and not interrupted():
            self.wait(0.1)
            if self._state != "joining":
                deadline = time.monotonic() + limit
            elif time.monotonic() > deadline:
                raise UsageError(
                    f"Ray at {address} did not let this machine join within {limit:.0f} s. Check that the "
                    "port is the head's (6379 by default), and that this machine is one of its nodes."
                )

    def capacity(self, wanted: int) -> Capacity:
        wanted = min(wanted, self._config.limit or wanted)
        if wanted != self._wanted:
            self._wanted = wanted
            self._send("want", count=wanted)
        return Capacity(slots=self._slots)

    def start(self, spec: Spec) -> None:
        self._running.add(spec.token)
        self._send("start", spec=spec.to_json())

    def stop(self, token: str, reason: Stop, force: bool = False) -> None:
        if force and reason is Stop.INTERRUPTED:
            self._give_up_at = min(self._give_up_at, time.monotonic() + _FORCE_WAIT)
        self._send("stop", token=token, reason=reason, force=force)

    def reply(self, token: str, reply: Reply) -> None:
        self._send("reply", token=token, reply=reply)

    def wait(self, timeout: float | None) -> list[Event]:
        for key, _ in self._selector.select(timeout):
            if key.fileobj is self._wake_reader:
                self._wake_reader.recv(4096)
            else:
                self._receive()
        if self._running and time.monotonic() > self._give_up_at:
            self._state = "gone"
            self._events += [Ended(token, Ending(token, stopped=Stop.INTERRUPTED)) for token in self._running]
            self._running.clear()
            self._end_gateway()
        events, self._events = self._events, []
        return events

    def wake(self) -> None:
        with suppress(OSError):
            self._wake_writer.send(b"!")

    def close(self) -> None:
        self._resources.close()

    def _send(self, kind: str, **fields: Any) -> None:
        with suppress(OSError):  # A dead gateway shows as the end of its messages.
            self._link.sendall(encode(kind, **fields))

    def _receive(self) -> None:
        try:
            data = self._link.recv(1 << 20)
        except OSError:
            data = b""
        for message in self._decoder.feed(data):
            match message["kind"]:
                case "event":
                    self._events.append(event := messages.decode_event(message))
                    if isinstance(event, Ended):
                        self._running.discard(event.token)
                case "slots":
                    self._slots = message["count"]
                case "note":
                    self._note(message["text"])
                case "stuck":
                    self._halt(message["text"])
                case "refused":
                    raise UsageError(message["text"])
                case "joining" | "connected" | "ready":
                    self._state = message["kind"]
        if not data:
            self._gateway_died()

    def _gateway_died(self) -> None:
        """Report the lost cluster. Ray ends its driver when the head has been gone for a minute."""
        descriptor = self._output.fileno()
        tail = os.pread(descriptor, 4096, max(0, os.fstat(descriptor).st_size - 4096)).decode(
            errors="replace"
        )
        words = [line for line in tail.splitlines() if line.strip(" +-|")]
        cause = f"the connection to Ray at {self._config.address} was lost"
        detail = f" ({one_line(words[-1], 300)})" if words else ""
        if "Failed to connect to GCS" in tail:
            detail = " (its head does not answer)"
        if self._state != "ready":
            raise UsageError(f"No job could start: {cause}{detail}. Check the cluster with `ray status`.")
        self._selector.unregister(self._link)
        self._state, self._slots = "gone", 0
        self._events += [Ended(token, Ending(token, lost=cause)) for token in self._running]
        self._running.clear()
        self._halt(f"{cause}{detail}. Resume when the cluster is back, or here with --ray off")

    def _end_gateway(self) -> None:
        if self._gateway.returncode is not None:
            return
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_WR)
            self._link.settimeout(_CLOSE_WAIT if self._state == "ready" else 2)
            while self._link.recv(1 << 20):
                pass
        # Before it is reaped, so that the group's id is still its own.
        with suppress(OSError):
            os.killpg(self._gateway.pid, signal.SIGKILL)
        self._gateway.wait()
