"""Watches every Keras fit and save in a job's process, whether or not it uses `job.callbacks()`.

Keras does not say which epoch's weights a model or a file holds: EarlyStopping, a user's callback or
`load_weights` may have put back any of them. So a few variables are checksummed after each epoch, and
again when a fit ends and when a model is saved. Only public methods are wrapped, in Keras 3 and tf_keras.
"""

from __future__ import annotations

import functools
import math
import os
import sys
import weakref
import zlib
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from isorun.job.scores.fits import Epoch, Fit, FitLog

# How many variables are checksummed, and the size up to which one is cheap to fetch from a GPU.
_TRAINABLE_SAMPLE = 6
_OTHER_SAMPLE = 2
_SMALL = 1 << 18


@dataclass
class _Running:
    fit: Fit
    # The arguments with which `fit` calls `evaluate`, if it validates.
    validation: dict[str, Any] = field(default_factory=dict)
    # The weights that this epoch validated. SwapEMAWeights puts others in place for just that time.
    validated: set[str] = field(default_factory=set)


class FitHooks:
    """Writes to `log`. It holds no reference to a model, so that a worker can free one."""

    def __init__(self, log: FitLog) -> None:
        self._log = log
        self._running: weakref.WeakKeyDictionary[Any, _Running] = weakref.WeakKeyDictionary()
        self._last_fit: weakref.WeakKeyDictionary[Any, Fit] = weakref.WeakKeyDictionary()
        # How the newest fit validated, for weights that are changed after it.
        self._validation: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self._saving = self._saving_best = False
        self._models: list[Any] = []
        # Puts back the models' own `__call__`.
        self._watching = ExitStack()

    def install(self, keras: Any) -> None:
        if not hasattr(keras, "callbacks"):
            return  # A module of the user's that has the same name.
        callbacks = keras.callbacks
        _wrap(callbacks.CallbackList, "on_train_begin", self._train_begin)
        _wrap(callbacks.CallbackList, "on_epoch_end", functools.partial(self._epoch_end, callbacks.History))
        _wrap(callbacks.CallbackList, "on_train_end", self._train_end)
        _wrap(callbacks.CallbackList, "on_test_begin", self._measure)
        _wrap(callbacks.CallbackList, "on_test_end", self._test_end)
        _wrap(callbacks.CallbackList, "on_predict_begin", self._measure)
        callbacks.History.history = property(self._read_history, _set_history)
        for name in ("predict_on_batch", "test_on_batch"):
            _wrap(keras.Model, name, self._measure)
        self._models.append(keras.Model)
        _wrap(callbacks.ModelCheckpoint, "on_epoch_end", self._checkpoint)
        _wrap(keras.Model, "evaluate", self._evaluate)
        for name in ("load_weights", "set_weights"):
            _wrap(keras.Model, name, self._load)
        for name in ("save", "save_weights", "export", "__reduce__"):
            _wrap(keras.Model, name, self._save)
        _wrap(getattr(sys.modules.get("tensorflow"), "saved_model", None), "save", self._save)
        # Modules that are imported later, such as tensorflow.keras.models, copy the functions from `source`.
        source = sys.modules.get(f"{keras.__name__}.src.saving.saving_api")
        for module in (keras.models, keras.saving, source, sys.modules.get("tensorflow.keras.models")):
            for function in ("save_model", "save_weights"):
                _wrap(module, function, self._save)

    def _train_begin(self, call: Callable[[], Any], callbacks: Any, *_: Any, **__: Any) -> Any:
        self._watching.close()
        self._validation.clear()
        if hasattr(model := callbacks.model, "fit"):  # A custom training loop may pass no model.
            fit = self._last_fit[model] = self._log.begin(self._last_fit.get(model))
            self._running[callbacks] = _Running(fit)
        return call()

    def _epoch_end(
        self, history_class: type, call: Callable[[], Any], callbacks: Any, epoch: int, logs: Any = None
    ) -> Any:
        if (running := self._running.get(callbacks)) is None:
            return call()
        # Checksummed before the callbacks run, since one of them may restore other weights.
        weights, running.validated = running.validated or self._sample(callbacks.model), set()
        record = self._log.add_epoch(running.fit, int(epoch) + 1, weights)
        history: Any = next((each for each in callbacks.callbacks if isinstance(each, history_class)), None)
        lengths = {name: len(values) for name, values in history.history.items()} if history else {}
        result = call()
        if history:
            # The History also has what the user's callbacks added to the logs.
            added = (item for item in history.history.items() if len(item[1]) > lengths.get(item[0], 0))
            logs = {name: values[-1] for name, values in added}
        record.logs = {str(name): value for name, value in (logs or {}).items()}
        self._log.find_aliases(running.fit, record.logs)
        return result

    def _read_history(self, history: Any) -> Any:
        self._log.read_history |= bool(self._log.fits) and not self._log.fits[-1].running
        if "history" not in vars(history):
            raise AttributeError("history")
        return vars(history)["history"]

    def _test_end(self, call: Callable[[], Any], callbacks: Any, *_: Any, **__: Any) -> Any:
        if running := self._running.get(callbacks):
            running.validated = self._sample(callbacks.model)
        return call()

    def _train_end(self, call: Callable[[], Any], callbacks: Any, *_: Any, **__: Any) -> Any:
        result = call()
        if (running := self._running.pop(callbacks, None)) is None:
            return result
        fit, model = running.fit, callbacks.model
        if fit.epochs:
            fit.held = self._recognise(model, fit)
            self._validation[model] = running.validation
            self._validate(model, fit.held)
        fit.running = False
        self._watch_calls()
        return result

    def _watch_calls(self) -> None:
        """Notice the next `model(x)`. The hook then removes itself, so that it slows nothing."""

        def called(call: Callable[[], Any], *_: Any, **__: Any) -> Any:
            self._watching.close()
            return call() if self._saving else self._measure(call)

        self._watching.close()
        for kind in self._models:
            if own := vars(kind).get("__call__"):
                self._watching.callback(setattr, kind, "__call__", own)
            else:
                self._watching.callback(delattr, kind, "__call__")
            _wrap(kind, "__call__", called)
            kind.__call__.autograph_info__ = None  # AutoGraph leaves a function with this as it is.

    def _validate(self, model: Any, epoch: Epoch) -> None:
        """Measure final weights that no epoch validated, as with `use_ema=True` or `validation_freq=5`."""
        arguments = self._validation.get(model)
        if not arguments or any(name.startswith("val_") for name in epoch.logs):
            return
        history, measured = model.history, self._log.measured_after_fit
        with suppress(Exception):  # The data may be a generator that is used up. The job then has no score.
            scores = model.evaluate(**arguments, verbose=0)
            trained = epoch.logs or epoch.fit.epochs[-1].logs
            epoch.logs = {name: value for name, value in trained.items() if not name.startswith("val_")}
            epoch.logs |= {f"val_{name}": value for name, value in scores.items()}
        model.history, self._log.measured_after_fit = history, measured

    def _evaluate(self, call: Callable[[], Any], *_: Any, **arguments: Any) -> Any:
        if arguments.get("_use_cached_eval_dataset") and (
            running := self._running.get(arguments["callbacks"])
        ):
            left_out = ("callbacks", "verbose", "_use_cached_eval_dataset")
            running.validation = {name: value for name, value in arguments.items() if name not in left_out}
        return call()

    def _measure(self, call: Callable[[], Any], *_: Any, **__: Any) -> Any:
        if self._log.fits and not self._log.fits[-1].running:
            self._log.measured_after_fit = True
        return call()

    def _checkpoint(self, call: Callable[[], Any], checkpoint: Any, *_: Any, **__: Any) -> Any:
        self._saving_best = bool(checkpoint.save_best_only)
        try:
            return call()
        finally:
            self._saving_best = False

    def _load(self, call: Callable[[], Any], model: Any, *_: Any, **__: Any) -> Any:
        result = call()
        if (fit := self._last_fit.get(model)) and fit.epochs and not fit.running:
            fit.held = self._recognise(model, fit)
        return result

    def _save(
        self, call: Callable[[], Any], model: Any = None, filepath: Any = None, *_: Any, **__: Any
    ) -> Any:
        if self._saving:  # One way of saving calls another.
            return call()
        self._saving = True
        try:
            result = call()
        finally:
            self._saving = False
        if not (self._log.fits and hasattr(model, "fit")):
            return result
        fit = self._last_fit.get(model)
        # A reloaded copy of a trained model, or a model that wraps one, is recognised by its weights alone.
        epoch = (
            self._recognise(model, fit) if fit and fit.epochs else self._log.with_weights(self._all(model))
        )
        if epoch:
            path = os.fsdecode(filepath) if isinstance(filepath, str | bytes | os.PathLike) else "a pickle"
            self._log.add_saved(path, epoch, self._log.fits[-1].running, self._saving_best)
            if not epoch.logs:
                self._validate(model, epoch)
        if not (self._log.fits[-1].running or self._log.measured_after_fit):
            self._watch_calls()  # An export calls the model, and measures nothing.
        return result

    def _recognise(self, model: Any, fit: Fit) -> Epoch:
        """Return the epoch whose weights the model has, or else a new record with no scores."""
        checksums, last = self._all(model), fit.epochs[-1]
        if epoch := self._log.with_weights(checksums):
            return epoch
        # A restored epoch keeps its number if some variables differ, as a callback's running average does.
        nearest = max(reversed(fit.epochs), key=lambda each: len(each.weights & checksums))
        return Epoch(fit, nearest.number, frozenset(self._sample(model))) if checksums else last

    def _sample(self, model: Any) -> set[str]:
        with suppress(Exception):
            variables = [
                *_spread(model.trainable_weights, _TRAINABLE_SAMPLE),
                *_spread(
                    [each for each in model.non_trainable_weights if _size(each) <= _SMALL], _OTHER_SAMPLE
                ),
            ]
            return set(map(_checksum, variables))
        return set()

    def _all(self, model: Any) -> frozenset[str]:
        """Checksum every variable that an epoch's sample may have included, wherever it now stands."""
        sizes = {
            each.partition(":")[0] for fit in self._log.fits if fit.epochs for each in fit.epochs[-1].weights
        }
        with suppress(Exception):
            return frozenset(_checksum(each) for each in _numeric(model.weights) if str(_size(each)) in sizes)
        return frozenset()


def _set_history(history: Any, lists: Any) -> None:
    vars(history)["history"] = lists


def _size(variable: Any) -> int:
    return int(math.prod(variable.shape))


def _numeric(variables: Iterable[Any]) -> list[Any]:
    return [each for each in variables if "float" in str(each.dtype)]


def _spread(variables: Iterable[Any], count: int) -> list[Any]:
    """Pick up to `count` small variables evenly from the last to the first, or else the smallest one."""
    numeric = _numeric(variables)
    small = [each for each in numeric if _size(each) <= _SMALL]
    if not small:
        return sorted(numeric, key=_size)[:1]
    return small[:: -math.ceil(len(small) / count)]


def _checksum(variable: Any) -> str:
    return f"{_size(variable)}:{zlib.crc32(variable.numpy().tobytes()):x}"


def _wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Have `hook` called in place of `owner.name`, with a function that makes the original call."""
    if (original := getattr(owner, name, None)) is None:
        return

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return hook(functools.partial(original, *arguments, **keywords), *arguments, **keywords)

    setattr(owner, name, wrapper)
