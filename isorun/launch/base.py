"""The interface between the supervisor and a launcher: the calls, and the events that come back."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from isorun.core.messages import Reply
from isorun.core.protocol import Ending, Spec, Stop
from isorun.core.records import Capacity, Metrics


class Started(NamedTuple):
    """The child is running. Sent again if a forked child has to exec a new interpreter."""

    token: str
    pid: int
    host: str
    start: str
    reason: str | None


class Output(NamedTuple):
    token: str
    lines: list[str]


class Reported(NamedTuple):
    token: str
    step: float
    metrics: Metrics
    memory: int
    # Whether the child waits for `Launcher.reply` to say if its trial is pruned.
    waits: bool


class Asked(NamedTuple):
    """The child waits for `Launcher.reply`. Only the supervisor reads the question."""

    token: str
    question: dict[str, Any]


class Usage(NamedTuple):
    token: str
    memory: int


class Warned(NamedTuple):
    token: str
    kind: str
    message: str


class Ended(NamedTuple):
    """Sent exactly once for each attempt, after all its processes are gone."""

    token: str
    ending: Ending


Event = Started | Output | Reported | Asked | Usage | Warned | Ended


class Launcher(Protocol):
    def capacity(self, wanted: int) -> Capacity:
        """Return the free slots and memory. `wanted` is how many jobs are running or could run."""

    def start(self, spec: Spec) -> None: ...

    def stop(self, token: str, reason: Stop, force: bool = False) -> None: ...

    def reply(self, token: str, reply: Reply) -> None: ...

    def wait(self, timeout: float | None) -> list[Event]:
        """Block until something happens, `wake` is called, or `timeout` seconds pass."""

    def wake(self) -> None:
        """Make `wait` return. Safe to call from a signal handler or another thread."""

    def close(self) -> None:
        """End all attempts that are still running."""
