"""The Keras callbacks behind `job.callbacks()`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import keras

from isorun.child.metrics import number

if TYPE_CHECKING:
    from isorun.child.job import Job


class Reporter(keras.callbacks.Callback):
    """Reports each epoch's logs; the step is the epoch's index, from 0."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        scalars = {name: value for name, value in (logs or {}).items() if number(value) is not None}
        scalars.pop("step", None)
        self._job.report(epoch, **scalars)


def callbacks_for(job: Job) -> list[Any]:
    return [Reporter(job)]
