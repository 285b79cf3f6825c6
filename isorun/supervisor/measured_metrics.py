"""The metrics that need no code in the worker: a job's time, peak memory and model size."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from contextlib import suppress

from isorun.core.objectives import MEASURED
from isorun.core.protocol import OOF_FILE
from isorun.core.records import JobRecord
from isorun.store import files


def add_measured(job: JobRecord, folder: str, wanted: Iterable[str]) -> bool:
    """Add those of `wanted` that a succeeded job did not return itself. Returns whether any was added."""
    names = [name for name in wanted if name in MEASURED and name not in job.metrics]
    job.metrics = {**job.metrics, **{name: _measure(name, job, folder) for name in names}}
    job.attempts[-1].measured += names
    return bool(names)


def _measure(name: str, job: JobRecord, folder: str) -> float:
    *earlier, last = job.attempts
    if name == "seconds":
        # An attempt that left a checkpoint did part of the training.
        return sum(attempt.seconds or 0.0 for attempt in (*(a for a in earlier if a.checkpointed), last))
    if name == "peak_memory":
        return float(last.peak_memory or math.nan)
    if not os.path.isdir(folder):
        return math.nan
    size = files.size(folder)
    with suppress(OSError):
        size -= os.lstat(os.path.join(folder, OOF_FILE)).st_size
    return float(size)
