"""Runs what the spec asks for, and turns its return value or exception into plain data."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from isorun.child import devices, load_worker, training
from isorun.child.failures import MAX_MESSAGE, describe
from isorun.child.tasks import command
from isorun.core.protocol import CALL_TASKS, Returned, Spec
from isorun.job import current, seeding
from isorun.job.channel import Channel
from isorun.job.job import Job

# A task's module has `run(spec, job)`, which returns what a worker may return.
_TASK_MODULES = {
    "call": "isorun.child.tasks.call",
    "doctor": "isorun.child.tasks.doctor",
    "evaluate": "isorun.child.tasks.evaluate",
    "pooled_call": "isorun.child.tasks.call",
    "predict": "isorun.child.tasks.predict",
}


def perform(spec: Spec, channel: Channel) -> tuple[Returned, int]:
    """Run the task, and return how it ended and the child's exit code."""
    job = Job(spec, channel)
    try:
        value = call(spec, job)
        job._check()
        returned = job._evidence(value)
        returned.unread_params = [] if spec.command else job._unread()
        if job._split:
            returned.newest_rows_unseen = job._split.newest_rows_unseen
            returned.class_count, returned.absent_classes = job._split.classes
        return returned, 0
    except SystemExit as request:
        code = request.code if isinstance(request.code, int) else int(request.code is not None)
        if code and not isinstance(request.code, int):
            print(request.code, file=sys.stderr)
        return Returned("exited", message=f"sys.exit({request.code!r})"[:MAX_MESSAGE]), code
    except BaseException as error:
        # A call's exception is raised again in its caller, which decides whether to show it.
        return describe(error, silent=spec.task in CALL_TASKS), 1


def call(spec: Spec, job: Job) -> Any:
    devices.enforce(spec, job._channel.warn)
    if spec.task == "train":
        current.set_current(job)
        training.watch_frameworks(job, with_keras=True)
    if spec.command:
        return command.run_script(spec, job)
    seeding.seed_all(spec.seed)
    training.give_data(spec, job)
    if spec.task != "train":
        return importlib.import_module(_TASK_MODULES[spec.task]).run(spec, job)
    return load_worker.load_function(spec)(job)
