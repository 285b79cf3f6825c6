"""Runs attempts on this machine."""

from __future__ import annotations

import os
import selectors
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from isorun.core import messages
from isorun.core.protocol import LOG_FILE, RESULT_FILE, SPEC_FILE, Ending, Spec, Stop
from isorun.core.records import Capacity
from isorun.devices.inventory import LOCAL_TPU
from isorun.launch import xla_cache
from isorun.launch.base import Asked, Ended, Event, Output, Reported, Started, Usage, Warned
from isorun.launch.templates import Template, Templates
from isorun.policy import process_limit
from isorun.system import atomic
from isorun.system.host import Host
from isorun.system.log_tail import Tail
from isorun.system.survivors import end_survivors

# Seconds between polls of logs and free memory, which have no descriptor to wait on.
_POLL = 0.1
_TEMPLATE_TRIES = 3


@dataclass
class _Attempt:
    spec: Spec
    template: Template
    link: socket.socket
    # The other end of `link`, until the template has received it.
    in_transit: socket.socket | None
    tail: Tail
    tries: int
    # Whether to start again at no cost if the link closes: an idle keeper or an unforkable template left.
    restartable: bool
    # How many lessons the template had been given when the keeper was forked.
    lessons: int
    lesson: messages.Lesson | None = None
    reader: messages.Reader = field(default_factory=messages.Reader)
    unsent: bytearray = field(default_factory=bytearray)
    pid: int | None = None
    stopped: Stop | None = None
    fault: str | None = None

    def close_other_end(self) -> None:
        if self.in_transit:
            self.in_transit.close()
            self.in_transit = None


