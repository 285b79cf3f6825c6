"""Holds each Keras fit of a refit to the length that the folds found best."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from isorun.job.refit import require_room

if TYPE_CHECKING:
    from isorun.job.job import Job


def begin_fit(job: Job, kinds: Any, callbacks: Any) -> None:
    """`kinds` is the module `keras.callbacks`, and `callbacks` is the fit's CallbackList."""
    length, early_stopping = job._refit_length.begin()
    if early_stopping:
        return
    for callback in callbacks.callbacks:
        if isinstance(callback, kinds.EarlyStopping):
            callback.patience, callback.restore_best_weights = math.inf, False
        elif isinstance(callback, kinds.ModelCheckpoint):
            callback.save_best_only = False
    if not length:
        return
    require_room(length, callbacks.params.get("epochs"))

    def stop(epoch: int, _: Any) -> None:
        if epoch + 1 >= length:
            callbacks.model.stop_training = True

    # First in the list, so that a checkpoint of this epoch records that the fit is over.
    callbacks.callbacks.insert(0, stopper := kinds.LambdaCallback(on_epoch_end=stop))
    stopper.set_model(callbacks.model)
