"""Keeps a node's jobs from filling its memory, which would make Ray or the kernel kill them all."""

from __future__ import annotations

from isorun.core.messages import Reply
from isorun.core.protocol import Ending, Spec, Stop
from isorun.launch.base import Ended, Event, Launcher

# Ray starts to kill its workers when 5% is left.
_EVICT_BELOW = 0.07
_START_ABOVE = 0.12
_POLL = 0.1


class MemoryGuard:
    """Wraps a launcher. It delays new jobs when memory is low, and stops the newest when it runs out."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._held: dict[str, Spec] = {}
        self._running: list[str] = []
        self._evicting: str | None = None
        self._events: list[Event] = []

    def start(self, spec: Spec) -> None:
        self._held[spec.token] = spec

    def stop(self, token: str, reason: Stop, force: bool) -> None:
        if self._held.pop(token, None):
            self._events.append(Ended(token, Ending(token, stopped=reason)))
        else:
            self._launcher.stop(token, reason, force)

    def reply(self, token: str, reply: Reply) -> None:
        self._launcher.reply(token, reply)

    def wait(self) -> list[Event]:
        self._regulate()
        timeout = 0 if self._events else _POLL if self._running else None
        events, self._events = [*self._events, *self._launcher.wait(timeout)], []
        ended = {event.token for event in events if isinstance(event, Ended)}
        self._running = [token for token in self._running if token not in ended]
        return events

    def _regulate(self) -> None:
        capacity = self._launcher.capacity(len(self._running) + len(self._held))
        free = (capacity.memory_free or 0) / capacity.memory_total if capacity.memory_total else 1.0
        if self._evicting in self._running:
            return
        if free < _EVICT_BELOW and len(self._running) > 1:
            self._evicting = self._running[-1]
            self._launcher.stop(self._evicting, Stop.PRESSURE, True)
        while self._held and (free >= _START_ABOVE or not self._running):
            self._running.append(token := next(iter(self._held)))
            self._launcher.start(self._held.pop(token))
