"""Tells from a worker's source, before any job runs, whether it defines parameters in its code."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from isorun.config.space import Space
from isorun.core import function_file
from isorun.core.settings import Settings
from isorun.core.worker_ref import WorkerRef
from isorun.inputs import source_scan

_SUGGESTS = re.compile(rb"\.suggest_(?:int|float|categorical)\b|(?<!self)\.hp\b")
_ONLY_WITHOUT_RANGES = re.compile(rb"\bjob\.tuning\b")


def detect(settings: Settings) -> Settings:
    """Set `space_in_code` for a search, and choose no pruner for a worker that tunes itself.

    Such a worker's ranges hold only good models, so pruning would save little and leave nothing to blend.
    """
    if settings.mode != "search" or not settings.worker or settings.command:
        return settings
    texts = []
    for path in source_scan.inspect(settings).files.values():
        with suppress(OSError):
            texts.append(Path(path).read_bytes())
    found = any(map(_SUGGESTS.search, texts))
    if (worker := WorkerRef.parse(settings.worker)).is_pickle:
        found |= function_file.read_label(worker.target).suggests
    if found and any(map(_ONLY_WITHOUT_RANGES.search, texts)):
        if Space(settings.params).varied:
            found = False
        elif settings.pruner in (None, "auto"):
            settings = replace(settings, pruner="none")
    return replace(settings, space_in_code=found)
