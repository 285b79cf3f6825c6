"""Lightning's `Trainer`. Its steps are its epochs from 0 or, if it validates within epochs, its batches."""

from __future__ import annotations

import atexit
import functools
import importlib
import inspect
import math
import os
import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from isorun import Fit, Job

_PROBED_BATCHES = 3
_RANKS_END = 120


def install(job: Job, package: Any) -> None:
    """`package` is `lightning.pytorch` or `pytorch_lightning`."""
    if not hasattr(package, "Trainer"):
        return
    original = package.Trainer.fit
    if command := job.rank_command:
        # Lightning starts the other ranks by running the main file again, which calls no worker.
        launcher = importlib.import_module(f"{package.__name__}.strategies.launchers.subprocess_script")
        vars(launcher)["_basic_subprocess_cmd"] = lambda: command

    @functools.wraps(original)
    def fit(*arguments: Any, **keywords: Any) -> Any:
        call = inspect.signature(original).bind(*arguments, **keywords)
        trainer, model = call.args[:2]
        settings = {k: v for k, v in getattr(model, "hparams", {}).items() if isinstance(v, int | float)}
        settings.pop("batch_size", None)
        with job.fit((type(model).__name__, settings, trainer.max_epochs, trainer.world_size)) as record:
            record.limit(trainer.max_epochs)
            folder = record.resume() if trainer.num_nodes == 1 else None
            if folder:
                call.arguments["ckpt_path"] = folder / "last.ckpt"
                if "weights_only" in call.signature.parameters:
                    call.arguments["weights_only"] = False  # This job wrote it.
            if job.probe:
                trainer.limit_train_batches = _PROBED_BATCHES
                trainer.limit_val_batches = trainer.limit_val_batches and _PROBED_BATCHES
                trainer.val_check_interval = 1.0
            trainer.callbacks.append(reporter := _callback(package.__name__, job, record, folder))
            try:
                result = original(*call.args, **call.kwargs)
                reporter.conclude(trainer, model, call.arguments.get("val_dataloaders"))
            finally:
                trainer.callbacks = [each for each in trainer.callbacks if each is not reporter]
                _account_for_ranks(getattr(trainer.strategy.launcher, "procs", []))
        return result

    package.Trainer.fit = fit


def _account_for_ranks(ranks: list[subprocess.Popen[bytes]]) -> None:
    for rank, process in enumerate(ranks, 1):
        with suppress(subprocess.TimeoutExpired):
            if (code := process.wait(1 if sys.exception() else 0)) < 0:
                print(f"[rank: {rank}] Child process with PID {process.pid} terminated with code {code}.")
        if not sys.exception():
            atexit.register(process.wait, _RANKS_END)  # It may still be saving when rank 0 returns.


def _callback(package: str, *arguments: Any) -> Any:
    """Each of Lightning's two packages accepts only callbacks of its own class."""
    return type("Isorun", (_Reporter, importlib.import_module(package).Callback), {})(package, *arguments)


