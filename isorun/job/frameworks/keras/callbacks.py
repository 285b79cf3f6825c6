"""The Keras callbacks behind `job.callbacks()`."""

from __future__ import annotations

import math
import sys
import time
import traceback
import weakref
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from isorun.errors import WorkerError
from isorun.job import carried
from isorun.job.early_endings import Diverged
from isorun.job.frameworks.keras.callback_state import OtherCallbacks, move_after_others
from isorun.job.frameworks.keras.checkpoint import Checkpoint, FitProgress, JobCheckpoints, NoCheckpoint
from isorun.job.frameworks.keras.model_state import ModelState
from isorun.job.metrics import number

if TYPE_CHECKING:
    from isorun.job.job import Job

Logs = dict[str, Any]

_MAX_LOGGED_VALUES = 1000
_PROBED_BATCHES = 3
# How many calls may lie between a CallbackList and a callback's `set_model`.
_MAX_WRAPPERS = 4
_shared: weakref.WeakKeyDictionary[Job, JobCheckpoints] = weakref.WeakKeyDictionary()


def callbacks_for(job: Job) -> list[Any]:
    if job._spec.probe:
        return [ProbeCallback(job)]
    return [Recorder(job), *([Heartbeat(job)] if job._spec.stall_timeout else [])]


class _Callback(keras.callbacks.Callback):
    """A Keras 3 callback that tf_keras accepts too."""

    def _implements_train_batch_hooks(self) -> bool:
        return any(name.endswith(("_batch_begin", "_batch_end")) for name in vars(type(self)))

    _implements_test_batch_hooks = _implements_predict_batch_hooks = _implements_train_batch_hooks


