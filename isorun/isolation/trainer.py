"""`isorun.isolate(trainer)`: Hugging Face's search, with each trial in a fresh process."""

from __future__ import annotations

import inspect
from typing import Any
from unittest import mock

import optuna

from isorun.errors import UsageError
from isorun.isolation.forwarding import Forwarding
from isorun.isolation.optuna_study import IsolatedStudy
from isorun.pickling.live.stand_ins import Missing


class IsolatedTrainer(Forwarding):
    def hyperparameter_search(self, *args: Any, **kwargs: Any) -> Any:
        """As `Trainer.hyperparameter_search`, with its Optuna backend."""
        search, create_study = self._wrapped.hyperparameter_search, optuna.create_study
        given = inspect.signature(search).bind(*args, **kwargs)
        if given.arguments.get("backend") not in (None, "optuna"):
            raise UsageError('isorun.isolate(trainer) searches with Optuna. Give backend="optuna", or none.')
        if self._wrapped.args.world_size > 1:
            raise UsageError(
                "isorun.isolate(trainer) starts one process for a trial. Run it without torchrun."
            )
        given.arguments["backend"] = "optuna"

        def isolated_study(*arguments: Any, **keywords: Any) -> IsolatedStudy:
            return IsolatedStudy(create_study(*arguments, **keywords), self._options)

        before = dict(vars(self._wrapped))
        try:
            # The trainer makes its study itself, and gives nobody a chance to wrap it.
            with mock.patch.object(optuna, "create_study", isolated_study):
                return search(*given.args, **given.kwargs)
        finally:
            # A trial's accelerator belongs to its process. With a new one, the trainer can train again.
            lost = [name for name, value in vars(self._wrapped).items() if type(value) is Missing]
            vars(self._wrapped).update({name: before.get(name) for name in lost})
            if "accelerator" in lost:
                self._wrapped.create_accelerator_and_postprocess()
