"""What every Keras fit gets, with or without `job.callbacks()`: its curves, and its length in a refit."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING, Any

from isorun.core.messages import Reporting
from isorun.job.frameworks.keras import refit
from isorun.job.frameworks.keras.fit_hooks import FitHooks
from isorun.job.metrics import number, numbers

if TYPE_CHECKING:
    from isorun.job.job import Job

_OURS = "isorun.job.frameworks.keras.callbacks"


def install(job: Job, keras: Any) -> None:
    if not hasattr(keras, "callbacks"):
        return  # A module of the user's that has the same name.
    if not job.probe:
        FitHooks(job._fits).install(keras)
    original = keras.callbacks.CallbackList.on_train_begin

    @functools.wraps(original)
    def on_train_begin(callbacks: Any, *arguments: Any, **keywords: Any) -> Any:
        refit.begin_fit(job, keras.callbacks, callbacks)
        has_ours = any(type(each).__module__ == _OURS for each in callbacks.callbacks)
        if not has_ours and hasattr(callbacks.model, "fit") and job._pid == os.getpid():
            for callback in _callbacks(job, keras):
                callback.set_model(callbacks.model)
                callback.set_params(callbacks.params)
                callbacks.callbacks.append(callback)
        return original(callbacks, *arguments, **keywords)

    keras.callbacks.CallbackList.on_train_begin = on_train_begin


def _callbacks(job: Job, keras: Any) -> list[Any]:
    others = []
    if (job.probe or job._spec.stall_timeout) and keras is sys.modules.get("keras"):
        from isorun.job.frameworks.keras.callbacks import Heartbeat, ProbeCallback

        others = [ProbeCallback(job) if job.probe else Heartbeat(job)]
    if job.probe:
        return others
    offsets: list[int] = []

    def report(epoch: int, logs: Any) -> None:
        offsets.append(max(0, job._next_step - epoch))
        single = {name: value for name, value in (logs or {}).items() if number(value) is not None}
        values = numbers(single, job._channel.warn, job._spec.objectives)
        aliases = job._fits.find_aliases(job._fits.fits[-1], values)
        values |= {alias: values[name] for alias, name in aliases.items() if name in values}
        job._fits.reported_unasked |= values.keys() - job._reported_names
        job._record(step=(step := epoch + offsets[0]), values=values)
        job._next_step = step + 1
        job._show_unasked(step, values)

    job._tell(Reporting(True))
    ending = {"on_epoch_end": report, "on_train_end": lambda _: job._tell(Reporting(False))}
    return [*others, keras.callbacks.LambdaCallback(**ending)]
