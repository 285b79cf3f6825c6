"""`--sampler tpe` and `random`, on an Optuna study that lives in memory."""

from __future__ import annotations

import math
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from isorun.config.space import Choice, Dimension, Range, Space, dimension_of, identity
from isorun.core.records import Params, Status, TrialRecord
from isorun.core.settings import Settings
from isorun.inputs.scan.imports import QUIET
from isorun.plans.search.pruning import Pruner
from isorun.plans.search.samplers.base import Sampler

# How often Optuna may propose a repeat before a random draw takes over.
_TRIES = 4


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence Optuna for a block, and then restore the host program's own logging level."""
    logger = optuna.logging.get_logger("optuna")
    with QUIET, warnings.catch_warnings(action="ignore"):
        level = logger.level
        logger.setLevel(max(level, optuna.logging.ERROR))
        try:
            yield
        finally:
            logger.setLevel(level)


def range_distribution(dimension: Range) -> BaseDistribution:
    high = dimension.nearest(dimension.high)
    if dimension.whole:
        return IntDistribution(dimension.low, high, log=dimension.log, step=dimension.step)
    return FloatDistribution(dimension.low, high, log=dimension.log, step=dimension.step)


def _draw(trial: optuna.Trial, name: str, dimension: Dimension) -> Any:
    """Optuna knows a listed value by its position, since it takes no lists or tables as choices."""
    if isinstance(dimension, Choice):
        return dimension.nth(trial.suggest_categorical(name, range(len(dimension.values))))
    suggest: Any = trial.suggest_int if dimension.whole else trial.suggest_float
    high = dimension.nearest(dimension.high)
    return dimension.tidy(suggest(name, dimension.low, high, log=dimension.log, step=dimension.step))


def _code_key(name: str, dimension: Dimension) -> str:
    """A worker may ask for one name with different choices or scales, which Optuna must keep apart."""
    if isinstance(dimension, Choice):
        return identity([name, dimension.values])
    return identity([name, dimension.whole, dimension.log])


class OptunaSampler(Sampler):
    def __init__(
        self, space: Space, settings: Settings, trials: list[TrialRecord], pruner: Pruner, warm_up: int | None
    ) -> None:
        """`warm_up` is how many results TPE waits for. With None, every draw is random."""
        super().__init__(space, settings.seed, trials)
        self._pruner, self._warm_up = pruner, warm_up
        # Optuna's trials for those that are running, which TPE keeps away from.
        self._running: dict[int, optuna.Trial] = {}
        with quiet_optuna():
            self._study = optuna.create_study(directions=["minimize"] * max(1, len(settings.objectives)))

    def _ask_optuna(self, seed: int, jointly: bool) -> optuna.Trial:
        if self._warm_up is None:
            self._study.sampler = optuna.samplers.RandomSampler(seed=seed)
        else:
            self._study.sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=self._warm_up, multivariate=jointly, constant_liar=True
            )
        return self._study.ask()

    def _propose(self, number: int, rng: random.Random) -> Params | None:
        with quiet_optuna():
            trial = self._ask_optuna(rng.getrandbits(32), jointly=True)
            for _ in range(_TRIES):
                if self.claim(params := self._space.build(partial(_draw, trial))):
                    self._running[number] = trial
                    return params
                self._study.tell(trial, state=TrialState.FAIL)
                trial = self._study.ask()
            self._study.tell(trial, state=TrialState.FAIL)
        return None

    def suggest(self, trial: TrialRecord, name: str, dimension: Dimension) -> Any:
        if self._warm_up is None:
            return super().suggest(trial, name, dimension)
        with quiet_optuna():
            seed = random.Random(f"{self._seed}/{trial.number}/{name}").getrandbits(32)
            asked = self._ask_optuna(seed, jointly=False)
            value = _draw(asked, _code_key(name, dimension), dimension)
            self._study.tell(asked, state=TrialState.FAIL)
        return value

    def tell(self, trial: TrialRecord) -> None:
        """The study gets the stored parameters and not its own unrounded draws, as it would on resume."""
        with quiet_optuna():
            if asked := self._running.pop(trial.number, None):
                self._study.tell(asked, state=TrialState.FAIL)
            if self._warm_up is None or not (drawn := self._drawn(trial)):
                return
            losses, steps = self._result(trial)
            frozen = optuna.create_trial(
                # TPE ignores a failed trial, but steers away from a pruned one.
                state=TrialState.COMPLETE if losses else TrialState.PRUNED,
                values=losses or None,
                # Optuna ranks pruned trials only in a study of one objective.
                intermediate_values=steps if len(self._study.directions) == 1 else {},
                params={key: value for key, (value, _) in drawn.items()},
                distributions={key: distribution for key, (_, distribution) in drawn.items()},
            )
            self._study.add_trial(frozen)

    def _result(self, trial: TrialRecord) -> tuple[tuple[float, ...], dict[int, float]]:
        """The trial's losses, or else a step and a value. TPE ranks those by latest step, then by value."""
        objectives = self._pruner.objectives
        if trial.status is Status.SUCCEEDED and objectives.unmet(trial):
            return (), {1: objectives.shortfall(trial)}
        if trial.status is not Status.PRUNED:
            return objectives.losses(trial) or (), {}
        if len(objectives.all) == 1 and math.isfinite(estimate := self._pruner.estimate(trial)):
            return (estimate,), {}
        last = self._pruner.last_report(trial)
        return (), {0: last} if math.isfinite(last) else {}

    def _drawn(self, trial: TrialRecord) -> dict[str, tuple[Any, BaseDistribution]]:
        """Each value as Optuna knows it. Empty for a trial outside a space that has since been narrowed."""
        asked = [(name, name, dimension) for name, dimension in self._space.varied.items()]
        for name, stored in trial.distributions.items():
            dimension = dimension_of(stored)
            asked += [(_code_key(name, dimension), name, dimension)] if dimension.count > 1 else []
        drawn: dict[str, tuple[Any, BaseDistribution]] = {}
        for key, name, dimension in (each for each in asked if each[1] in trial.params):
            if not dimension.holds(value := trial.params[name]):
                return {}
            if isinstance(dimension, Choice):
                positions = CategoricalDistribution(range(len(dimension.values)))
                drawn[key] = dimension.positions[identity(value)], positions
            else:
                drawn[key] = value, range_distribution(dimension)
        return drawn
