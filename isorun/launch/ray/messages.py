"""What the supervisor's process and its gateway tell each other, as JSON lines."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, get_args

from isorun.core.protocol import Ending, encode
from isorun.launch.base import Ended, Event

LOCAL = "local"
MAX_MESSAGE = 64 << 20
_EVENTS = {kind.__name__: kind for kind in get_args(Event)}


@dataclass
class GatewayConfig:
    """The gateway's first message: where to connect, and what each job needs."""

    address: str
    threads: int = 1
    # The kind of device to reserve.
    device: str = "auto"
    gpus: int | None = None
    gpu_memory: int | str | None = None
    memory: int | None = None
    # The most slots to hold at once.
    limit: int | None = None
    # What each run's jobs read, by the run's `Spec.cache_dir`.
    inputs: dict[str, list[str]] = field(default_factory=dict)
    # Each run's `Spec.python_path`, by the same key.
    python_paths: dict[str, list[str]] = field(default_factory=dict)


def encode_event(event: Event) -> bytes:
    values = [event.token, event.ending.to_dict()] if isinstance(event, Ended) else list(event)
    return encode("event", name=type(event).__name__, values=values)


def decode_event(message: dict[str, Any]) -> Event:
    values = message["values"]
    if message["name"] == Ended.__name__:
        return Ended(values[0], Ending.from_dict(values[1]))
    event: Event = _EVENTS[message["name"]](*values)
    return event