class Recorder(_Callback):
    """Reports and checkpoints each epoch, and resumes. Steps count on through a job's fits, from 0."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        # None if the list of the fit's callbacks was not found.
        self._other_callbacks: list[Any] | None = None

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        # Keras tells a callback nothing of the others, so their list is taken from the caller.
        for frame, _ in islice(traceback.walk_stack(sys._getframe(1)), _MAX_WRAPPERS):
            if isinstance(caller := frame.f_locals.get("self"), keras.callbacks.CallbackList):
                self._other_callbacks = move_after_others(self, caller)
                break

    def _open_checkpoint(self) -> Checkpoint:
        warn = self._job._channel.warn
        if (legacy := sys.modules.get("tf_keras")) and isinstance(self.model, legacy.Model):
            warn("checkpoint_skipped", "tf_keras models get no checkpoints, so a retried job starts over")
            return NoCheckpoint()
        if self._other_callbacks is None:
            message = "job.callbacks() cannot find the fit's other callbacks, so their state is not saved"
            warn("checkpoint_skipped", message)
        return Checkpoint(self._shared, ModelState(self.model), self._others)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        job = self._job
        if job not in _shared:
            _shared[job] = JobCheckpoints(
                Path(job._spec.checkpoint_dir), job._spec.max_memory, job._channel.warn
            )
        self._shared = _shared[job]
        self._others = OtherCallbacks(self._other_callbacks or [], job.dir)
        self._checkpoint = self._open_checkpoint()
        # None under `Job.local`, where fits are not watched.
        self._fit = job._fits.fits[-1] if job._fits.fits else None
        self._latest: Logs | None = None
        self._progress = self._checkpoint.restore() or FitProgress()
        if self._progress.epochs:
            carried.restore_files(job._spec)
        self._saved = self._progress_key()
        self._resuming = bool(self._progress.epochs)
        if self._resuming:
            if self._fit:
                by_number = dict(
                    zip((n + 1 for n in self._progress.epochs), self._progress.logs, strict=True)
                )
                job._fits.resume(self._fit, by_number, self._progress.scoring, str(job.dir))
            done = self._progress.epochs[-1] + 1
            self.model._initial_epoch = max(done, self.params["epochs"]) if self._progress.stopped else done
            print(f"isorun: resumed from the checkpoint after epoch {done}", file=sys.stderr)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if self._resuming and (self._progress.stopped or epoch != self._progress.epochs[-1] + 1):
            # Resuming rests on the private `_initial_epoch`. Without it, trained weights would train again.
            self._checkpoint.remove()
            raise WorkerError(
                f"The checkpoint is from after epoch {self._progress.epochs[-1] + 1}, but training went on "
                f"with epoch {epoch + 1}: this fit cannot be resumed on Keras {keras.__version__}. "
                "The checkpoint is deleted, so resume with --retry-failed to train the job from the start."
            )
        self._catch_up()
        if not self._progress.epochs:
            self._progress.offset = max(0, self._shared.next_step - epoch)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._latest = {} if logs is None else logs
        self._progress.epochs.append(epoch)
        self._progress.logs.append(_storable(self._latest))
        self._progress.stopped = bool(self.model.stop_training)
        self._report()
        if self._checkpoint.due():
            self._save()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._catch_up()
        self._others.finish()
        if not self._progress.epochs:
            return
        if self._latest is None:
            # Nothing was left to train. Report again, in case the worker returns no metrics.
            self._report()
            return
        self._progress.stopped = bool(self.model.stop_training)
        if self._progress_key() != self._saved and (self._checkpoint.exists or self._checkpoint.due()):
            self._save()

    def _catch_up(self) -> None:
        """Store what later callbacks added to the logs and, after a resume, refill the History."""
        if self._latest is not None:
            self._progress.logs[-1] = _storable(self._latest)
        if self._resuming:
            self._resuming = False
            self.model._initial_epoch = None
            if history := getattr(self.model, "history", None):
                for epoch, logs in zip(self._progress.epochs, self._progress.logs, strict=True):
                    history.on_epoch_end(epoch, logs)

    def _report(self) -> None:
        logs, step = self._progress.logs[-1], self._progress.epochs[-1] + self._progress.offset
        self._shared.next_step = step + 1
        scalars = {name: value for name, value in logs.items() if isinstance(value, float)}
        aliases = self._job._fits.find_aliases(self._fit, scalars) if self._fit else {}
        scalars |= {alias: scalars[name] for alias, name in aliases.items() if name in scalars}
        scalars.pop("step", None)
        self._job._report(step, scalars, by_worker=False)
        if math.isinf(scalars.get("loss", 0)):
            raise Diverged(f"the loss became infinite at step {step}")

    def _save(self) -> None:
        if self._fit:
            self._progress.scoring = self._job._fits.describe(self._fit, str(self._job.dir))
        self._checkpoint.save(self._progress)
        self._saved = self._progress_key()

    def _progress_key(self) -> tuple[Any, ...]:
        progress = self._progress
        return len(progress.epochs), progress.stopped, [list(logs) for logs in progress.logs[-1:]]


def _storable(logs: Logs) -> Logs:
    """An epoch's logs as JSON: numbers, and short lists of them, such as a score for each class."""
    stored: Logs = {}
    for name, value in logs.items():
        if (single := number(value)) is not None:
            stored[str(name)] = single
            continue
        with suppress(Exception):
            if np.size(value) <= _MAX_LOGGED_VALUES and np.ndim(value):
                stored[str(name)] = np.asarray(value, float).tolist()
    return stored


class Heartbeat(_Callback):
    """Signals between batches, so that --stall-timeout does not end a long and silent epoch."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._channel = job._channel
        self._interval = min(1.0, (job._spec.stall_timeout or 0) / 10)
        self._due = 0.0

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + self._interval
            self._channel.alive()

    on_test_batch_begin = on_predict_batch_begin = on_train_batch_begin


class ProbeCallback(_Callback):
    """Under `isorun probe`: ends each fit after a few batches, so that the rest of the worker runs too."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self._batches = 0
        self._fitting = False

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._batches, self._fitting = 0, True
        self._job.report(0, batches_per_epoch=self.params.get("steps") or 0)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self._batches += 1
        self.model.stop_training |= self._batches >= _PROBED_BATCHES

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        if self._fitting and batch + 1 >= _PROBED_BATCHES:
            self.model.stop_evaluating = True

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._fitting = False
