"""How long a refit trains. Its validation rows are also training rows, so they cannot tell when to stop."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from isorun.core.protocol import Spec


class RefitLength:
    """Hands out the lengths that the folds found best, and holds Keras fits to them."""

    def __init__(self, spec: Spec, warn: Callable[[str, str], None]) -> None:
        self._spec, self._warn = spec, warn
        self._fits_begun = 0
        # Whether the worker has taken the next fit's length into its own hands.
        self._asked = False

    def epochs(self) -> int | None:
        """The length of the next Keras fit, or else of the whole training."""
        self._asked = True
        return self._next_fit() or self._spec.epochs

    def _next_fit(self) -> int | None:
        return next(iter(self._spec.fit_epochs[self._fits_begun :]), None)

    def install(self, keras: Any) -> None:
        """Adjust each fit as it begins, so that a worker needs neither `job.epochs` nor `job.callbacks`."""
        if not hasattr(keras, "callbacks"):
            return  # A module of the user's that has the same name.
        original = keras.callbacks.CallbackList.on_train_begin

        @functools.wraps(original)
        def on_train_begin(callbacks: Any, *arguments: Any, **keywords: Any) -> Any:
            self._begin_fit(keras.callbacks, callbacks)
            return original(callbacks, *arguments, **keywords)

        keras.callbacks.CallbackList.on_train_begin = on_train_begin

    def _begin_fit(self, kinds: Any, callbacks: Any) -> None:
        length, asked = self._next_fit(), self._asked
        self._fits_begun, self._asked = self._fits_begun + 1, False
        if not (length or (asked and self._spec.epochs)):
            return
        for callback in callbacks.callbacks:
            if isinstance(callback, kinds.EarlyStopping):
                callback.patience, callback.restore_best_weights = math.inf, False
            elif isinstance(callback, kinds.ModelCheckpoint):
                callback.save_best_only = False
        if asked or not length:
            return
        if (allowed := callbacks.params.get("epochs") or length) < length:
            self._warn(
                "refit_too_short", f"the worker fits for {allowed} epochs, and not {length}; use job.epochs"
            )

        def stop(epoch: int, _: Any) -> None:
            if epoch + 1 >= length:
                callbacks.model.stop_training = True

        # First in the list, so that a checkpoint of this epoch records that the fit is over.
        callbacks.callbacks.insert(0, stopper := kinds.LambdaCallback(on_epoch_end=stop))
        stopper.set_model(callbacks.model)
