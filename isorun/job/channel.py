"""The child's end of the socket to its keeper."""

from __future__ import annotations

import os
import socket
import threading
from contextlib import suppress
from typing import Any

from isorun.core import messages, questions
from isorun.core.protocol import MAX_LINE
from isorun.core.records import Metrics
from isorun.errors import WorkerError


class Channel:
    """Without a socket, messages go to the file `outbox` or, as under `Job.local` and `replay`, nowhere."""

    def __init__(self, connection: socket.socket | None = None, outbox: str | None = None) -> None:
        self.connection, self._outbox = connection, outbox
        self.has_reported = False
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._reader = messages.Reader()
        # Above 1 only if an exception from a signal handler has ended a wait.
        self._unanswered = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """A job may be handed to a pool, but its socket stays here."""
        return Channel, (None, self._outbox)

    @property
    def can_ask(self) -> bool:
        """False without a socket, and in a process that the worker forked."""
        return self.connection is not None and os.getpid() == self._pid

    def send(self, message: messages.Message) -> None:
        self._write(messages.encode(message))

    def alive(self) -> None:
        """Show --stall-timeout that the job is making progress."""
        self.send(messages.Alive())

    def warn(self, name: str, message: str) -> None:
        """Attach a warning of kind `name` to the attempt."""
        self.send(messages.Warn(name, message[:2000]))

    def report(self, step: float, metrics: Metrics, memory: int, wait: bool) -> bool:
        """Send a report. With `wait`, return whether the parent answers that the trial is pruned."""
        self.has_reported = True
        message = messages.Report(step, metrics, memory, waits=wait and self.can_ask)
        if not message.waits:
            self.send(message)
            return False
        reply = self._exchange(messages.encode(message))
        return bool(reply and reply.answer)

    def ask(self, question: questions.Question) -> Any:
        """Return the plan's answer to `question`."""
        line = messages.encode(messages.Request(questions.encode(question)))
        if len(line) > MAX_LINE:
            raise WorkerError(f"A message to isorun is over {MAX_LINE >> 20} MiB. Save large data in a file.")
        if not self.can_ask or (reply := self._exchange(line)) is None:
            raise WorkerError("Only the job's own process can ask isorun, and only while isorun runs.")
        return reply.answer

    def _write(self, line: bytes) -> None:
        if self.connection:
            with self._lock, suppress(OSError):
                self.connection.sendall(line)
        elif self._outbox:
            with suppress(OSError), open(self._outbox, "ab", buffering=0) as file:
                file.write(line)

    def _exchange(self, line: bytes) -> messages.Reply | None:
        """The reply to `line`, or None if the keeper is gone."""
        with self._lock:
            self._write(line)
            self._unanswered += 1
            while self.connection and (data := self.connection.recv(1 << 18)):
                for message in self._reader.feed(data):
                    self._unanswered -= 1
                    if not self._unanswered and isinstance(message, messages.Reply):
                        return message
        return None
