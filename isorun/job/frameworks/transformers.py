"""Hugging Face's `Trainer`. Its steps are the epochs that it has trained, as in its own logs."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from transformers import EarlyStoppingCallback, TrainerCallback

if TYPE_CHECKING:
    from isorun import Fit, Job

_PROBED_STEPS = 3
_SETTINGS = ("learning_rate", "weight_decay", "seed", "num_train_epochs", "max_steps")


def install(job: Job, module: Any) -> None:
    """`module` is `transformers.trainer`."""
    create, original = module.Trainer.__init__, module.Trainer.train

    @functools.wraps(create)
    def __init__(trainer: Any, *arguments: Any, **keywords: Any) -> None:
        create(trainer, *arguments, **keywords)
        if job.repeat and job.refit:
            # Trainer seeds everything again, with 42 by default, so each of --seeds would be one model.
            trainer.args.seed += job.repeat
            module.set_seed(trainer.args.seed)

    @functools.wraps(original)
    def train(trainer: Any, *arguments: Any, **keywords: Any) -> Any:
        call = inspect.signature(original).bind(trainer, *arguments, **keywords)
        args = trainer.args
        batch = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        settings = [getattr(args, name) for name in _SETTINGS]
        with job.fit((batch, settings, [each.shape for each in trainer.model.parameters()])) as fit:
            fit.limit(args.num_train_epochs if args.max_steps <= 0 else None)
            reporter = _Reporter(job, fit, trainer, resumable=call.arguments.get("trial") is None)
            if reporter.resumable and (folder := fit.resume()):
                [call.arguments["resume_from_checkpoint"]] = map(str, folder.glob("checkpoint-*"))
                args.restore_callback_states_from_checkpoint = True
            if not fit.early_stopping:
                args.load_best_model_at_end = False
                trainer.remove_callback(EarlyStoppingCallback)
            trainer.add_callback(reporter)
            try:
                result = original(*call.args, **call.kwargs)
                reporter.conclude()
            finally:
                trainer.remove_callback(reporter)
        return result

    module.Trainer.__init__, module.Trainer.train = __init__, train


class _Reporter(TrainerCallback):
    def __init__(self, job: Job, fit: Fit, trainer: Any, resumable: bool) -> None:
        self._job, self._fit, self._trainer, self.resumable = job, fit, trainer, resumable
        self._checkpointed_at = self._saved_at = 0
        self._best: str | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._checkpointed_at, self._best = state.global_step, state.best_model_checkpoint
        if state.global_step:
            print(f"isorun: resumed from the checkpoint after step {state.global_step}", file=sys.stderr)
        if self._job.probe:
            batches = others["train_dataloader"]
            self._job.report(0, batches_per_epoch=len(batches) if hasattr(batches.dataset, "__len__") else 0)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "train_runtime" not in logs:  # That is the summary of the whole training.
            metrics = {name: value for name, value in logs.items() if name != "epoch"}
            self._fit.report(_step(state.epoch), metrics, epochs=state.epoch, model=self._trainer.model)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._fit.alive()
        if self._job.probe and state.global_step >= _PROBED_STEPS:
            control.should_training_stop = True
        elif self._fit.length and state.epoch >= self._fit.length - 1e-9:
            control.should_training_stop = True
            control.should_save |= args.save_strategy == "steps"

    def on_prediction_step(self, *_: Any, **__: Any) -> None:
        self._fit.alive()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._saved_at = state.global_step

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._checkpoint(args, state)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == self._saved_at and not float(state.epoch or 0).is_integer():
            self._checkpoint(args, state)

    def _checkpoint(self, args: Any, state: Any) -> None:
        """isorun keeps its own, as several jobs may share `output_dir`, and that may get no checkpoints."""
        if not self.resumable or state.global_step == self._checkpointed_at:
            return
        # A checkpoint must name the best model's folder, and the one before it may be deleted by now.
        due = [self._fit.checkpoint_due() or state.best_model_checkpoint != self._best]
        if args.world_size > 1 and torch.distributed.is_initialized():
            torch.distributed.broadcast_object_list(due)
        if due[0]:
            self._checkpointed_at, self._best = state.global_step, state.best_model_checkpoint
            self._fit.checkpoint(state.global_step, self._save)

    def _save(self, folder: Path) -> None:
        trainer, state = self._trainer, self._trainer.state
        plain = {"push_to_hub": False, "save_only_model": False, "save_total_limit": None}
        with (
            _changed(trainer.args, output_dir=str(folder), **plain),
            _changed(state, best_global_step=None, best_model_checkpoint=None),
        ):
            trainer._save_checkpoint(trainer.model_wrapped, None)
        if trainer.args.should_save:
            state.save_to_json(str(folder / f"checkpoint-{state.global_step}" / "trainer_state.json"))
        trainer.accelerator.wait_for_everyone()

    def conclude(self) -> None:
        """Name the step whose weights the model has now, and evaluate those if nothing has."""
        trainer, state = self._trainer, self._trainer.state
        evaluated = {
            each["step"]: each["epoch"] for each in state.log_history if any("eval" in name for name in each)
        }
        if trainer.args.load_best_model_at_end and state.best_model_checkpoint:
            best = int(state.best_model_checkpoint.rpartition("-")[2])
            self._fit.keep(_step(evaluated.get(best, state.epoch)))
        elif (
            trainer.args.eval_strategy != "no" and state.global_step not in evaluated and not self._job.probe
        ):
            trainer.evaluate()
        else:
            self._fit.report(_step(state.epoch), {}, epochs=state.epoch, model=trainer.model)


def _step(epoch: float | None) -> float:
    return round(epoch or 0, 6)


@contextmanager
def _changed(owner: Any, **values: Any) -> Iterator[None]:
    before = {name: getattr(owner, name, None) for name in values}
    vars(owner).update(values)
    try:
        yield
    finally:
        vars(owner).update(before)
