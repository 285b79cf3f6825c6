"""The messages on the sockets between a child, its keeper and the launcher, as one JSON line each.

A question and its answer travel inside `Request` and `Reply`, which keepers and launchers pass on
without reading. So a new question needs no change here: see `isorun.core.questions`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, get_args

from isorun.core import protocol
from isorun.core.records import Metrics

# From a child to its keeper. The keeper passes on those that the parent needs.


class Started(NamedTuple):
    # "fork" or "exec", and why the child could not be forked.
    start: str
    reason: str | None
    # The keeper fills these in.
    pid: int = 0
    host: str = ""
    # A library that the template had learnt, if that alone was the reason.
    culprit: str | None = None


class Lesson(NamedTuple):
    """What a forked job imported. The launcher passes it on to the template."""

    # The installed modules with their files, in the order in which their imports began; and the user's own.
    modules: dict[str, str]
    own: list[str]
    # The variables that differ from the template's, and those that the job's own code has set.
    variables: list[str]
    set_by_job: list[str]
    # The launcher adds the libraries that have proved unfit for a template, and the job's folder.
    barred: list[str]
    cwd: str = "/"


class Report(NamedTuple):
    step: float
    metrics: Metrics
    memory: int
    # Whether the child waits for a `Reply` that says if its trial is pruned.
    waits: bool = False


class Request(NamedTuple):
    """The child waits for a `Reply`."""

    question: dict[str, Any]


class BatchSize(NamedTuple):
    requested: int
    size: int


class Warn(NamedTuple):
    name: str
    message: str


class Reporting(NamedTuple):
    """A framework's fit begins or ends. Meanwhile it reports by itself, and its output gives no reports."""

    running: bool


class Printed(NamedTuple):
    """A line of rank 0. From the first of these on, the other ranks' output gives no reports."""

    line: str


class RankFailed(NamedTuple):
    rank: int
    returned: dict[str, Any]


class Alive(NamedTuple):
    """Resets the clock of --stall-timeout."""


# From the launcher to a template: one byte, with a socket for a new keeper or a file that holds a `Lesson`.
FORK, LEARN = b"+", b"?"


# From a template to the launcher, on the socket that it was asked to give to a new keeper.


class Accepted(NamedTuple):
    """The template has received the socket."""


class Unforkable(NamedTuple):
    """The template is unsafe to fork, and exits."""

    reason: str


# From a keeper to the launcher.


class Usage(NamedTuple):
    memory: int


class Fault(NamedTuple):
    """The keeper itself raised an exception."""

    traceback: str


class Ended(NamedTuple):
    ending: dict[str, Any]


# From the launcher to a keeper.


class Begin(NamedTuple):
    spec_path: str


class StopNow(NamedTuple):
    # A `protocol.Stop`.
    reason: str
    force: bool


class Reply(NamedTuple):
    """Goes on to the child. Replies come in the order of the requests."""

    answer: Any
    # A `protocol.Stop`, if this answer ends the job. The keeper then gives it time to exit by itself.
    stop: str | None = None


Message = (
    Started
    | Lesson
    | Report
    | Request
    | BatchSize
    | Warn
    | Reporting
    | Printed
    | RankFailed
    | Alive
    | Accepted
    | Unforkable
    | Usage
    | Fault
    | Ended
    | Begin
    | StopNow
    | Reply
)
_TYPES = {kind.__name__: kind for kind in get_args(Message)}


def encode(message: Message) -> bytes:
    return protocol.encode(type(message).__name__, **message._asdict())


class Reader:
    """Turns a byte stream into messages. A line that is too long or is no known message is dropped."""

    def __init__(self, limit: int = protocol.MAX_LINE) -> None:
        self._decoder = protocol.Decoder(limit)

    def feed(self, data: bytes) -> Iterator[Message]:
        for fields in self._decoder.feed(data):
            message = None
            with suppress(KeyError, TypeError):
                message = _TYPES[fields.pop("kind")](**fields)
            if message is not None:
                yield message
