"""The code that Ray runs. It travels by value, so it works where isorun is missing or of another version."""

from __future__ import annotations

import hashlib
import importlib
import platform
from pathlib import Path
from typing import Any


def versions() -> dict[str, str]:
    """What must be equal on the driver and on a node."""
    try:
        package = importlib.import_module("isorun")
        importlib.import_module("isorun.launch.ray.agent")
        isorun = f"{package.__version__} (source {_digest(Path(package.__path__[0]))})"
    except (ImportError, AttributeError):
        isorun = "none"
    return {"isorun": isorun, "Python": ".".join(platform.python_version_tuple()[:2])}


def _digest(package: Path) -> str:
    """Installs from two commits can share a version number, and still not understand each other."""
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        if path.stem.isidentifier() and path.parent.name.isidentifier():  # Not an editor's copy.
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:8]


def granted_gpus() -> tuple[str, ...]:
    """Run inside a reservation: the GPUs that Ray has set aside for it."""
    return tuple(sorted(map(str, importlib.import_module("ray").get_gpu_ids())))


class NodeActor:
    """The actor on each node. It hands calls to the agent."""

    def open(self, expected: dict[str, str]) -> dict[str, str]:
        found = versions()
        if found == expected:
            self._agent = importlib.import_module("isorun.launch.ray.agent").Agent()
        return found

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._agent, method)(*arguments)
