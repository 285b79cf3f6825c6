"""Runs what the spec asks for, and turns its return value or exception into plain data."""

from __future__ import annotations

import importlib
import sys
import traceback
from typing import Any

from isorun.child import devices, import_hooks, load_worker
from isorun.child.import_hooks import when_imported
from isorun.child.tasks import command
from isorun.core import data_file
from isorun.core.protocol import Returned, Spec
from isorun.core.worker_ref import WorkerRef
from isorun.job import seeding
from isorun.job.channel import Channel
from isorun.job.early_endings import Diverged, Pruned
from isorun.job.frameworks.keras.fit_hooks import FitHooks
from isorun.job.job import Job

# A task's module has `run(spec, job)`, which returns what a worker may return.
_TASK_MODULES = {
    "call": "isorun.child.tasks.call",
    "doctor": "isorun.child.tasks.doctor",
    "evaluate": "isorun.child.tasks.evaluate",
    "pooled_call": "isorun.child.tasks.pooled_call",
    "predict": "isorun.child.tasks.predict",
}
_MAX_MESSAGE = 6000
_MAX_CHAIN = 8


def perform(spec: Spec, channel: Channel) -> tuple[Returned, int]:
    """Run the task, and return how it ended and the child's exit code."""
    job = Job(spec, channel)
    try:
        value = call(spec, job)
        job._check_refit()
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
        return Returned("exited", message=f"sys.exit({request.code!r})"[:_MAX_MESSAGE]), code
    except BaseException as error:
        # A pooled call's exception is raised again in its caller, which decides whether to show it.
        return _describe(error, silent=spec.task == "pooled_call"), 1


def call(spec: Spec, job: Job) -> Any:
    devices.enforce(spec, job._channel.warn)
    if spec.refit:
        when_imported(dict.fromkeys(("keras", "tf_keras"), job._refit_length.install))
    if spec.task == "train" and not spec.probe:
        import_hooks.when_imported(dict.fromkeys(("keras", "tf_keras"), FitHooks(job._fits).install))
    if spec.command:
        return command.run_script(spec, job)
    seeding.seed_all(spec.seed)
    if spec.data and data_file.is_from_memory(spec.data) and WorkerRef.parse(spec.worker).is_pickle:
        job.data = data_file.read(spec.data)
    if spec.task != "train":
        return importlib.import_module(_TASK_MODULES[spec.task]).run(spec, job)
    return load_worker.load_function(spec)(job)


def _chain(error: BaseException) -> list[BaseException]:
    """List an exception and its causes. Suppressed contexts count, since Keras hides the original in one."""
    chain = [error]
    for link in chain:
        members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        for cause in (link.__cause__, link.__context__, *members):
            if cause is not None and not any(cause is seen for seen in chain) and len(chain) < _MAX_CHAIN:
                chain.append(cause)
    return chain


def _text(error: BaseException) -> str:
    try:
        return _shortened(str(error), _MAX_MESSAGE)
    except Exception:
        return ""


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n...\n{text[-limit // 2 :]}"


def _describe(error: BaseException, silent: bool) -> Returned:
    chain = _chain(error)
    for link in chain:
        if isinstance(link, Pruned | Diverged):
            return Returned("pruned" if isinstance(link, Pruned) else "diverged", message=_text(link))
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__") in (
        __name__,
        load_worker.__name__,
        command.__name__,
    ):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    fatal = bool(getattr(error, "isorun_fatal", False))
    if not silent:
        print(_text(error) if fatal else text.rstrip(), file=sys.stderr)
    errors = [
        {
            "type": type(link).__name__,
            "types": [base.__name__ for base in type(link).__mro__],
            "message": _text(link),
        }
        for link in chain
    ]
    return Returned("raised", errors=errors, traceback=_shortened(text, 4 * _MAX_MESSAGE), fatal=fatal)
