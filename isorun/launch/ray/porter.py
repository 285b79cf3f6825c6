"""The code that Ray runs. It travels by value, so it works where isorun is missing or of another version."""

from __future__ import annotations

import importlib
import platform
from typing import Any


def versions() -> dict[str, str]:
    """What must be equal on the driver and on a node."""
    try:
        isorun = importlib.import_module("isorun").__version__
        importlib.import_module("isorun.launch.ray.agent")
    except (ImportError, AttributeError):
        isorun = "none"
    return {"isorun": isorun, "Python": ".".join(platform.python_version_tuple()[:2])}


def granted_gpus() -> tuple[str, ...]:
    """Run inside a reservation: the GPUs that Ray has set aside for it."""
    return tuple(sorted(map(str, importlib.import_module("ray").get_gpu_ids())))


class Porter:
    """The actor on each node. It hands calls to the agent."""

    def open(self, expected: dict[str, str]) -> dict[str, str]:
        found = versions()
        if found == expected:
            self._agent = importlib.import_module("isorun.launch.ray.agent").Agent()
        return found

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._agent, method)(*arguments)
