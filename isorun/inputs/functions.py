"""Refuses, before anything starts, a worker that lacks a function that will be needed."""

from __future__ import annotations

from isorun.errors import UsageError
from isorun.inputs.scan import imports
from isorun.inputs.source_scan import Sources

_ARGUMENTS = {"predict": "model_dir, data", "evaluate": "predictions, data"}


def require(sources: Sources, name: str, purpose: str) -> None:
    path = next(iter(sources.files.values()))
    try:
        imports.check_defines(imports.parse(path, strict=True).tree, name, path)
    except UsageError:
        raise UsageError(
            f"{path} has no function {name}({_ARGUMENTS[name]}), which {purpose} needs. Define it."
        ) from None
