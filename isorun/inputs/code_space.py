"""Tells from a worker's syntax tree, before any job runs, whether it defines parameters in its code."""

from __future__ import annotations

import ast
from dataclasses import replace

from isorun.config.space import Space
from isorun.core import function_file
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.inputs import source_scan
from isorun.inputs.scan import imports

_SUGGESTS = ("suggest_int", "suggest_float", "suggest_categorical", "hp")


def detect(settings: Settings, sources: source_scan.Sources | None = None) -> Settings:
    """Set `space_in_code` for a search, and choose no pruner for a worker that tunes itself.

    Such a worker's ranges hold only good models, so pruning would save little and leave nothing to blend.
    """
    if settings.mode != "search" or not settings.worker or settings.command:
        return settings
    used = {
        (getattr(node.value, "id", getattr(node.value, "attr", None)), node.attr)
        for path in (sources or source_scan.inspect(settings)).files.values()
        for node in ast.walk(imports.parse(path, strict=False).tree)
        if isinstance(node, ast.Attribute)
    }
    found = any(member in _SUGGESTS for _, member in used - {("self", "hp")})
    if (worker := WorkerRef.parse(settings.worker)).is_pickle:
        found |= function_file.read_label(worker.target).suggests
    if found and ("job", "tuning") in used:
        if Space(settings.params).varied:
            found = False
        elif settings.pruner in (None, "auto"):
            settings = replace(settings, pruner="none")
    return replace(settings, space_in_code=found)
