"""The code that Ray runs on a node. It is pickled by value, so it can report a missing or other isorun."""

from __future__ import annotations

import hashlib
import importlib
import platform
from pathlib import Path
from typing import Any


def versions() -> dict[str, str]:
    """Return the versions that must be equal on the driver and on a node."""
    try:
        package = importlib.import_module("isorun")
        importlib.import_module("isorun.launch.ray.agent")
        isorun = f"{package.__version__} (source {_digest(Path(package.__path__[0]))})"
    except (ImportError, AttributeError):
        isorun = "none"
    return {"isorun": isorun, "Python": ".".join(platform.python_version_tuple()[:2])}


def _digest(package: Path) -> str:
    """Hash isorun's source. Two commits can share a version number and still be incompatible."""
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        if path.stem.isidentifier() and path.parent.name.isidentifier():  # Not an editor's copy.
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:8]


def granted_gpus() -> tuple[str, ...]:
    """Return the GPUs of the placement group that this task runs in."""
    return tuple(sorted(map(str, importlib.import_module("ray").get_gpu_ids())))


class NodeActor:
    """The Ray actor on each node. It checks versions, then forwards calls to the agent."""

    def open(self, expected: dict[str, str]) -> dict[str, str]:
        found = versions()
        if found == expected:
            self._agent = importlib.import_module("isorun.launch.ray.agent").Agent()
        return found

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._agent, method)(*arguments)
