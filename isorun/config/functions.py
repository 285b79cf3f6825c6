"""Refuses, before anything starts, a worker that lacks a function that will be needed."""

from __future__ import annotations

from isorun.config.source_scan import Sources, scan
from isorun.errors import UsageError

_ARGUMENTS = {"predict": "model_dir, data", "evaluate": "predictions, data"}


def require(sources: Sources, name: str, purpose: str) -> None:
    path = next(iter(sources.files.values()))
    try:
        scan(path, sources.root, name)
    except UsageError:
        raise UsageError(
            f"{path} has no function {name}({_ARGUMENTS[name]}), which {purpose} needs. Define it."
        ) from None
