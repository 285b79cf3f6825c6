"""The child's end of the socket to its keeper."""

from __future__ import annotations

import os
import socket
import threading
from contextlib import suppress
from typing import Any

from isorun.core.protocol import Decoder, encode


class Channel:
    """Without a socket, as under `Job.local` and `replay`, messages go nowhere."""

    def __init__(self, connection: socket.socket | None = None) -> None:
        self.connection = connection
        self.has_reported = False
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._decoder = Decoder()

    def __reduce__(self) -> tuple[Any, ...]:
        """A job may be handed to a pool, but its socket stays here."""
        return Channel, ()

    def send(self, kind: str, **fields: Any) -> None:
        if self.connection:
            with self._lock, suppress(OSError):
                self.connection.sendall(encode(kind, **fields))

    def warn(self, name: str, message: str) -> None:
        """Attach a warning of kind `name` to the attempt."""
        self.send("warning", name=name, message=message[:2000])

    def report(self, wait: bool, **fields: Any) -> bool:
        """Send a report. With `wait`, whether the parent answers that the trial is pruned."""
        self.has_reported = True
        wait = wait and os.getpid() == self._pid
        with self._lock:
            self.send("report", waits=wait, **fields)
            while wait and self.connection and (data := self.connection.recv(4096)):
                if verdicts := self._decoder.feed(data):
                    return any(verdict["prune"] for verdict in verdicts)
        return False
