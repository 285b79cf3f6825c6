"""`isorun.current_job`: the job of a process that was given none as an argument."""

from __future__ import annotations

import os
from pathlib import Path

from isorun.core.protocol import OUTBOX_FILE, SPEC_VARIABLE, Spec
from isorun.job.channel import Channel
from isorun.job.job import Job

_current: list[Job] = []


def current_job() -> Job | None:
    """Return the `Job` inside a script or a worker that isorun started. Anywhere else, return None."""
    if not _current and (path := os.environ.get(SPEC_VARIABLE)) and os.path.exists(path):
        join(Spec.from_json(Path(path).read_bytes()))
    return _current[0] if _current else None


def set_current(job: Job) -> None:
    _current[:] = [job]


def join(spec: Spec) -> Job:
    """Make this process, which the job started, a part of it."""
    job = Job(spec, Channel(outbox=os.path.join(spec.folder, OUTBOX_FILE)))
    job._outer_rank = 0
    set_current(job)
    return job