class _Reporter:
    def __init__(self, package: str, job: Job, fit: Fit, resumed: Path | None) -> None:
        self._package, self._job, self._fit, self._resumed = package, job, fit, resumed
        # The step that has ended, whose metrics are complete only once every other callback has run.
        self._ended: tuple[int, float] | None = None
        self._last: tuple[int, float] | None = None
        self._seen: dict[str, Any] = {}
        self._best: Any = None
        self._validated: list[Any] | None = None
        self._first = self._batches = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _callback, (self._package, self._job, self._fit, self._resumed)

    def on_load_checkpoint(self, trainer: Any, model: Any, checkpoint: dict[str, Any]) -> None:
        """A logger gives each attempt a new folder, where ModelCheckpoint would forget its best model."""
        for callback in trainer.checkpoint_callbacks if self._resumed else ():
            earlier = checkpoint.get("callbacks", {}).get(callback.state_key, {}).get("dirpath")
            if earlier and os.path.isdir(earlier):
                callback.dirpath = earlier

    def on_train_start(self, trainer: Any, model: Any) -> None:
        kinds = importlib.import_module(self._package).callbacks
        for callback in () if self._fit.early_stopping else trainer.callbacks:
            if isinstance(callback, kinds.EarlyStopping):
                callback.patience, callback.stopping_threshold, callback.strict = math.inf, None, False
            elif isinstance(callback, kinds.ModelCheckpoint):
                callback.check_monitor_top_k = lambda *_: True
                callback.save_top_k = min(1, abs(callback.save_top_k))
        self._first, self._best = trainer.current_epoch, _best_score(trainer)
        if self._job.probe:
            self._job.report(0, batches_per_epoch=trainer.num_training_batches)
        if self._resumed:
            print(f"isorun: resumed from the checkpoint after epoch {self._first}", file=sys.stderr)
            _set_random_state(trainer, self._resumed / f"random-{trainer.global_rank}.pt")
            # The checkpoint is from between two epochs, so the next begins as any other does.
            trainer.fit_loop.on_iteration_done()
            trainer.fit_loop.restarting = False

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        best = self._best
        self._report(trainer)
        if trainer.current_epoch == self._first or trainer.num_nodes > 1:
            return
        # A checkpoint must name the best model's file, and the one before it is deleted by now.
        if trainer.strategy.broadcast(self._fit.checkpoint_due() or best != self._best):
            self._fit.checkpoint(trainer.current_epoch, functools.partial(_save, trainer))

    def on_train_batch_end(self, trainer: Any, model: Any, outputs: Any, batch: Any, index: int) -> None:
        self._fit.alive()
        self._batches = index + 1
        if self._job.probe or (self._fit.length and self._epochs(trainer) >= self._fit.length - 1e-9):
            trainer.should_stop |= not self._job.probe or trainer.is_last_batch

    def on_validation_batch_end(
        self, trainer: Any, model: Any, _: Any, __: Any, index: int, *___: Any
    ) -> None:
        self._fit.alive()
        if not (index or trainer.sanity_checking):
            self._validated = _sample(model)
            self._note(trainer, model)  # Now, as an average of the weights may be in place just for this.

    def on_validation_end(self, trainer: Any, model: Any) -> None:
        if _counts_batches(trainer) and not trainer.sanity_checking:
            self._report(trainer)

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        self._note(trainer, model)

    def on_train_end(self, trainer: Any, model: Any) -> None:
        self._report(trainer)

    def conclude(self, trainer: Any, model: Any, loaders: Any) -> None:
        """Validate final weights that nothing has, as after averaging or with `check_val_every_n_epoch`."""
        if not (self._last and trainer.enable_validation) or self._job.probe:
            return
        if trainer.strategy.broadcast(self._validated == _sample(model)):  # All ranks go the same way.
            return
        trainer.callbacks.remove(self)
        logged = dict(trainer.callback_metrics)
        scores = trainer.validate(
            model, loaders, verbose=False, datamodule=None if loaders is not None else trainer.datamodule
        )
        trainer.callback_metrics.update(logged | trainer.callback_metrics)
        metrics = {name: value for each in scores for name, value in each.items()}
        self._fit.report(self._last[0], metrics, epochs=self._last[1], model=model)

    def _epochs(self, trainer: Any) -> float:
        batches = trainer.num_training_batches
        return float(trainer.current_epoch + (self._batches / batches if math.isfinite(batches) else 1))

    def _note(self, trainer: Any, model: Any) -> None:
        step = trainer.global_step if _counts_batches(trainer) else trainer.current_epoch
        self._ended = self._last = step, self._epochs(trainer)
        self._fit.report(step, {}, epochs=self._ended[1], model=model)

    def _report(self, trainer: Any) -> None:
        if self._ended is None:
            return
        (step, epochs), self._ended = self._ended, None
        # Lightning keeps each metric's last value, however old.
        logged, before = dict(trainer.callback_metrics), self._seen
        self._seen = logged
        if (best := _best_score(trainer)) != self._best:
            self._best = best
            self._fit.keep(step)
        self._fit.report(step, {k: v for k, v in logged.items() if before.get(k) is not v}, epochs=epochs)


def _counts_batches(trainer: Any) -> bool:
    return type(trainer.val_check_interval) is not float or trainer.val_check_interval != 1


def _best_score(trainer: Any) -> float | None:
    watching = [each for each in trainer.checkpoint_callbacks if getattr(each, "monitor", None)]
    return (
        None if not watching or watching[0].best_model_score is None else float(watching[0].best_model_score)
    )


def _sample(model: Any) -> list[Any]:
    return [each.detach().flatten()[:8].tolist() for each in model.parameters() if each.requires_grad][-4:]


def _generators(trainer: Any) -> list[Any]:
    """The random streams that training draws from: PyTorch's, and those that the loaders were given."""
    loaders = trainer.train_dataloader
    loaders = (
        loaders.values() if isinstance(loaders, dict) else loaders if isinstance(loaders, list) else [loaders]
    )
    own = [each.generator for each in loaders if getattr(each, "generator", None)]
    return [torch.default_generator, *torch.cuda.default_generators, *own]


def _save(trainer: Any, folder: Path) -> None:
    states = [each.get_state() for each in _generators(trainer)]
    torch.save(
        (states, random.getstate(), np.random.get_state()), folder / f"random-{trainer.global_rank}.pt"
    )
    trainer.save_checkpoint(folder / "last.ckpt", weights_only=False)


def _set_random_state(trainer: Any, path: Path) -> None:
    states, python, numpy = torch.load(path, weights_only=False)
    for generator, state in zip(_generators(trainer), states, strict=False):
        generator.set_state(state)
    random.setstate(python)
    np.random.set_state(numpy)
