"""`isorun.isolate(trainer)`: Hugging Face's search, with each trial in a fresh process."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any
from unittest import mock

import optuna

from isorun.errors import UsageError
from isorun.isolation.optuna_study import IsolatedStudy
from isorun.pickling.live.stand_ins import Missing


class IsolatedTrainer:
    """Has `hyperparameter_search`. Every other attribute is the trainer's own."""

    def __init__(self, trainer: Any, options: Mapping[str, Any]) -> None:
        vars(self).update(_trainer=trainer, _options=options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_trainer"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._trainer, name, value)

    def hyperparameter_search(self, *args: Any, **kwargs: Any) -> Any:
        """As `Trainer.hyperparameter_search`, with its Optuna backend."""
        search, create_study = self._trainer.hyperparameter_search, optuna.create_study
        given = inspect.signature(search).bind(*args, **kwargs)
        if given.arguments.get("backend") not in (None, "optuna"):
            raise UsageError('isorun.isolate(trainer) searches with Optuna. Give backend="optuna", or none.')
        if self._trainer.args.world_size > 1:
            raise UsageError(
                "isorun.isolate(trainer) starts one process for a trial. Run it without torchrun."
            )
        given.arguments["backend"] = "optuna"

        def isolated_study(*arguments: Any, **keywords: Any) -> IsolatedStudy:
            return IsolatedStudy(create_study(*arguments, **keywords), self._options)

        before = dict(vars(self._trainer))
        try:
            # The trainer makes its study itself, and gives nobody a chance to wrap it.
            with mock.patch.object(optuna, "create_study", isolated_study):
                return search(*given.args, **given.kwargs)
        finally:
            # A trial's accelerator belongs to its process. With a new one, the trainer can train again.
            lost = [name for name, value in vars(self._trainer).items() if type(value) is Missing]
            vars(self._trainer).update({name: before.get(name) for name in lost})
            if "accelerator" in lost:
                self._trainer.create_accelerator_and_postprocess()