class LocalLauncher:
    """Pass `templates` to keep them running after this launcher closes, so the next run starts quickly."""

    def __init__(self, templates: Templates | None = None) -> None:
        self._templates = templates or Templates()
        self._owns_templates = templates is None
        self._host = Host()
        self._capacity = Capacity()
        self._measured_at = self._tailed_at = -_POLL
        self._attempts: dict[str, _Attempt] = {}
        self._events: list[Event] = []
        # Links to keepers that wait for another attempt, by their template and its number of lessons.
        self._idle: dict[tuple[Template, int], list[socket.socket]] = {}
        # Workers that could not be forked, and why.
        self._unforkable: dict[str | None, str] = {}
        # Templates in whose children CUDA has been seen to start.
        self._forks_cuda: set[tuple[Template, int]] = set()
        self._selector = selectors.DefaultSelector()
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)
        self._selector.register(self._wake_reader, selectors.EVENT_READ)

    def capacity(self, wanted: int) -> Capacity:
        if (now := time.monotonic()) - self._measured_at >= _POLL / 2:
            free, total = self._host.memory()
            self._capacity, self._measured_at = Capacity(memory_free=free, memory_total=total), now
        return self._capacity

    def start(self, spec: Spec, tries: int = 1) -> None:
        if spec.start == "fork" and (reason := self._why_unforkable(spec)):
            spec = replace(spec, start="exec", start_reason=reason)
        spec = replace(spec, max_memory=spec.max_memory or self._host.soft_limit)
        folder = Path(spec.folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            os.makedirs(spec.dir, exist_ok=True)
            template = self._templates.get(spec)
            state = template, template.lessons
            self._dismiss(template, keep=template.lessons)
            if spec.start == "fork" and (spec.gpus or spec.device == "gpu"):
                has_imported = bool(template.key.modules or template.lessons)
                spec = replace(spec, check_cuda=has_imported and state not in self._forks_cuda)
            if spec.xla_cache:
                spec = replace(spec, xla_cache_name=xla_cache.folder_name(spec))
            (folder / SPEC_FILE).write_text(spec.to_json())
            idle = self._idle.get(state)
            link, theirs = (idle.pop(), None) if idle else template.fork()
            attempt = _Attempt(
                spec, template, link, theirs, Tail(folder / LOG_FILE), tries, theirs is None, state[1]
            )
        except OSError as error:
            full = error.errno in atomic.DISK_FULL
            ending = Ending(spec.token, lost=f"the child could not be started: {error}", disk_full=full)
            self._events.append(Ended(spec.token, ending))
            return
        self._attempts[spec.token] = attempt
        self._selector.register(attempt.link, selectors.EVENT_READ, attempt)
        self._send(spec.token, messages.Begin(str(folder / SPEC_FILE)))

    def _dismiss(self, template: Template, keep: int | None = None) -> None:
        """End the template's idle keepers, except those that were forked after `keep` lessons."""
        for state in [state for state in self._idle if state[0] is template and state[1] != keep]:
            _disconnect(*self._idle.pop(state))

    def _why_unforkable(self, spec: Spec) -> str | None:
        if spec.tpu == LOCAL_TPU and spec.preload:
            return "a template would hold the TPU's lock, which a TPU build takes at import"
        return self._unforkable.get(spec.worker) or self._templates.why_unforkable(spec)

    def stop(self, token: str, reason: Stop, force: bool = False) -> None:
        if attempt := self._attempts.get(token):
            attempt.stopped = attempt.stopped or reason
            self._send(token, messages.StopNow(reason, force))
            if reason is Stop.INTERRUPTED and not os.path.exists(Path(attempt.spec.folder, LOG_FILE)):
                # The template is still importing, and Ctrl-C should not wait for that.
                self._end(attempt, Ending(token, stopped=reason))

    def reply(self, token: str, reply: messages.Reply) -> None:
        self._send(token, reply)

    def wait(self, timeout: float | None) -> list[Event]:
        if self._attempts:
            timeout = _POLL if timeout is None else min(timeout, _POLL)
        for key, ready in self._selector.select(0 if self._events else timeout):
            if key.data is None:
                self._wake_reader.recv(4096)
            elif ready & selectors.EVENT_READ:
                self._receive(key.data)
            else:
                self._flush(key.data)
        if (now := time.monotonic()) - self._tailed_at >= _POLL / 2:
            self._tailed_at = now
            for token, attempt in self._attempts.items():
                if attempt.in_transit and not attempt.template.alive:
                    attempt.close_other_end()
                if attempt.pid and (lines := attempt.tail.read()):
                    self._events.append(Output(token, lines))
        events, self._events = self._events, []
        return events

    def wake(self) -> None:
        with suppress(OSError):
            self._wake_writer.send(b"!")

    def close(self) -> None:
        for attempt in list(self._attempts.values()):
            self._forget(attempt)
        while self._idle:
            _disconnect(*self._idle.popitem()[1])
        if self._owns_templates:
            self._templates.close()
        self._selector.close()
        self._wake_reader.close()
        self._wake_writer.close()

    def _send(self, token: str, message: messages.Message) -> None:
        if attempt := self._attempts.get(token):
            attempt.unsent += messages.encode(message)
            self._flush(attempt)

    def _flush(self, attempt: _Attempt) -> None:
        """Write what the socket takes without blocking, and wait for it to take the rest."""
        with suppress(OSError):
            del attempt.unsent[: attempt.link.send(attempt.unsent, socket.MSG_DONTWAIT)]
        wanted = selectors.EVENT_READ | (selectors.EVENT_WRITE if attempt.unsent else 0)
        self._selector.modify(attempt.link, wanted, attempt)

    def _receive(self, attempt: _Attempt) -> None:
        try:
            data = attempt.link.recv(1 << 18)
        except OSError:
            data = b""
        for message in attempt.reader.feed(data):
            self._handle(attempt, message)
        if not data:
            self._vanished(attempt)

    def _handle(self, attempt: _Attempt, message: messages.Message) -> None:
        token = attempt.spec.token
        match message:
            case messages.Accepted():
                attempt.close_other_end()
            case messages.Unforkable():
                attempt.close_other_end()
                attempt.restartable = True
                self._templates.discard(attempt.template, message.reason)
                self._dismiss(attempt.template)
            case messages.Started():
                attempt.pid = message.pid
                reason = None if message.culprit else message.reason
                if message.culprit:
                    self._templates.bar(message.culprit, attempt.template)
                    self._dismiss(attempt.template)
                elif reason and message.start == "exec":
                    self._unforkable[attempt.spec.worker] = reason
                elif attempt.spec.check_cuda:
                    self._forks_cuda.add((attempt.template, attempt.lessons))
                self._events.append(Started(token, message.pid, message.host, message.start, reason))
            case messages.Lesson():
                attempt.lesson = message
            case messages.Report():
                self._events.append(Reported(token, *message))
            case messages.Request():
                self._events.append(Asked(token, message.question))
            case messages.Usage():
                self._events.append(Usage(token, message.memory))
            case messages.Warn():
                self._events.append(Warned(token, message.name, message.message))
            case messages.Fault():
                attempt.fault = message.traceback.strip().splitlines()[-1]
            case messages.Ended():
                ending = Ending.from_dict(message.ending)
                if attempt.lesson and not attempt.spec.tpu:
                    self._templates.learn(attempt.spec, attempt.template, attempt.lesson, ending.seconds or 0)
                # A keeper that has half a message cannot be given another attempt.
                self._end(attempt, ending, keep_keeper=not attempt.unsent)

    def _vanished(self, attempt: _Attempt) -> None:
        """Handle a link that closed with no ending: the template died before forking, or the keeper died."""
        spec = attempt.spec
        forked = os.path.exists(Path(spec.folder, LOG_FILE))
        if not (forked or attempt.stopped or attempt.fault) and attempt.tries < _TEMPLATE_TRIES:
            self._forget(attempt)
            if attempt.restartable:
                self.start(spec, attempt.tries)
                return
            self._templates.discard(attempt.template)
            if attempt.tries == _TEMPLATE_TRIES - 1:
                self._unforkable[spec.worker] = "the template died twice before it could fork"
            self.start(spec, attempt.tries + 1)
            return
        if attempt.pid:
            with suppress(OSError):
                os.killpg(attempt.pid, signal.SIGKILL)
        ending = Ending.read(Path(spec.folder, RESULT_FILE), spec.token)
        if ending is None:
            if forked:
                end_survivors(spec.token, spec.folder)
            cause = attempt.fault or "the process that watched over it died"
            ending = Ending(spec.token, stopped=attempt.stopped, lost=None if attempt.stopped else cause)
            ending.disk_full = any(os.strerror(number) in cause for number in atomic.DISK_FULL)
        self._end(attempt, ending)

    def _end(self, attempt: _Attempt, ending: Ending, keep_keeper: bool = False) -> None:
        self._forget(attempt, keep_keeper)
        if process_limit.out_of_processes(ending):
            while self._idle:
                _disconnect(*self._idle.popitem()[1])
        if lines := attempt.tail.finish():
            self._events.append(Output(ending.token, lines))
        self._events.append(Ended(ending.token, ending))

    def _forget(self, attempt: _Attempt, keep_keeper: bool = False) -> None:
        del self._attempts[attempt.spec.token]
        self._selector.unregister(attempt.link)
        attempt.close_other_end()
        if keep_keeper:
            self._idle.setdefault((attempt.template, attempt.lessons), []).append(attempt.link)
        else:
            _disconnect(attempt.link)


def _disconnect(*links: socket.socket) -> None:
    """Close links to keepers. Each keeper then kills its process tree and exits."""
    for link in links:
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
        link.close()
