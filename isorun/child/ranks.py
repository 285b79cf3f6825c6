"""The Python processes that a job starts: the ranks of distributed training, and a command's programs."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from isorun.child import load_worker, training
from isorun.child.failures import describe
from isorun.core.messages import RankFailed
from isorun.core.protocol import SPEC_VARIABLE, Spec
from isorun.core.worker_ref import WorkerRef
from isorun.job import current, seeding
from isorun.job.job import Job


def join() -> None:
    """Called as Python starts, in any process of a command."""
    is_isoruns = any("; from isorun." in word for word in sys.orig_argv)  # The job runs jobs of its own.
    if is_isoruns or (job := current.current_job()) is None:
        return
    # A pool's processes each do a part of something, unless they turn out to be ranks.
    if in_pool := any("multiprocessing" in word or "externals.loky" in word for word in sys.orig_argv[1:5]):
        job._pid = 0
    training.watch_frameworks(job, with_keras=False)
    training.watch_output(job, only_as_rank=in_pool)
    _pass_on_failure(job)
    if os.environ.get("ISORUN_JOB_PID") == str(os.getpid()) or "RANK" in os.environ:
        training.record_signals(job._spec.folder)


def main() -> None:
    """Runs a worker as one of the ranks after the first. The argument is the spec's path."""
    spec = Spec.from_json(Path(sys.argv[1]).read_bytes())
    os.chdir(spec.cwd)
    sys.path[:0] = load_worker.import_folders(spec)
    sys.argv = [WorkerRef.parse(spec.worker).target]
    job = current.join(spec)
    training.watch_frameworks(job, with_keras=False)
    _pass_on_failure(job)
    seeding.seed_all(spec.seed)
    training.give_data(spec, job)
    load_worker.load_function(spec)(job)


def _pass_on_failure(job: Job) -> None:
    """The launcher, and the other ranks, would only say that this rank has gone."""
    original = sys.excepthook

    def hook(kind: Any, error: BaseException, frames: Any) -> None:
        if "LOCAL_RANK" in os.environ:
            job._channel.send(RankFailed(job.rank, vars(describe(error, silent=True))))
        original(kind, error, frames)

    sys.excepthook = hook


def watched_environment(spec_path: str) -> dict[str, str]:
    """The variables under which each Python that a command starts calls `join`."""
    startup = os.path.join(os.path.dirname(__file__), "startup")
    return {
        SPEC_VARIABLE: spec_path,
        "ISORUN_JOB_PYTHON": sys.prefix,
        "ISORUN_JOB_PID": str(os.getpid()),
        "PYTHONPATH": os.pathsep.join(filter(None, (startup, os.environ.get("PYTHONPATH")))),
    }
